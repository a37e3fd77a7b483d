"""A GPU goes to the next pod only once the last pod's process has left it."""

import json

import pytest

from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.kubelet.node import GPUS

LEAKED, *OTHERS = GPUS
WANTS = {"request": {"gpus": len(GPUS)}, "pin": {"pin": LEAKED}}


def start(cluster, team, name, **fields):
    team.create(pod(name, **fields))
    team.wait_for_devices(name)
    uid = team.get(name)["metadata"]["uid"]
    wait_for("the relay's report", lambda: uid in str(cluster.relay_status()[LEAKED]))


@pytest.mark.parametrize("wants", WANTS.values(), ids=WANTS)
def test_a_gpu_with_a_leak_is_offered_again_once_nvml_shows_it_idle(cluster, team, wants):
    start(cluster, team, "leaky", **wants)
    cluster.node.set_outside_use([LEAKED])
    team.create(pod("next", **wants))
    team.delete("leaky")
    wait_for("the leak to show", lambda: cluster.relay_status()[LEAKED].reason == "outside-use")
    assert [run.pod for run in team.runs()] == ["leaky"]
    cluster.node.set_outside_use([])
    assert LEAKED in team.wait_for_devices("next")


@pytest.mark.parametrize("wants", WANTS.values(), ids=WANTS)
def test_after_a_force_delete_the_next_pod_waits_for_the_old_container(cluster, team, wants):
    slow = container(**wants)
    slow["env"] = [*slow.get("env", ()), {"name": "SECONDS_TO_STOP", "value": "6"}]
    start(cluster, team, "slow", containers=[slow], **wants)
    team.create(pod("next", **wants))
    cluster.kube.delete(f"{team.path}/slow")
    wait_for("the kubelet to stop it", lambda: "Killing" in str(events(cluster, team)))
    cluster.kube.delete(f"{team.path}/slow", {"gracePeriodSeconds": 0})
    team.wait_for_devices("next")
    old, new = team.runs()
    assert old.ended < new.started


def events(cluster, team):
    return cluster.kube.items(f"/api/v1/namespaces/{team.name}/events")


@pytest.mark.pods_fail
def test_another_schedulers_pod_fails_rather_than_get_it_and_explain_says_why(cluster, new_team):
    team = new_team(through_gpupin=False)
    start(cluster, team, "leaky", gpus=len(GPUS))
    cluster.node.set_outside_use([LEAKED])
    team.delete("leaky")
    team.create(pod("next", gpus=len(GPUS), nodeName=cluster.machine.name))
    wait_for("it to fail", team.failures)
    (found,) = json.loads(cluster.gpupin("explain", "next", "-n", team.name, "-o", "json"))["pods"]
    assert "did not come through gpupin's extender" in found["failed"]["remedy"]
    assert [run.pod for run in team.runs()] == ["leaky"]
