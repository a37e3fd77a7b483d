"""What doctor and explain say of quotas, and of namespaces that may not pin."""

import json

import pytest

from gpupin.model.formats import keys
from sandbox.pods import pod
from tests.builders import GPU, gpus
from tests.commands.canned import CannedCluster, workload

NODE = gpus("gpu-a")
KEY = f"requests.{GPU}"


@pytest.fixture
def cluster():
    cluster = CannedCluster()
    cluster.add_node(NODE)
    return cluster


def add_quota(cluster, hard, **spec):
    manifest = {"kind": "ResourceQuota", "metadata": {"name": "gpus"}}
    cluster.add(manifest, spec={"hard": hard, **spec})


def label(cluster, labels):
    cluster.add({"kind": "Namespace", "metadata": {"name": "team", "labels": labels}})


def about(words, cluster, *flags):
    return [line for line in cluster.findings(*flags) if words in line]


def test_doctor_names_who_is_over_quota_before_gpupin_enforces_it(cluster):
    add_quota(cluster, {KEY: "1"})
    assert about("quota", cluster) == ["ok pins and requests are within all GPU quotas (1) None"]
    for number, uuid in enumerate(NODE.uuids[:2]):
        cluster.add(pod(f"pin-{number}", pin=uuid, nodeName=NODE.name))
    cluster.add(workload("CronJob", pod(pin=",".join(NODE.uuids[2:]))))
    refused, over = about("ResourceQuota gpus", cluster)
    assert "CronJob team/web would be refused" in refused
    assert f"namespace team use 2 {GPU}, 2 of them by pins" in over


def test_doctor_names_what_a_denial_would_refuse(cluster):
    cluster.add(workload("Job", pod(pin="all")))
    assert about("may not pin", cluster) == []
    assert "Job team/web" in about("may not pin", cluster, "--pins=deny")[0]


@pytest.mark.parametrize(
    ("hard", "spec", "flags", "words"),
    [
        ({f"limits.{GPU}": "1"}, {}, [], f"does not enforce Write {KEY}."),
        ({KEY: "1"}, {}, ["--routing=none"], "with routing none"),
        ({KEY: "1"}, {}, ["--injection=dra"], "gpu.nvidia.com.deviceclass.resource.k8s.io/devices"),
    ],
)
def test_doctor_says_where_a_quota_does_not_hold(cluster, hard, spec, flags, words):
    add_quota(cluster, {KEY: "1", f"limits.{GPU}": "1"})
    assert about(words, cluster) == []
    add_quota(cluster, hard, **spec)
    assert len(about(words, cluster, *flags)) == 1


def test_nor_does_it_hold_in_warn_mode(cluster):
    add_quota(cluster, {KEY: "1"})
    label(cluster, {keys.MODE: "warn"})
    assert about("where gpupin does not enforce: team", cluster)


def test_explain_says_that_a_pod_would_wait_for_quota(cluster):
    add_quota(cluster, {KEY: "1"})
    cluster.add(pod("first", pin=NODE.uuids[0], nodeName=NODE.name))
    shown = cluster.run("explain", "-f-", input=json.dumps(pod(pin=NODE.uuids[1]))).stdout
    assert "gpu-a: has no room in ResourceQuota gpus (pins and requests use 1 of its 1" in shown
    assert "or an admin raises the quota" in shown
