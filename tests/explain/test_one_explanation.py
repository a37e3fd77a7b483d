"""`explain` and the page's rows, read from the same objects."""

import json

import pytest

from gpupin.explain.cluster import Cluster
from gpupin.explain.refused import FailedCreate, as_seen, failures_table, refused_workloads
from gpupin.explain.waiting import waiting_rows
from gpupin.model.cluster.resource_names import is_default_gpu_name
from gpupin.model.cluster.selector_annotations import MODEL, NVLINK
from gpupin.model.formats import keys
from gpupin.model.reports.view import View
from gpupin.model.state.holds import Hold
from gpupin.model.state.ledger import Ledger
from gpupin.settings import LedgerSettings
from gpupin.sources.objects.holds import PublishedHolds
from sandbox.hardware import H100, Machine
from sandbox.pods import container, pod
from tests.builders import GPU, GPU_TOLERATION, gpus, in_pairs, with_relay
from tests.commands.canned import CannedCluster, workload

A = in_pairs(gpus("a100s"))
H = Machine("h100s", labels={"pool": "fast"}).add(H100, 2)
SCHEDULED = {"schedulerName": keys.SCHEDULER_NAME, "tolerations": [GPU_TOLERATION]}
TRIED = {"conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}
NEVER = "It can never start: "


@pytest.fixture
def cluster():
    cluster = CannedCluster()
    cluster.install()
    scheduler = cluster.add(workload("Deployment", pod(), "gpupin-scheduler"), "gpupin")
    scheduler["status"]["readyReplicas"] = 1
    cluster.add_node(A, **with_relay(A, keys.EXACT_MODE))
    cluster.add_node(H)
    cluster.add(pod("full", gpus=2, nodeName=H.name), "lab")
    return cluster


def asking(**limits):
    return {"containers": [container(resources={"limits": {GPU: 1, **limits}})]}


def pend(cluster, name="waits", second=0, **fields):
    stored = cluster.add(pod(name, **SCHEDULED | fields), status=TRIED)
    stored["metadata"]["creationTimestamp"] = f"2026-01-01T00:00:0{second}Z"
    return stored


def on_the_page(cluster, **view):
    found = Cluster(Ledger(LedgerSettings()))
    holds = PublishedHolds(cluster, found.ledger, "gpupin")
    for table in (found.nodes(), found.pods(), holds.table()):
        table.load(cluster)
    return list(waiting_rows(View(found.ledger, 0, **view), found))


def answer(cluster, name="waits"):
    """The one sentence, which both must give, with the same reasons behind it."""
    (explained,) = cluster.report("explain", name)["pods"]
    (row,) = (row for row in on_the_page(cluster) if row.name == name)
    assert (explained["summary"], explained["canStart"]) == (row.summary, row.can_start)
    assert [each["cause"] for each in explained["reasons"]] == [r.cause for r in row.reasons]
    assert cluster.run("explain", name).output.splitlines()[1].strip() == row.summary
    return row.summary


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"gpus": 16}, f"it asks for 16 {GPU}, and no node has more than 4."),
        (
            {"gpus": 4, "annotations": {NVLINK: "required"}},
            f"it asks for 4 {GPU} that match {NVLINK}, and no node has more than 2.",
        ),
        (
            {"gpus": 1, "annotations": {MODEL: "L4"}},
            f'it asks for 1 {GPU} that match {MODEL} "L4", and no node has any; there is '
            "NVIDIA A100-SXM4-40GB, NVIDIA H100 80GB HBM3.",
        ),
        (
            {"gpus": 1, "nodeSelector": {"pool": "fsat"}},
            "no node with its GPUs matches its nodeSelector pool=fsat; they have fast.",
        ),
        (
            {"gpus": 3, "nodeSelector": {"pool": "fast"}},
            f"it asks for 3 {GPU}, and no node that it may use has more than 2.",
        ),
        (
            {"gpus": 1, "resource": "nvidia.com/mig-1g.5gb"},
            f"it asks for 1 nvidia.com/mig-1g.5gb, and no node has any; there is {GPU}.",
        ),
        (asking(cpu=100), "it asks for 100 cpu, and no node has its GPUs and more than 64."),
        (
            {"gpus": 1, "tolerations": []},
            f"every node with its GPUs is tainted {GPU}, which the pod does not tolerate.",
        ),
    ],
)
def test_a_pod_that_can_never_start_is_told_so_and_what_there_is(cluster, fields, cause):
    pend(cluster, **fields)
    assert answer(cluster) == NEVER + cause


def test_a_model_that_is_all_taken_is_named_and_other_nodes_come_last(cluster):
    pend(cluster, gpus=1, nodeSelector={"pool": "fast"})
    assert answer(cluster) == f"It waits for {H100.model}: 1 node has too few free {GPU}."
    assert [each.never_fits for each in on_the_page(cluster)[0].reasons] == [False, True]
    last = cluster.run("explain", "waits").stdout.splitlines()[-1]
    assert last.split() == f"never {A.name}. To see why, add -o wide".split()


@pytest.mark.parametrize(
    ("resource", "used", "asked", "figures"),
    [("cpu", "63500m", 2, "2, and 0.5"), ("memory", "500Gi", "16Gi", "16Gi, and 12Gi")],
)
def test_what_pods_without_gpus_leave_of_a_node_counts(cluster, resource, used, asked, figures):
    hog = container(resources={"requests": {resource: used}})
    stored = cluster.add(pod("hog", containers=[hog], nodeName=A.name), "lab")
    pend(cluster, **asking(**{resource: asked}))
    assert answer(cluster) == (
        f"It waits for {resource}: 1 node has the GPUs, but too little {resource} left: "
        f"the pod asks for {figures} is left."
    )
    stored["status"] = {"phase": "Succeeded"}
    assert "something else is in the way" in answer(cluster)


def test_only_the_first_of_two_pins_starts_when_the_holder_ends(cluster):
    uuid = A.uuids[0]
    cluster.add(pod("holder", pin=uuid, nodeName=A.name), "lab")
    pins = [pend(cluster, name, at, pin=uuid) for at, name in enumerate(("first", "second"))]
    cluster.publish(*(Hold(each["metadata"]["uid"], A.name, 1e12) for each in pins))
    waits = f"It waits for its GPU: {uuid} is pinned by another pod (lab/holder)"
    assert answer(cluster, "first") == f"{waits}."
    assert answer(cluster, "second") == f"{waits}, and team/first is before it."
    remedies = [row.reasons[0].remedy for row in on_the_page(cluster)]
    assert ["starts when that ends" in each for each in remedies] == [True, False]


def test_a_request_beside_gpus_that_are_reserved_for_its_pins_blames_no_pod(cluster):
    reserved = {keys.RESERVED: json.dumps({uuid: ["team"] for uuid in A.uuids})}
    cluster.add_node(A, annotations=reserved)
    pend(cluster, gpus=1)
    assert "reserved for pins only" in answer(cluster)
    assert on_the_page(cluster)[0].reasons[0].remedy.startswith("Pin them.")
    assert A.name not in cluster.report("explain", "waits")["pods"][0]["inTheWay"]


@pytest.mark.parametrize(
    "fields",
    [
        {"gpus": 1, "nodeSelector": {"pool": "secret"}},
        {"gpus": 4, "nodeSelector": {"secret": "x"}},
        asking(cpu=777),
        {"pin": A.uuids[0]},
    ],
)
def test_a_stranger_learns_nothing_of_a_pods_manifest_or_name(cluster, fields):
    cluster.add(pod("secret", pin=A.uuids[0], nodeName=A.name), "lab")
    pend(cluster, **fields)
    assert any(word in repr(on_the_page(cluster)) for word in ("secret", "777"))
    hidden = repr(on_the_page(cluster, may_see=lambda namespace: False))
    assert [word for word in ("secret", "777", "team", "fast") if word in hidden] == []


def failed_to_create(cluster, kind, status, message, **spec):
    stored = cluster.add(workload(kind, pod(gpus=2), "web-1", **spec), status=status)
    stored["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web"}] * (
        kind == "ReplicaSet"
    )
    subject = {"kind": kind, "name": "web-1", "uid": stored["metadata"]["uid"]}
    cluster.add(
        {"kind": "Event", "metadata": {"name": "e"}}, involvedObject=subject, message=message
    )
    events: dict[str, FailedCreate] = {}
    failures_table(events).load(cluster)
    return list(refused_workloads(cluster, list(events.values()), is_default_gpu_name))


OVER_QUOTA = 'Error creating: pods "web-1-x" is forbidden: exceeded quota: gpus, requested: 2'


def test_a_deployment_whose_next_pod_is_refused_is_listed_and_explained_alike(cluster):
    cluster.add(workload("Deployment", pod(gpus=2), replicas=2))
    (row,) = failed_to_create(cluster, "ReplicaSet", {"replicas": 1}, OVER_QUOTA, replicas=2)
    assert (row.workload, row.resources) == ("Deployment/web", {GPU: 2})
    assert row.summary == "Its next pod is refused: exceeded quota: gpus, requested: 2."
    assert cluster.report("explain", "deploy/web")["pods"][0]["summary"] == row.summary
    hidden = as_seen(View(None, 0, may_see=lambda namespace: False), row)
    assert (hidden.workload, hidden.summary) == (None, "Its next pod is refused by a quota.")


@pytest.mark.parametrize(
    ("kind", "spec", "status", "is_listed"),
    [
        ("ReplicaSet", {"replicas": 2}, {"replicas": 2}, False),
        ("StatefulSet", {}, {}, True),
        ("Job", {"parallelism": 2, "completions": 4}, {"active": 1, "succeeded": 2}, True),
        ("Job", {"parallelism": 2, "completions": 4}, {"active": 1, "succeeded": 3}, False),
        ("Job", {"suspend": True}, {}, False),
        ("DaemonSet", {}, {"desiredNumberScheduled": 2, "currentNumberScheduled": 1}, True),
    ],
)
def test_an_old_event_lists_only_a_workload_that_still_lacks_a_pod(
    cluster, kind, spec, status, is_listed
):
    assert len(failed_to_create(cluster, kind, status, OVER_QUOTA, **spec)) == is_listed


def test_a_file_whose_pod_the_quota_would_refuse_does_not_fit(cluster):
    quota = {"kind": "ResourceQuota", "metadata": {"name": "gpus"}}
    cluster.add(quota, spec={"hard": {f"requests.{GPU}": 3}})
    pend(cluster, gpus=2)
    result = cluster.run("explain", "-f-", input=json.dumps(workload("Job", pod(gpus=2))))
    assert result.exit_code == 1
    assert f"request 2 of its 3 {GPU}, and the pod asks for 2 more" in result.output
    assert cluster.run("explain", "-f-", input=json.dumps(pod(gpus=1))).exit_code == 0


def template(amount):
    return {"spec": pod(gpus=amount)["spec"]}


@pytest.mark.parametrize(
    ("kind", "spec", "found"),
    [
        (
            "RayCluster",
            {
                "headGroupSpec": {"template": template(0)},
                "workerGroupSpecs": [{"template": template(16)}],
            },
            {"spec.headGroupSpec.template": True, "spec.workerGroupSpecs[0].template": False},
        ),
        (
            "PyTorchJob",
            {"pytorchReplicaSpecs": {"Master": {"template": template(1)}}},
            {"spec.pytorchReplicaSpecs.Master.template": True},
        ),
        (
            "LeaderWorkerSet",
            {
                "replicas": 2,
                "strategy": "x",
                "leaderWorkerTemplate": {"workerTemplate": template(16)},
            },
            {"spec.leaderWorkerTemplate.workerTemplate": False},
        ),
        ("InferenceService", {"predictor": template(1)["spec"]}, {"spec.predictor": True}),
    ],
)
def test_each_pod_template_of_any_kind_is_explained(cluster, kind, spec, found):
    manifest = {"kind": kind, "metadata": {"name": "x"}, "spec": spec, "status": template(1)}
    explained = cluster.report("explain", "-f-", input=json.dumps(manifest))["pods"]
    assert {each["template"]: each["canStart"] for each in explained} == found


def test_helms_output_is_read_as_kubectl_reads_it(cluster):
    crd = "kind: CustomResourceDefinition\nspec:\n  a: &x 1\n  b: &x 2\n  enum:\n  - =\n  - <<\n"
    result = cluster.run("explain", "-f-", input=f"{crd}---\n{json.dumps(pod(gpus=1))}")
    assert (result.exit_code, "It would start: 1 node has the GPUs." in result.output) == (0, True)
