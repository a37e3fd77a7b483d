"""What the relay promises on a node of whole GPUs, while every part is up."""

import json

import pytest

from gpupin.model.formats import keys
from sandbox.pods import pod
from sandbox.processes import wait_for
from sandbox.real_node.workload import mixed_pods
from tests.kubelet.node import GPUS, PROMPT, ordinary, the_one_left, wait_until_started


def test_a_pin_a_cordon_and_a_reservation_cost_the_node_just_those_devices(cluster, new_team):
    team, owner = new_team(), new_team()
    pinned, cordoned, reserved, *others = GPUS
    cluster.gpupin("cordon", cordoned)
    cluster.gpupin("reserve", reserved, "--namespace", owner.name)
    team.create(pod("pin", pin=pinned))
    assert team.wait_for_devices("pin") == {pinned}

    team.create_at_once(ordinary(6))
    assert wait_until_started(team, 6) == {pinned, *others}
    waiting = the_one_left(team)
    team.wait_until_waiting(waiting)

    owner.create(pod("pin", pin=reserved))
    assert owner.wait_for_devices("pin") == {reserved}
    cluster.gpupin("uncordon", cordoned)
    assert team.wait_for_devices(waiting) == {cordoned}

    # dcgm-exporter names no pods here, so only the relay can have told who holds what.
    truth = {
        uuid: [f"{each.name}/{name}"]
        for each in (team, owner)
        for name, (uuid,) in each.devices().items()
    }
    wait_for("the relay's report", lambda: cluster.relay_status()[cordoned].holders)
    rows = json.loads(cluster.gpupin("gpus", "-o", "json"))["gpus"]
    assert {row["uuid"]: row["holders"] for row in rows} == truth


def test_another_schedulers_pods_get_no_hidden_device_and_one_comes_back_by_itself(
    cluster, new_team
):
    ours, theirs = new_team(), new_team(through_gpupin=False)
    busy, pinned, cordoned, faulty, *others = GPUS
    cluster.node.set_outside_use([busy])
    cluster.node.raise_xid(faulty)
    cluster.gpupin("cordon", cordoned)
    ours.create(pod("pin", pin=pinned))
    cluster.wait_until_offered(others)

    theirs.create_at_once(ordinary(5))
    assert wait_until_started(theirs, 4) == set(others)
    waiting = the_one_left(theirs)
    theirs.wait_until_waiting(waiting, "Insufficient nvidia.com/gpu")
    status = cluster.relay_status()
    assert [(status[uuid].reason, status[uuid].faulty) for uuid in GPUS[:4]] == [
        ("outside-use", False),
        ("pinned", False),
        ("cordoned", False),
        (None, True),
    ]

    cluster.node.set_outside_use([])
    assert theirs.wait_for_devices(waiting) == {busy}

    # The plugin forgets the fault when it restarts. The relay keeps it until an admin uncordons.
    cluster.crash("plugin")
    cluster.crash("relay")
    cluster.wait_until_offered([busy, *others])
    cluster.gpupin("cordon", faulty)
    cluster.gpupin("uncordon", faulty)
    cluster.wait_until_offered([busy, faulty, *others])


def test_a_pin_waits_for_the_one_pod_that_holds_its_device_and_is_next(team):
    team.create_at_once(ordinary(8))
    wait_until_started(team, 8)
    held = team.devices()
    (wanted,) = held["job-0"]
    team.create(pod("pin", pin=wanted))
    team.wait_until_waiting("pin")

    team.create_at_once(ordinary(2, "later"))
    team.delete("job-1")
    assert wait_until_started(team, 8) == set(GPUS)
    assert "pin" not in team.devices()

    team.delete("job-0")
    assert team.wait_for_devices("pin") == {wanted}
    team.wait_until_waiting(the_one_left(team))


def test_a_pin_with_a_limit_of_its_own_costs_the_node_one_device(cluster, team):
    team.create(pod("pin", pin=GPUS[5], gpus=1))
    team.wait_for_devices("pin")
    team.create(pod("rest", gpus=7))
    assert team.wait_for_devices("rest") == set(GPUS) - {GPUS[5]}


@pytest.fixture
def best_effort_kubelet(cluster):
    """It reports `allocatable` every 10 s, and overrules a preference that spans NUMA nodes."""
    cluster.node.start_kubelet({"topologyManagerPolicy": "best-effort"})
    yield
    cluster.node.start_kubelet(PROMPT)


def test_a_burst_of_every_shape_all_runs_under_the_topology_manager(
    cluster, best_effort_kubelet, team
):
    cordoned, busy, *usable = GPUS
    cluster.gpupin("cordon", cordoned)
    cluster.node.set_outside_use([busy])
    cluster.wait_until_offered(usable)

    pods = mixed_pods(20, usable, seed=1)
    team.create_at_once(pods)
    team.wait_until_ended()

    runs = team.runs()
    assert {run.pod for run in runs} == {each["metadata"]["name"] for each in pods}
    assert {uuid for run in runs for uuid in run.devices} <= set(usable)
    assert all(run.devices for run in runs)


def test_the_gpus_are_not_read_while_the_gpu_operator_upgrades_the_driver(cluster):
    busy, cordoned = GPUS[:2]
    switch = "nvidia.com/gpu.deploy.device-plugin"
    # The cordon shows when the relay has seen the label, and then that two readings were due.
    cluster.patch_node_metadata(
        labels={switch: "paused-for-driver-upgrade"}, annotations={keys.CORDONED: cordoned}
    )
    try:
        wait_for("the reason", lambda: cluster.relay_status()[cordoned].reason)
        cluster.node.set_outside_use([busy])
        wait_for("the cordon", lambda: cluster.relay_status()[cordoned].hidden)
        assert cluster.relay_status()[busy].reason is None
    finally:
        cluster.patch_node_metadata(labels={switch: None})
    wait_for("the next reading", lambda: cluster.relay_status()[busy].reason == "outside-use")


def test_one_error_from_nvml_costs_the_node_its_gpus_only_until_the_plugin_restarts(cluster):
    cluster.node.raise_nvml_error()
    cluster.wait_until_offered([])
    cluster.replace_plugin_pod()
    cluster.wait_until_offered(GPUS)
