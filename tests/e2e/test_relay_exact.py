"""Mode `exact` on a simulated node, and the policy that guards the assignment."""

import pytest

from gpupin.errors import ApiError
from gpupin.model.formats import keys, stored_assignment
from gpupin.sources.objects.nodes import NODES
from sandbox.hardware import A100, L4, Machine
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.e2e.cluster import burst

HERE = {"nodeSelector": {keys.HOSTNAME_LABEL: "gpu-exact"}}
FORGED = {"annotations": {stored_assignment.ANNOTATION: '{"containers": []}'}}


@pytest.fixture
def machine(cluster):
    machine = Machine("gpu-exact", relay="exact").add(A100, 4, nvlink=True).add(L4, 2)
    cluster.add(machine)

    def is_ready():
        node = cluster.kube.get(f"{NODES}/{machine.name}")
        state = cluster.report("relay", "status", machine.name)["nodes"][0]["state"]
        return state == "active" and keys.INVENTORY in node["metadata"].get("annotations", ())

    wait_for("its relay and agent", is_ready)
    return machine


def devices_of(cluster, team, name):
    """What the simulated kubelet really gave the pod."""
    team.wait_until_running(name)
    workload = cluster.sandbox.kubelets.workloads[team.get(name)["metadata"]["uid"]]
    return {*workload.pinned, *workload.picked}


def holders(cluster, machine):
    devices = cluster.report("relay", "status", machine.name)["nodes"][0]["devices"]
    return {device["uuid"]: device.get("holders") for device in devices}


def test_a_pin_a_pair_and_a_model_each_get_their_devices(cluster, team, machine):
    first, second, *pair, small, other_small = machine.uuids
    pin = pod("pin", pin=second)

    def limits():
        created = cluster.kube.create(f"{team.path}?dryRun=All", pin)
        return created["spec"]["containers"][0]["resources"].get("limits", {})

    wait_for("the webhook to see the mode", lambda: keys.RELAY_RESOURCE in limits())
    assert limits().items() >= {keys.GPU_RESOURCE: "1", keys.RELAY_RESOURCE: "1"}.items()
    uid = team.create(pin)["metadata"]["uid"]
    wait_for("the kubelet to book the pin", lambda: holders(cluster, machine)[second] == [uid])

    with_init = {"initContainers": [container("fetch", gpus=1)]}
    burst(
        team,
        [
            pod("pair", gpus=2, annotations={"gpupin.io/nvlink": "required"}),
            pod("small", gpus=2, annotations={"gpupin.io/model": "L4"}, **with_init),
        ],
    )
    assert devices_of(cluster, team, "pair") == set(pair)
    assert devices_of(cluster, team, "small") == {small, other_small}
    team.create(pod("plain", gpus=1, **HERE))
    assert devices_of(cluster, team, "plain") == {first}


def test_a_gpu_that_only_prometheus_shows_busy_is_avoided(cluster, team, machine):
    *busy, idle = machine.uuids
    cluster.sandbox.kubelets.relay_paths[machine.name].relay.sees_load = False
    cluster.busy(busy)
    team.create(pod("job", gpus=1, **HERE))
    assert devices_of(cluster, team, "job") == {idle}
    assert (
        cluster.kube.get(f"{NODES}/{machine.name}")["status"]["allocatable"][keys.GPU_RESOURCE]
        == "6"
    )


def test_nobody_but_the_extender_writes_the_assignment(cluster, team, new_namespace, machine):
    kube, unchecked = cluster.kube, new_namespace({keys.MODE: "off"})
    team.create(pod("job", gpus=1, **HERE))
    team.wait_until_running("job")
    team.create(pod("waiting", schedulerName="nobody"))
    job, written = f"{team.path}/job", team.get("job")["metadata"]["annotations"]
    binding = {"metadata": {"name": "waiting"}, "target": {"name": machine.name}}
    forged_binding = binding | {"metadata": {"name": "waiting"} | FORGED}

    for write, path, body in (
        (kube.create, unchecked.path, pod(**FORGED)),
        (kube.patch, f"{team.path}/waiting", {"metadata": FORGED}),
        (kube.patch, job, {"metadata": FORGED}),
        (kube.patch, job, {"metadata": {"annotations": {stored_assignment.ANNOTATION: None}}}),
        (kube.patch, f"{job}/status", {"metadata": FORGED}),
        (kube.create, f"{team.path}/waiting/binding", forged_binding),
        (kube.create, f"/api/v1/namespaces/{team.name}/bindings", forged_binding),
    ):
        with pytest.raises(ApiError, match="only gpupin's extender may set"):
            write(path, body)

    kube.patch(job, {"metadata": {"annotations": {"note": "mine"}}})
    assert team.get("job")["metadata"]["annotations"] == written | {"note": "mine"}
    kube.create(f"{team.path}/waiting/binding", binding)
    assert team.wait_until_running("waiting") == machine.name
    copy = team.create(pod("copy", gpus=1, annotations=written))
    assert (
        stored_assignment.ANNOTATION
        in written.keys() - copy["metadata"].get("annotations", {}).keys()
    )
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "job"}}
    kube.create(f"{job}/eviction", eviction)
    wait_for("the evicted pod to go", lambda: not kube.find(job))
