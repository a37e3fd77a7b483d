"""Preemption and the end of holds, with the real scheduler and disruption controller."""

import json
import time

import pytest

from gpupin.errors import ApiError
from gpupin.model import keys
from gpupin.sources.nodes import NODES
from sandbox.hardware import A100, Machine
from sandbox.kubelets import LINGER_ANNOTATION
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from scheduler_ext.term import TERM_ANNOTATION
from tests.builders import GPU
from tests.e2e.cluster import A, B, burst

NODE = "gpu-contested"
HERE = {"nodeSelector": {keys.HOSTNAME_LABEL: NODE}}
HOLDS = "/api/v1/namespaces/gpupin/configmaps/gpupin-holds"
LINGERS = {LINGER_ANNOTATION: ""}


def relay_node(cluster, team, mode):
    machine = Machine(NODE, relay=mode).add(A100, 4)
    cluster.add(machine)

    def pins_are_admitted():
        found = cluster.kube.create(f"{team.path}?dryRun=All", pod(pin=machine.uuids[0]))
        limits = found["spec"]["containers"][0]["resources"].get("limits", {})
        return mode == keys.FENCE_MODE or keys.RELAY_RESOURCE in limits

    wait_for("its relay", lambda: allocatable(cluster, keys.RELAY_RESOURCE))
    wait_for("its agent", pins_are_admitted)
    return machine.uuids


def allocatable(cluster, resource):
    return int(cluster.kube.get(f"{NODES}/{NODE}")["status"]["allocatable"].get(resource, 0))


def local_volume(cluster, team):
    """A claim on the node, bound by hand: the sandbox runs no volume controller."""
    claims = f"/api/v1/namespaces/{team.name}/persistentvolumeclaims"
    volumes, size = "/api/v1/persistentvolumes", {"storage": "1Gi"}
    here = {"key": keys.HOSTNAME_LABEL, "operator": "In", "values": [NODE]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": size,
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    cluster.kube.create(volumes, {"metadata": {"name": team.name}, "spec": spec})
    cluster.cleanup.callback(cluster.kube.delete, f"{volumes}/{team.name}")
    metadata = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": size}}
    cluster.kube.create(claims, {"metadata": metadata, "spec": spec | {"volumeName": team.name}})
    cluster.kube.patch(f"{claims}/data/status", {"status": {"phase": "Bound"}})
    return {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


def run_all(team, *manifests):
    burst(team, manifests)
    for each in manifests:
        team.wait_until_running(each["metadata"]["name"])


def events(cluster, team, reason):
    """The pods that gpupin, and not the scheduler, has told this."""
    query = {"fieldSelector": f"reason={reason},source=gpupin"}
    found = cluster.kube.items(f"/api/v1/namespaces/{team.name}/events", query)
    return {each["involvedObject"]["name"] for each in found}


def ending(team):
    """The grace period of each pod that is ending."""
    found = (each["metadata"] for each in team.pods())
    return {m["name"]: m["deletionGracePeriodSeconds"] for m in found if "deletionTimestamp" in m}


def test_a_request_evicts_low_pins_once_their_budget_allows_both_to_go(cluster, team, classes):
    """The pinned GPUs are out of `allocatable`, so the scheduler never asks the extender."""
    uuids = relay_node(cluster, team, keys.FENCE_MODE)
    low = {"priorityClassName": "low", "labels": {"app": "low"}, "annotations": LINGERS}
    budgets = f"/apis/policy/v1/namespaces/{team.name}/poddisruptionbudgets"
    spec = {"selector": {"matchLabels": {"app": "low"}}, "minAvailable": 1}
    cluster.kube.create(budgets, {"metadata": {"name": "low"}, "spec": spec})
    run_all(
        team,
        *(pod(f"pin-{n}", pin=uuids[n], terminationGracePeriodSeconds=77, **low) for n in (0, 1)),
    )

    def allowed():
        return cluster.kube.get(f"{budgets}/low")["status"]["disruptionsAllowed"]

    wait_for("the budget", lambda: allowed() == 1 and allocatable(cluster, GPU) == 2)
    huge = container(resources={"limits": {GPU: "3", "cpu": "1000"}})
    team.create(pod("patient", gpus=3, priorityClassName="patient", **HERE))
    team.create(pod("oversized", gpus=3, containers=[huge], priorityClassName="high", **HERE))
    volumes = [local_volume(cluster, team)]
    team.create(pod("high", gpus=4, priorityClassName="high", volumes=volumes, **HERE))
    try:
        wait_for("an Event", lambda: "high" in events(cluster, team, "PreemptionBlocked"))
        assert ending(team) == {}, "one of these pods evicted a pin that it had no use for"

        cluster.kube.patch(f"{budgets}/low", {"spec": {"minAvailable": 0}})
        wait_for("an Event", lambda: events(cluster, team, "Preempting") == {"high"})
        assert events(cluster, team, "Preempted") == {"pin-0", "pin-1"}
        assert ending(team) == {"pin-0": 77, "pin-1": 77}
        team.create(pod("later", gpus=1, **HERE))
        team.wait_until_waiting("later", "promised to a pod")
    finally:
        team.finish("pin-0")
        team.finish("pin-1")
    assert team.wait_until_running("high") == NODE


def test_whoever_preempts_the_victim_is_the_holder_of_the_right_device(cluster, team, classes):
    uuids = relay_node(cluster, team, keys.EXACT_MODE)

    def holder(at, **fields):
        annotations = {"gpupin.io/one-of": uuids[at]}
        return pod(f"holder-{at}", gpus=1, annotations=annotations, **fields)

    run_all(team, holder(0), holder(1), holder(2, priorityClassName="low"))
    team.create(pod("pin", pin=uuids[0], priorityClassName="high"))
    team.wait_until_running("pin")
    wait_for("an Event", lambda: events(cluster, team, "Preempted") == {"holder-0"})
    assert cluster.total("gpupin_evictions_total") >= 1

    # On a full node the scheduler preempts, and left to itself would choose the lowest pod.
    run_all(team, holder(3))
    selector = {"gpupin.io/one-of": uuids[1]}
    team.create(pod("selector", gpus=1, annotations=selector, priorityClassName="high"))
    team.wait_until_running("selector")
    assert team.running().keys() == {"pin", "selector", "holder-2", "holder-3"}
    assert events(cluster, team, "Preempting") == {"pin"}


def test_preemptions_in_quick_succession_each_cost_one_pod(cluster, team, classes):
    """Victims go at once, so the scheduler's cache, the relay and the readings are all behind."""
    uuids = relay_node(cluster, team, keys.EXACT_MODE)

    def holder(name, at, **fields):
        return pod(name, gpus=1, annotations={"gpupin.io/one-of": uuids[at]}, **fields)

    holders = [f"first-{at}" for at in range(4)]
    run_all(team, *(holder(name, at) for at, name in enumerate(holders)))
    for turn in range(8):
        at = turn % 4
        holders[at] = f"high-{turn}"
        run_all(team, holder(holders[at], at, priorityClassName="high"))
        assert team.running().keys() == set(holders)
        cluster.kube.delete(f"{team.path}/{holders[at]}", {"gracePeriodSeconds": 0})
        holders[at] = f"next-{turn}"
        run_all(team, holder(holders[at], at))


def test_outside_use_of_the_only_spare_gpu_does_not_protect_a_low_pod(cluster, team, classes):
    """On a node without a relay, where the series name the pod."""
    on_a = {"nodeSelector": {"zone": "a"}}
    run_all(team, pod("low", gpus=3, priorityClassName="low", **on_a))
    cluster.busy(cluster.sandbox.kubelets.idle(A))
    team.create(pod("high", gpus=1, priorityClassName="high", **on_a))
    team.wait_until_running("high")
    wait_for("an Event", lambda: events(cluster, team, "Preempted") == {"low"})

    metadata = {"name": "high", "annotations": {TERM_ANNOTATION: "1"}}  # from a former leader
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
    with pytest.raises(ApiError, match="has taken over"):
        cluster.kube.create(f"{team.path}/high/eviction", eviction)


def test_a_waiting_pin_closes_a_node_for_a_limited_time_and_never_for_outside_use(cluster, team):
    cluster.busy(B.uuids[:1])
    team.create(pod("behind-outside-use", pin=B.uuids[0]))
    team.wait_until_waiting("behind-outside-use", "busy outside Kubernetes")
    run_all(team, pod("beside", gpus=1, nodeSelector={"zone": "b"}))

    run_all(team, pod("holder", gpus=1, nodeSelector={"zone": "a"}))
    uid = team.create(pod("pin", pin=",".join(A.uuids)))["metadata"]["uid"]

    def published():
        holds = json.loads(cluster.kube.get(HOLDS).get("data", {}).get("holds", "{}"))
        return [h for h in holds.get("holds", ()) if h["pod"] == uid and h["closed_node_at"]]

    (hold,) = wait_for("the hold to be published", published)
    team.create(pod("later", gpus=1, nodeSelector={"zone": "a"}))
    team.wait_until_waiting("later", "has waited longer")

    # As a former leader would have left it, ten minutes into the hold.
    stored = {"version": 1, "holds": [hold | {"closed_node_at": time.time() - 600}]}
    cluster.kube.patch(HOLDS, {"data": {"holds": json.dumps(stored)}})
    assert team.wait_until_running("later") == A.name
