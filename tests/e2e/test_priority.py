"""Preemption and the end of holds, with the real scheduler and disruption controller."""

import json
import signal
import time

import pytest

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from scheduler_ext.bind.term import TERM_ANNOTATION
from tests.builders import GPU
from tests.e2e.cluster import A, B
from tests.e2e.contested import (
    HERE,
    LINGERS,
    NODE,
    allocatable,
    ending,
    events,
    local_volume,
    relay_node,
    run_all,
    wait_until_told,
)

HOLDS = "/api/v1/namespaces/gpupin/configmaps/gpupin-holds"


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
        wait_until_told(cluster, team, "high", "PreemptionBlocked")
        assert ending(team) == {}, "one of these pods evicted a pin that it had no use for"

        cluster.kube.patch(f"{budgets}/low", {"spec": {"minAvailable": 0}})
        wait_until_told(cluster, team, "high", "Preempting")
        assert events(cluster, team, "Preempted").keys() == {"pin-0", "pin-1"}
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
    wait_until_told(cluster, team, "holder-0", "Preempted")
    assert cluster.total("gpupin_evictions_total") >= 1

    # On a full node the scheduler proposes victims, and chooses the lowest pod.
    run_all(team, holder(3))
    selector = {"gpupin.io/one-of": uuids[1]}
    team.create(pod("selector", gpus=1, annotations=selector, priorityClassName="high"))
    team.wait_until_running("selector")
    assert team.running().keys() == {"pin", "selector", "holder-2", "holder-3"}
    wait_until_told(cluster, team, "holder-1", "Preempted")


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
    wait_until_told(cluster, team, "low", "Preempted")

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
    (leader,) = cluster.release.pods("scheduler")
    leader.processes["extender"].signal_all(signal.SIGSTOP)
    cluster.kube.patch(HOLDS, {"data": {"holds": json.dumps(stored)}})
    cluster.crash(leader, "extender")
    assert team.wait_until_running("later") == A.name
