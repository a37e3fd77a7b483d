"""Holds for waiting pods, and when the scheduler is woken."""

import pytest
from msgspec.structs import replace

from gpupin.model.cluster.quota import Quota
from gpupin.model.state.holds import HOLD_SECONDS
from gpupin.model.waiting.hold_review import review_holds
from gpupin.settings import Mixing
from sandbox.pods import container
from scheduler_ext.evict.plans import hold_for
from scheduler_ext.wakeup.waiting import FORGET_SECONDS, Waiting
from tests.builders import GPU, SHARED, World, gpus

NODE = gpus("n")
UUID = NODE.uuids[0]
KEPT = "had a pod that has waited longer for its pinned GPU"
PROMISED = "had GPUs promised to a pod that others are evicted for"


@pytest.fixture
def world():
    world = World(NODE, gpus("other"))
    world.waiting = Waiting(world.placement)
    world.read("n")
    assert wakes(world), "once at the start, for those that waited before a restart"
    return world


def wakes(world):
    review_holds(world.ledger, world.now)
    due = world.waiting.wakeup_is_due(world.now)
    if due:
        world.waiting.woken(world.now)
    return due


def refuse(world, name, **fields):
    pod = world.pend(name, **fields)
    passed, refused = world.placement.filter(pod, ["n"], world.now)
    assert passed == []
    world.waiting.refused(pod, refused, world.now)


def test_a_refused_pin_holds_back_later_requests_of_no_higher_priority(world):
    world.run("count", "n", gpus=1)
    older = world.pod("older", gpus=1)
    world.wait(1)
    refuse(world, "pin", pin=UUID)
    assert world.placement.filter(world.pod(gpus=1), ["n"], world.now).refused == {
        "n": f"node(s) {KEPT}"
    }
    assert world.refusal("n", gpus=1, priority=10) is None
    assert world.placement.filter(older, ["n"], world.now).passed == ["n"]


def test_a_pin_that_filter_never_saw_closes_no_node(world):
    world.run("count", "n", gpus=1)
    world.pend("gated", pin=UUID)
    wakes(world)
    assert world.refusal("n", gpus=1) is None


def test_a_hold_is_renewed_by_a_wake_up_and_lapses_without_an_answer(world):
    world.run("count", "n", gpus=1)
    refuse(world, "pin", pin=UUID)
    assert not wakes(world)
    world.wait(HOLD_SECONDS / 2)
    assert wakes(world)
    assert world.refusal("n", gpus=1) == KEPT
    world.wait(HOLD_SECONDS)
    wakes(world)
    assert world.refusal("n", gpus=1) is None


def test_an_exclusive_pin_behind_the_lock_holds_back_later_shared_pins(world):
    world.run("sharer", "n", pin=UUID, annotations=SHARED)
    world.ledger.put_pod(replace(world.pod("exclusive", pin=UUID), unschedulable=True))
    for _ in range(3):
        world.wait(HOLD_SECONDS)
        wakes(world)
        assert world.refusal("n", pin=UUID, annotations=SHARED) == KEPT
    assert world.refusal("n", pin=NODE.uuids[1], annotations=SHARED) is None


def promise_room(world, **fields):
    hold_for(world.ledger, world.pend("high", priority=10, **fields), "n", (), world.now, world.now)
    wakes(world)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"gpus": 1}, None),
        ({"gpus": 2}, PROMISED),
        ({"pin": UUID}, PROMISED),
        ({"gpus": 2, "priority": 20}, None),
    ],
    ids=["fits beside it", "fits only by the scheduler's count", "would close the node", "higher"],
)
def test_room_freed_by_eviction_is_kept_for_the_pod_that_caused_it(world, fields, reason):
    world.read("n", busy=[3])
    promise_room(world, gpus=2)
    assert world.refusal("n", **fields) == reason
    assert world.refusal("n", name="high", gpus=2, priority=10) is None


def test_no_room_is_promised_to_a_pod_that_evicted_nobody():
    world = World(NODE, mixing=Mixing.ALLOW)
    world.run("holder", "n", pin=UUID)
    both = world.pend("both", containers=[container(pin=UUID), container("any", gpus=3)])
    assert world.placement.filter(both, ["n"], world.now).passed == []
    world.wait(1)
    assert world.refusal("n", gpus=1) is None


def test_a_device_freed_by_eviction_is_kept_for_the_pin_that_caused_it(world):
    promise_room(world, pin=UUID)
    assert world.refusal("n", gpus=1) == KEPT


def test_promised_room_is_not_kept_for_long(world):
    promise_room(world, gpus=4)
    refuse(world, "low", gpus=1)
    assert not wakes(world)
    world.wait(HOLD_SECONDS + 1)
    assert wakes(world)
    assert world.refusal("n", gpus=1) is None


def test_those_held_back_are_woken_when_the_pin_gives_up(world):
    world.run("count", "n", gpus=1)
    refuse(world, "pin", pin=UUID)
    refuse(world, "later", gpus=1)
    assert not wakes(world)
    world.wait(5)
    world.end("pin")
    assert wakes(world)


def test_the_scheduler_is_woken_once_and_only_when_a_waiting_pod_fits(world):
    world.read("n", busy=[0, 1, 2, 3])
    for number in range(50):
        refuse(world, f"job-{number}", gpus=2)
    world.read("n", busy=[0, 1, 2])
    world.read("other")
    assert not wakes(world)
    world.read("n", busy=[0])
    assert wakes(world)
    world.read("n", busy=[0])
    assert not wakes(world)


def test_a_pod_that_now_waits_for_something_else_causes_no_more_wake_ups(world):
    world.read("n", busy=[0, 1, 2, 3])
    refuse(world, "short-of-cpu", gpus=1)
    world.read("n")
    assert wakes(world)
    world.run("other", "n", gpus=1)
    assert not wakes(world)


def test_a_pin_that_has_got_past_the_lock_still_has_its_hold_renewed(world):
    world.read("n", busy=[0])
    pod = replace(world.pod("pin", pin=UUID), unschedulable=True)
    world.ledger.put_pod(pod)
    world.placement.filter(pod, ["n"], world.now)
    world.wait(HOLD_SECONDS / 2)
    assert wakes(world)


def test_a_wake_up_that_could_not_be_written_stays_due(world):
    world.read("n", busy=[0])
    refuse(world, "job", gpus=4)
    world.read("n")
    assert world.waiting.wakeup_is_due(world.now)
    assert world.waiting.wakeup_is_due(world.now)


def test_a_pod_that_a_late_watch_has_not_shown_yet_is_still_woken(world):
    world.read("n", busy=[0])
    pod = world.pod("job", gpus=4)
    world.waiting.refused(pod, world.placement.filter(pod, ["n"], world.now).refused, world.now)
    world.wait(30)
    assert not wakes(world)
    world.read("n")
    assert wakes(world)


def test_a_pod_that_the_watch_never_shows_is_forgotten_in_the_end(world):
    world.waiting.refused(world.pod("deleted", gpus=8), ["n"], world.now)
    world.wait(FORGET_SECONDS + 1)
    wakes(world)
    assert world.waiting.pods == {}


@pytest.mark.parametrize("priority", [0, 1000])
def test_a_pin_of_two_gpus_is_not_overtaken_by_a_stream_of_pins_of_one(world, priority):
    world.run("holder", "n", pin=UUID)
    both = world.pod(
        "both", pin=",".join(NODE.uuids[:2]), priority=priority, preemptionPolicy="Never"
    )
    world.ledger.put_pod(replace(both, unschedulable=True))
    wakes(world)
    world.end("holder")
    assert [world.refusal("n", pin=uuid) for uuid in NODE.uuids] == [KEPT, KEPT, None, None]
    assert world.placement.fits(both, "n", world.now)


def test_a_preemptor_that_is_over_its_quota_loses_its_hold(world):
    promise_room(world, pin=UUID)
    world.ledger.quotas.put("none", Quota("team", "none", {GPU: 0}))
    for _ in range(3):
        world.wait(HOLD_SECONDS / 2)
        wakes(world)
    assert world.ledger.holds() == []
