"""A hold covers only the devices that its pod waits for, and a whole node only for a time."""

import pytest

from gpupin.model.formats import keys
from gpupin.model.state.holds import HOLD_SECONDS, Hold
from gpupin.settings import LedgerSettings
from scheduler_ext.evict.plans import hold_for
from tests.builders import SHARED
from tests.eviction.contest import Contest

KEPT = "had a pod that has waited longer for its pinned GPU"
LIMIT = LedgerSettings().node_hold_seconds
ANY_NODE = [None, *keys.RELAY_MODES]
UNSTEERED = [None, keys.FENCE_MODE]


def wait_for(world, *positions):
    pod = world.refused("pin", pin=world.uuid(*positions), priority=0)
    world.tick()
    return pod


def keep_waiting(world, pod, seconds):
    for _ in range(int(seconds // 20)):
        assert world.placement.filter(pod, ["n"], world.now).passed == []
        world.tick(20)


def test_in_mode_exact_requests_get_all_other_devices_for_as_long_as_the_pin_waits():
    world = Contest()
    world.occupy("holder", 0)
    keep_waiting(world, wait_for(world, 0, 1), 2 * LIMIT)
    assert ",".join(world.allocate("n", gpus=2).requested_devices()) == world.uuid(2, 3)
    assert (world.free("n"), world.refusal("n", gpus=3)) == (2, KEPT)
    assert world.refusal("n", gpus=1, annotations={"gpupin.io/one-of": world.uuid(1)}) == KEPT
    assert world.refusal("n", gpus=3, priority=1) is None


@pytest.mark.parametrize("mode", ANY_NODE)
@pytest.mark.parametrize("pinned", [(0,), (0, 1), (1, 0)])
def test_nothing_is_kept_for_a_pin_that_waits_for_outside_use(mode, pinned):
    world = Contest(mode)
    world.read("n", busy=[0])
    world.outside_use(0)
    wait_for(world, *pinned)
    assert world.free("n") == 3
    assert world.refusal("n", pin=world.uuid(1), annotations=SHARED) is None


def test_nor_if_the_outside_use_starts_later():
    world = Contest(None)
    world.pin("holder", 0)
    wait_for(world, 0, 1)
    world.finish("holder")
    assert world.free("n") == 0
    world.read("n", busy=[1], after=HOLD_SECONDS - 5)
    assert world.free("n") == 3


def test_the_pin_is_still_first_when_the_outside_use_ends():
    world = Contest(None)
    world.read("n", busy=[0])
    keep_waiting(world, wait_for(world, 0), 2 * LIMIT)
    world.read("n")
    assert world.refusal("n", gpus=1) == KEPT


def test_nor_if_one_of_its_devices_is_cordoned():
    world = Contest(None)
    world.occupy("holder", 0)
    wait_for(world, 0)
    world.add(world.machines["n"], annotations={keys.CORDONED: world.uuid(0)})
    assert world.refusal("n", gpus=1) != KEPT


@pytest.mark.parametrize("mode", UNSTEERED)
def test_a_hold_on_a_whole_node_has_a_time_limit_that_no_renewal_or_lapse_restarts(mode):
    world = Contest(mode)
    world.occupy("holder", 0)
    pod = wait_for(world, 0, 1)
    keep_waiting(world, pod, LIMIT - 20)
    assert world.refusal("n", gpus=1) == KEPT
    keep_waiting(world, pod, 40)
    assert world.free("n") == 3
    world.tick(2 * HOLD_SECONDS)
    assert world.ledger.holds() == []
    keep_waiting(world, pod, 20)
    assert world.free("n") == 3


def test_the_time_does_not_run_while_the_hold_stops_nobody():
    world = Contest(keys.FENCE_MODE)
    world.occupy("holder", 0)
    keep_waiting(world, wait_for(world, 0), 2 * LIMIT)
    assert world.free("n") == 3
    world.finish("holder")
    world.tick()
    assert world.refusal("n", gpus=1) == KEPT


def test_a_limit_of_zero_closes_no_node():
    world = Contest(None, node_hold_seconds=0)
    world.occupy("holder", 0)
    wait_for(world, 0)
    assert world.free("n") == 3


def test_a_pin_that_has_used_up_its_time_gets_it_anew_when_it_preempts():
    world = Contest(keys.FENCE_MODE)
    world.occupy("holder", 0, priority=-1)
    keep_waiting(world, wait_for(world, 0, 1), LIMIT + 20)
    assert world.free("n") == 3
    world.retry("pin")
    assert world.preempt() == ["holder"]
    world.tick()
    assert world.refusal("n", gpus=1) == KEPT


def test_the_published_time_counts_whatever_an_earlier_release_writes_later():
    world = Contest(None)
    world.occupy("holder", 0)
    wait_for(world, 0)
    world.ledger.hold(Hold("pin", "n", world.now + 5, closed_node_at=world.now - LIMIT))
    world.ledger.hold(Hold("pin", "n", world.now + 2 * HOLD_SECONDS))
    world.tick()
    assert world.free("n") == 3


@pytest.mark.parametrize("mode", ANY_NODE)
def test_of_two_preemptors_of_the_same_second_one_can_start(mode):
    world = Contest(mode)
    pods = [world.pod("pin", pin=world.uuid(0)), world.pod("request", gpus=4)]
    for pod in pods:
        world.ledger.put_pod(pod)
        hold_for(world.ledger, pod, "n", (), world.now, world.now)
    world.tick()
    assert [world.placement.fits(pod, "n", world.now) for pod in pods] == [True, False]
