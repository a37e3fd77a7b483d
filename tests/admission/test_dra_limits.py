"""Plain limits on a cluster with DRA nodes."""

import pytest

from gpupin.model.cluster.quota import Quota
from gpupin.model.cluster.quota_scopes import ScopeTerm
from gpupin.model.cluster.selector_annotations import MODEL
from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Injection, Routing
from sandbox.hardware import A100, Machine
from sandbox.pods import container, pod
from tests.admission import admit
from tests.admission.admit import admitted, verdict
from tests.admission.test_dra_selectors import BY_DRA, DRA, PLUGIN, claims, use_cluster
from tests.admission.test_exact import limits
from tests.builders import GPU, node_of
from tests.commands.canned import workload
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.rules.kueue import MANAGED_LABEL, QUEUE_LABEL
from webhook.workloads import decide_workload

SLICE = "nvidia.com/mig-3g.40gb"
SETTINGS = AdmissionSettings(injection=Injection.DRA)
ON_DRA = {keys.HOSTNAME_LABEL: DRA.name}


@pytest.fixture(autouse=True)
def only_dra_nodes(monkeypatch):
    use_cluster(monkeypatch)


def map_the_limit():
    admit.INDEX.directory.put_device_class(keys.DRA_GPU_CLASS, GPU)


def reaches_gpupin(stored):
    is_managed = any(keys.MANAGED_RESOURCE in each for each in limits(stored))
    return is_managed or stored["spec"].get("schedulerName") == keys.SCHEDULER_NAME


@pytest.mark.parametrize("routing", Routing)
@pytest.mark.parametrize(("resource", "amount"), [(GPU, 2), (SLICE, 1)])
def test_a_limit_that_no_node_offers_becomes_a_claim(routing, resource, amount):
    manifest = pod(gpus=amount, resource=resource)
    stored = admitted(manifest, routing=routing, **BY_DRA)
    assert (claims(stored), limits(stored)) == ([(amount, ["main"])], [{}])
    assert not reaches_gpupin(stored)
    assert verdict(manifest, routing=routing, **BY_DRA).warnings == []


@pytest.mark.parametrize("routing", Routing)
@pytest.mark.parametrize("injection", Injection)
@pytest.mark.parametrize("fields", [{}, {"schedulerName": "gpupin"}, {"nodeName": DRA.name}])
def test_a_limit_that_a_device_class_maps_goes_to_the_clusters_scheduler(
    routing, injection, fields
):
    if fields.get("schedulerName") and routing is not Routing.DEDICATED:
        fields = {}
    map_the_limit()
    stored = admitted(pod(gpus=2, **fields), routing=routing, injection=injection)
    assert (claims(stored), limits(stored)) == ([], [{GPU: "2"}])
    assert not reaches_gpupin(stored)
    assert "nodeName" not in stored["spec"]


@pytest.mark.parametrize(
    "fields",
    [
        {"gpus": 1, "resource": SLICE},
        {"gpus": 1, "annotations": {MODEL: "L4"}},
        {"containers": [container("a", pin=DRA.uuids[0]), container("b", gpus=1)]},
    ],
    ids=["another resource", "a selector", "beside a pin"],
)
def test_what_the_device_class_cannot_say_becomes_a_claim_all_the_same(fields):
    map_the_limit()
    stored = admitted(pod(**fields), **BY_DRA)
    assert claims(stored)
    assert not any(limits(stored))


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize(
    ("node", "fields", "by_plugin"),
    [
        ({}, {}, True),
        ({"unschedulable": True}, {}, True),
        ({}, {"nodeSelector": ON_DRA}, False),
        ({"taints": [{"key": "theirs", "effect": "NoSchedule"}]}, {}, False),
        ({"offers": {GPU: 0}}, {}, False),
    ],
    ids=["usable", "cordoned for now", "ruled out", "tainted", "moved to DRA"],
)
def test_a_node_with_the_device_plugin_comes_first(is_mapped, node, fields, by_plugin):
    admit.INDEX.directory.put_node(node_of(PLUGIN, **node))
    if is_mapped:
        map_the_limit()
    stored = admitted(pod(gpus=1, **fields), **BY_DRA)
    assert reaches_gpupin(stored) == by_plugin
    assert bool(claims(stored)) == (not by_plugin and not is_mapped)


@pytest.mark.parametrize(
    "fields", [{"nodeSelector": {"pool": "scaled-to-zero"}}, {"resource": "nvidia.com/mig-1g.5gb"}]
)
def test_a_limit_that_no_dra_node_could_serve_stays_for_an_autoscaler(fields):
    stored = admitted(pod(gpus=1, **fields), **BY_DRA)
    assert (claims(stored), reaches_gpupin(stored)) == ([], True)


def test_a_copy_gets_its_limit_back_once_a_node_offers_it():
    stored = admitted(pod(gpus=1), **BY_DRA)
    admit.INDEX.directory.put_node(node_of(Machine("new").add(A100)))
    assert limits(admitted(stored, **BY_DRA)) == [{GPU: "1"}]


def test_without_injection_dra_it_says_why_the_pod_will_wait():
    (warning,) = verdict(pod(gpus=1)).warnings
    assert "set injection=dra" in warning


def quota(hard=(), classes=(), scope=()):
    return Quota("team", "gpus", dict.fromkeys(hard, 4), scope, classes)


@pytest.mark.parametrize(
    ("quotas", "resource", "missing"),
    [
        ([quota([GPU])], GPU, "gpu.nvidia.com"),
        ([quota([SLICE], [keys.DRA_GPU_CLASS])], SLICE, "mig.nvidia.com"),
        ([quota([GPU], [keys.DRA_GPU_CLASS])], GPU, None),
        ([quota([GPU]), quota(classes=[keys.DRA_GPU_CLASS])], GPU, None),
        ([quota([GPU])], SLICE, None),
        ([quota([GPU], scope=(ScopeTerm("Terminating"),))], GPU, None),
    ],
)
def test_no_pod_is_let_out_of_its_quota(quotas, resource, missing):
    namespace = Namespace("team", quotas=tuple(quotas))
    result = decide(pod(gpus=1, resource=resource), namespace, admit.INDEX, SETTINGS)
    assert bool(claims(result.patched)) == (missing is None)
    remedy = f"add {missing}.deviceclass.resource.k8s.io/devices"
    assert [remedy in each for each in result.warnings] == [True] * bool(missing)


@pytest.mark.parametrize(
    ("labels", "owner", "stays"),
    [
        ({QUEUE_LABEL: "q"}, None, True),
        ({QUEUE_LABEL: "q"}, "ReplicaSet", True),
        ({MANAGED_LABEL: "true"}, "StatefulSet", True),
        ({QUEUE_LABEL: "q"}, "Job", False),
    ],
)
def test_no_pod_is_let_out_of_its_queue(labels, owner, stays):
    manifest = pod(gpus=1, labels=labels)
    manifest["metadata"]["ownerReferences"] = [{"kind": owner, "name": "x"}] if owner else []
    assert bool(claims(admitted(manifest, **BY_DRA))) != stays
    assert ["Kueue" in each for each in verdict(manifest, **BY_DRA).warnings] == [True] * stays


@pytest.mark.parametrize(("kind", "is_warned"), [("Deployment", True), ("Job", False)])
def test_the_author_of_a_queued_workload_is_told_at_apply(kind, is_warned):
    manifest = workload(kind, pod(gpus=1))
    manifest["metadata"]["labels"] = {QUEUE_LABEL: "q"}
    result = decide_workload(manifest, Namespace("team"), admit.INDEX, SETTINGS)
    assert bool(result.warnings) == is_warned
