"""`doctor` and `explain` on DRA nodes."""

import pytest

from gpupin.model.formats import keys
from sandbox.hardware import device_classes
from sandbox.pods import pod
from tests.builders import GPU, gpus
from tests.commands.canned import CannedCluster

NODE = gpus("dra", uses_dra=True)
BY_DRA, WITH_RULES = "--injection=dra", "--dra-taint-rules=true"
TOLERANT = {"tolerations": [{"operator": "Exists"}]}


@pytest.fixture
def cluster():
    cluster = CannedCluster()
    cluster.add_node(NODE, annotations={keys.CORDONED: NODE.uuids[0]})
    return cluster


def serve_taint_rules(cluster):
    cluster.documents["/apis/resource.k8s.io/v1"] = {"resources": [{"name": "devicetaintrules"}]}


def explain(cluster, *flags, **fields):
    return cluster.report("explain", "-f-", *flags, input=str(pod(**TOLERANT, **fields)))["pods"][0]


@pytest.mark.parametrize(
    ("version", "fixed_in"),
    [("1.34.3", "1.34.4"), ("1.34.4", None), ("1.35.0", "1.35.1"), ("1.36.0", None)],
)
def test_doctor_warns_of_a_scheduler_that_can_give_a_device_twice(cluster, version, fixed_in):
    cluster.documents["/version"] = {"gitVersion": f"v{version}"}
    found = cluster.about("to two claims")
    assert [f"to {fixed_in} or later" in line for line in found] == [True] * bool(fixed_in)


def test_doctor_names_a_cordoned_device_that_a_claim_can_get(cluster):
    (line,) = cluster.about("a claim can get")
    assert NODE.uuids[0] in line
    assert "dra.taintRules" in line
    assert cluster.about("serves no DeviceTaintRules", WITH_RULES)[0].startswith("fail")


@pytest.mark.parametrize(
    ("fields", "fails"),
    [
        ({"adminAccess": True}, True),
        ({"adminAccess": True, "tolerations": [{"key": keys.DEVICE_TAINT, "value": "sick"}]}, True),
        ({"adminAccess": True, "tolerations": [{"key": keys.DEVICE_TAINT}]}, True),
        (
            {
                "adminAccess": True,
                "tolerations": [{"key": keys.DEVICE_TAINT, "operator": "Exists"}],
            },
            False,
        ),
        ({"adminAccess": True, **TOLERANT}, False),
        ({}, False),
    ],
)
def test_doctor_fails_until_the_exporter_tolerates_the_taint(cluster, fields, fails):
    serve_taint_rules(cluster)
    request = {
        "exactly": {"deviceClassName": keys.DRA_GPU_CLASS, "allocationMode": "All", **fields}
    }
    spec = {"spec": {"devices": {"requests": [request]}}}
    cluster.add({"kind": "ResourceClaimTemplate", "metadata": {"name": "exporter"}, "spec": spec})
    assert [line[:4] for line in cluster.about("team/exporter", WITH_RULES)] == ["fail"] * fails


def test_doctor_names_a_pod_whose_limit_stayed(cluster):
    cluster.add(pod("stuck", gpus=1, schedulerName=keys.SCHEDULER_NAME))
    assert "team/stuck" in cluster.about("only DRA nodes could serve", BY_DRA)[0]
    cluster.add_node(gpus("plugin"))
    assert cluster.about("only DRA nodes could serve", BY_DRA) == []


def test_explain_says_that_a_claim_may_get_a_cordoned_device_until_it_is_tainted(cluster):
    found = explain(cluster, BY_DRA, gpus=4)
    assert found["nodes"] == {"dra": None}
    assert "a device that is cordoned, and has no taint" in found["warnings"][0]
    taint = {"key": keys.DEVICE_TAINT, "value": "cordoned", "effect": "NoSchedule"}
    spec = {"deviceSelector": {"pool": "dra", "device": "gpu-0"}, "taint": taint}
    cluster.add({"kind": "DeviceTaintRule", "metadata": {"name": "rule"}, "spec": spec})
    assert explain(cluster, BY_DRA, gpus=3)["warnings"] == []
    assert "some are tainted" in explain(cluster, BY_DRA, gpus=4)["nodes"]["dra"]


def test_explain_goes_by_the_device_class_and_not_by_the_version(cluster):
    assert "only DRA devices" in explain(cluster, gpus=1)["nodes"]["dra"]
    cluster.add(device_classes()[0])
    found = explain(cluster, gpus=1)
    assert (found["nodes"], found["leftToScheduler"]) == ({"dra": None}, ["dra"])
    assert f"too few {GPU} even when empty" in explain(cluster, gpus=5)["nodes"]["dra"]
