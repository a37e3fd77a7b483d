"""The extender, the commands, the page and the metrics say the same, on real nodes' quirks."""

import json

from gpupin.model.formats import keys
from gpupin.sources.objects.nodes import NODES
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.builders import GPU, gpus
from tests.e2e.cluster import A, B, http

ON_A = {"nodeSelector": {"zone": "a"}}
FREE = 'gpupin_free_gpus{resource="nvidia.com/gpu"}'


def explained(cluster, manifest):
    return cluster.report("explain", "-f-", input=json.dumps(manifest))["pods"][0]["nodes"]


def all_say_free(cluster, free):
    page = f"http://{cluster.release.service('dashboard')}/api/v1/availability"

    def figures():
        reports = (cluster.report("free"), http("GET", page).json())
        return {cluster.metrics()[FREE], *(each["resources"][GPU]["total"] for each in reports)}

    return wait_for(f"all to say {free}", lambda: figures() == {free})


def test_everyone_knows_of_a_hold_and_that_a_higher_priority_passes_it(cluster, team):
    header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    cluster.apply(header | {"metadata": {"name": "higher"}, "value": 10})
    team.create(pod("holder", gpus=1, **ON_A))
    team.wait_until_running("holder")
    (workload,) = cluster.sandbox.kubelets.workloads.values()
    team.create(pod("pin", pin=workload.picked[0]))
    assert all_say_free(cluster, 4)

    assert "waited longer" in explained(cluster, pod(gpus=1, **ON_A))[A.name]
    higher = pod("higher", gpus=1, priorityClassName="higher", **ON_A)
    assert explained(cluster, higher)[A.name] is None
    team.create(higher)
    assert team.wait_until_running("higher") == A.name


def test_a_cordoned_node_has_nothing_free_anywhere(cluster):
    cluster.patch_node(A, {"spec": {"unschedulable": True}}, undo={"spec": {"unschedulable": None}})
    assert all_say_free(cluster, 4)


def test_a_renamed_resource_is_routed_and_counted_with_no_setting(cluster, team):
    machine, name = gpus("gpu-renamed", 2), "nvidia.com/a100"
    cluster.add(machine)
    renamed = {GPU: None, name: "2"}
    status = {"status": {"capacity": renamed, "allocatable": renamed}}
    cluster.kube.patch(f"{NODES}/{machine.name}/status", status)
    cluster.busy(machine.uuids[:1])
    wait_for("its count", lambda: cluster.metrics().get(FREE.replace(GPU, name)) == 1)

    def scheduler_for(resource):
        created = cluster.kube.create(team.path, pod(gpus=2, resource=resource), {"dryRun": "All"})
        return created["spec"]["schedulerName"]

    wait_for("the webhook to know it", lambda: scheduler_for(name) == keys.SCHEDULER_NAME)
    assert scheduler_for("nvidia.com/hostdev") == "default-scheduler"
    team.create(pod(gpus=2, resource=name))
    assert "busy outside Kubernetes" in team.wait_until_waiting("train", f"too few free {name}")


def test_doctor_names_the_idle_gpus_that_no_pod_can_get(cluster, team):
    cluster.sandbox.kubelets.outside_use = {B.uuids[0]: 100 * 153 / 40960}  # a desktop's memory
    team.create(pod(pin=A.uuids[0]))
    team.wait_until_running("train")
    wait_for("the reading", lambda: cluster.outside_use() == {1})
    output = cluster.gpupin("doctor").stdout
    assert "GPUs on gpu-b do no work, but count as busy because up to 153 MiB" in output
    assert "--busy-memory-mib" in output
    assert "3 idle GPUs are closed to requests" in output
    assert "gpupin relay enable gpu-a" in output
