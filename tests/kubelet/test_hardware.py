"""MIG slices under both of the plugin's strategies, and time-sliced replicas."""

import pytest

from gpupin.model.formats import keys
from sandbox.hardware import A100, H100, Machine
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.kubelet.node import MACHINE, ordinary, the_one_left, wait_until_started

SMALL, LARGE = "1g.10gb", "3g.40gb"
MIXED = Machine(MACHINE.name).add(A100).add(H100, slices=[LARGE, SMALL, SMALL, SMALL])
SINGLE = Machine(MACHINE.name, mig_strategy="single").add(H100, 2, slices=[SMALL] * 3)
TIME_SLICED = Machine(MACHINE.name, replicas=2).add(A100, 3)


@pytest.mark.parametrize("machine", [MIXED])
def test_under_the_mixed_strategy_each_resource_is_fenced(cluster, machine, team):
    whole, large, pinned, busy, free = machine.uuids
    cluster.node.set_outside_use([busy])
    team.create(pod("pin", pin=pinned))
    cluster.wait_until_offered([whole, large, free])

    team.create(pod("whole", gpus=1))
    team.create(pod("large", gpus=1, resource=keys.MIG_RESOURCE + LARGE))
    team.create_at_once(ordinary(2, resource=keys.MIG_RESOURCE + SMALL))
    assert wait_until_started(team, 4) == {whole, large, pinned, free}
    team.wait_until_waiting(the_one_left(team))


@pytest.mark.parametrize("machine", [SINGLE])
def test_under_the_single_strategy_a_cordoned_gpu_hides_its_slices(cluster, machine, team):
    pinned, *free = machine.uuids[3:]
    cluster.gpupin("cordon", machine.gpus[0].uuid)
    team.create(pod("pin", pin=pinned))
    team.wait_for_devices("pin")

    team.create_at_once(ordinary(3))
    assert wait_until_started(team, 3) == {pinned, *free}
    team.wait_until_waiting(the_one_left(team))


@pytest.mark.pods_share
@pytest.mark.parametrize("machine", [TIME_SLICED])
def test_a_pin_of_a_time_sliced_gpu_hides_all_its_replicas(machine, team):
    pinned, *shared = machine.uuids
    team.create(pod("pin", pin=pinned))
    team.wait_for_devices("pin")

    team.create_at_once(ordinary(5))
    wait_until_started(team, 5)
    given = sorted(uuid for (uuid,) in team.devices().values())
    assert given == sorted([pinned, *shared, *shared])
    team.wait_until_waiting(the_one_left(team))


@pytest.mark.parametrize("machine", [MIXED])
def test_an_xid_takes_all_slices_of_its_card(cluster, machine):
    whole, card = machine.gpus
    cluster.node.raise_xid(card.uuid)
    cluster.wait_until_offered([whole.uuid])
    cluster.replace_plugin_pod()
    wait_for("the plugin", lambda: not any(d.reason for d in cluster.relay_status().values()))
    cluster.gpupin("recover", card.uuid)
    cluster.wait_until_offered(machine.uuids)


@pytest.mark.parametrize("machine", [Machine(MACHINE.name).add(A100, 3)])
def test_a_pod_keeps_its_gpu_to_itself_when_time_slicing_is_turned_on(cluster, machine, team):
    team.create(pod("job", gpus=1))
    (held,) = team.wait_for_devices("job")
    cluster.change_hardware(TIME_SLICED)
    wait_for("the replicas", lambda: cluster.allocatable() == 4)
    cluster.wait_until_offered(set(machine.uuids) - {held})
    assert cluster.relay_status()[held].holders == (team.get("job")["metadata"]["uid"],)
