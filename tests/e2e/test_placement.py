import pytest

from gpupin.model.formats import keys
from sandbox.hardware import H100, Machine
from sandbox.kubelets import LINGER_ANNOTATION
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.builders import GPU, SHARED, gpus
from tests.e2e.cluster import MIG, A, B, burst, counts, http, settled

KEPT = "has waited longer for its pinned GPU"
ON_A = {"nodeSelector": {"zone": "a"}}


def run(namespace, name, **fields):
    namespace.create(pod(name, **fields))
    return namespace.wait_until_running(name)


def hold_back(cluster, namespace, manifest, reason):
    """Create a pod once the extender has seen a hold ahead of it, and see that it waits."""
    manifest["metadata"]["creationTimestamp"] = "2999-01-01T00:00:00Z"
    url = f"http://{cluster.release.service('scheduler')}/filter"
    arguments = {"Pod": manifest, "NodeNames": [A.name]}
    wait_for("the hold", lambda: reason in http("POST", url, json=arguments).text)
    namespace.create(manifest)
    namespace.wait_until_waiting(manifest["metadata"]["name"], reason)


@pytest.fixture
def urgent(cluster):
    header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    cluster.apply(header | {"metadata": {"name": "urgent"}, "value": 1000})
    return {"priorityClassName": "urgent"}


def test_the_strategy_decides_unless_the_pod_has_preferences_of_its_own(team):
    heavy = container(resources={"limits": {GPU: "1", "cpu": "56", "memory": "400Gi"}})
    run(team, "first", gpus=1, containers=[heavy], **ON_A)
    assert run(team, "packed", gpus=1) == A.name
    assert run(team, "spread", gpus=1, annotations={keys.STRATEGY: "spread"}) == B.name

    preference = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}
    terms = {
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": preference}]
    }
    assert run(team, "prefers", gpus=1, affinity={"nodeAffinity": terms}) == B.name


def test_soft_spreading_outweighs_binpack(team):
    rule = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    rules = [rule | {"labelSelector": {"matchLabels": {"app": "x"}}}]
    fields = {"gpus": 1, "labels": {"app": "x"}, "topologySpreadConstraints": rules}
    assert {run(team, name, **fields) for name in ("one", "two")} == {A.name, B.name}


def test_a_soft_taint_outweighs_binpack(cluster, team):
    taints = A.node()["spec"]["taints"]
    soft = [*taints, {"key": "spot", "effect": "PreferNoSchedule"}]
    cluster.patch_node(A, {"spec": {"taints": soft}}, undo={"spec": {"taints": taints}})
    run(team, "first", gpus=1, **ON_A)
    assert run(team, "second", gpus=1) == B.name


def test_mixed_mig_single_mig_and_time_slicing(cluster, team):
    single = Machine("gpu-single", mig_strategy="single").add(H100, slices=["1g.10gb"] * 3)
    sliced = gpus("gpu-sliced", 1, replicas=3)
    cluster.add(single)
    cluster.add(sliced)
    cluster.busy([MIG.uuids[1], single.uuids[0], sliced.uuids[0]])
    for machine, resource in ((MIG, "nvidia.com/mig-1g.10gb"), (single, GPU), (sliced, GPU)):
        fields = {
            "gpus": 1,
            "resource": resource,
            "nodeSelector": {"kubernetes.io/hostname": machine.name},
        }
        burst(team, [pod(f"{machine.name}-{number}", **fields) for number in range(4)])
    cluster.wait_until_full(single)
    wait_for("the small slices", lambda: cluster.sandbox.kubelets.idle(MIG) == {MIG.uuids[0]})
    wait_for("the replicas", lambda: list(team.running().values()).count(sliced.name) == 3)
    settled(team)
    assert cluster.overfilled == []


def test_a_pin_waits_for_outside_use_to_stop(cluster, team):
    cluster.busy(A.uuids[:1])
    team.create(pod(pin=A.uuids[0]))
    team.wait_until_waiting("train", f"had {A.uuids[0]} busy outside Kubernetes")
    cluster.busy([])
    assert team.wait_until_running("train") == A.name


def test_a_pin_goes_beside_a_request_once_that_is_located_and_then_closes_the_node(cluster, team):
    run(team, "count", gpus=1, **ON_A)
    (workload,) = cluster.sandbox.kubelets.workloads.values()
    assert (
        run(team, "pin", pin=next(uuid for uuid in A.uuids if uuid not in workload.picked))
        == A.name
    )
    team.create(pod("later", gpus=1, **ON_A))
    assert "pinned, reserved or cordoned" in team.wait_until_waiting("later")


def test_later_requests_do_not_starve_a_waiting_pin(cluster, team):
    run(team, "holder", gpus=1, **ON_A)
    (workload,) = cluster.sandbox.kubelets.workloads.values()
    team.create(pod("pin", pin=workload.picked[0]))
    team.wait_until_waiting("pin", workload.picked[0])
    team.create(pod("later", gpus=1, **ON_A))
    team.wait_until_waiting("later", KEPT)
    wait_for(
        "the hold to be published", lambda: cluster.report("free")["resources"][GPU]["total"] == 4
    )
    team.finish("holder")
    team.wait_until_running("pin")
    assert list(team.running()) == ["pin"]


def test_later_shared_pins_do_not_starve_an_exclusive_one(cluster, team):
    run(team, "sharer", pin=A.uuids[0], annotations=SHARED)
    team.create(pod("exclusive", pin=A.uuids[0]))
    team.wait_until_waiting("exclusive", "anti-affinity")
    hold_back(cluster, team, pod("later", pin=A.uuids[0], annotations=SHARED), KEPT)
    team.finish("sharer")
    assert team.wait_until_running("exclusive") == A.name


def test_an_oversized_pin_closes_no_node(team):
    run(team, "holder", gpus=1, **ON_A)
    huge = container(pin=A.uuids[0], resources={"requests": {"cpu": "1000"}})
    team.create(pod("huge", containers=[huge]))
    team.wait_until_waiting("huge", "Insufficient cpu")
    assert run(team, "later", gpus=1, **ON_A) == A.name


@pytest.mark.parametrize("demand", [{"pin": A.uuids[0]}, {"gpus": 4, **ON_A}], ids=["pin", "count"])
def test_a_higher_priority_preempts(team, urgent, demand):
    run(team, "low", **demand)
    wait_for("the priority class", lambda: team.create(pod("high", **demand, **urgent)))
    team.wait_until_running("high")
    assert list(team.running()) == ["high"]


def test_a_pin_does_not_take_the_node_that_a_pod_was_evicted_from(cluster, team, urgent):
    run(team, "low", gpus=2, annotations={LINGER_ANNOTATION: ""}, **ON_A)
    (workload,) = cluster.sandbox.kubelets.workloads.values()
    idle = next(uuid for uuid in A.uuids if uuid not in workload.picked)
    wait_for("the priority class", lambda: team.create(pod("high", gpus=4, **ON_A, **urgent)))
    try:
        hold_back(cluster, team, pod("pin", pin=idle), "promised to a pod")
    finally:
        team.finish("low")
    assert team.wait_until_running("high") == A.name


def test_nobody_is_evicted_for_a_node_that_the_extender_would_refuse(cluster, team, urgent):
    run(team, "low", gpus=2, **ON_A)
    (workload,) = cluster.sandbox.kubelets.workloads.values()
    cluster.busy([next(uuid for uuid in A.uuids if uuid not in workload.picked)])
    preempts = 'gpupin_extender_seconds_count{verb="preempt"}'
    before = cluster.metrics()[preempts]
    wait_for("the priority class", lambda: team.create(pod("high", gpus=4, **ON_A, **urgent)))
    team.wait_until_waiting("high")
    assert cluster.metrics()[preempts] > before
    assert "nominatedNodeName" not in team.get("high")["status"]
    assert list(team.running()) == ["low"]


def test_waking_forty_pods_takes_a_few_writes_and_not_forty(cluster, team):
    def wakeups():
        page = cluster.kubectl("get", "--raw", "/metrics").stdout.splitlines()
        wanted = ("apiserver_request_total", 'resource="csistoragecapacities"', 'verb="APPLY"')
        return sum(float(line.split()[-1]) for line in page if all(part in line for part in wanted))

    cluster.busy(A.uuids + B.uuids)
    burst(team, counts(40))
    assert settled(team) == {}
    before = wakeups()
    cluster.busy(A.uuids + B.uuids[2:])
    cluster.wait_until_full(B)
    assert 1 <= wakeups() - before <= 12


def test_collisions_and_gone_devices_are_metrics_and_one_event_per_pod(cluster, new_namespace):
    unchecked = new_namespace({keys.MODE: "off"})
    for name, uuid in (("one", A.uuids[0]), ("two", A.uuids[0]), ("stray", B.uuids[0])):
        run(unchecked, name, pin=uuid, nodeName=A.name)

    def events():
        found = cluster.kube.items(f"/api/v1/namespaces/{unchecked.name}/events")
        return sorted((event["involvedObject"]["name"], event["reason"]) for event in found)

    expected = [("one", "GPUCollision"), ("stray", "PinnedGPUGone"), ("two", "GPUCollision")]
    wait_for("the events", lambda: events() == expected)
    cluster.crash(cluster.release.pods("scheduler")[0], "extender")
    wait_for("the metrics", lambda: cluster.total("gpupin_collisions") == 1)
    assert cluster.metrics()['gpupin_missing_pinned_gpus{node="gpu-a"}'] == 1
    assert f"{unchecked.name}/one, {unchecked.name}/two" in cluster.gpupin("doctor").stdout
    assert events() == expected
    assert cluster.reset() == [f"{A.uuids[0]}: {unchecked.name}/one and {unchecked.name}/two"]
