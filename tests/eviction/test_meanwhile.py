"""What may happen between an eviction and the start of the pod that it was for."""

import pytest
from msgspec.structs import replace

from gpupin.model.cluster.quota import Quota
from gpupin.model.formats import keys
from gpupin.model.state.holds import HOLD_SECONDS, Hold
from tests.builders import GPU, gpus
from tests.eviction.contest import CPUS, HIGH, PROMISED, Contest, needing


@pytest.fixture(params=keys.RELAY_MODES)
def world(request):
    return Contest(request.param)


def test_nobody_else_is_evicted_while_the_victim_ends_and_the_node_catches_up(world):
    for at in range(4):
        world.pin(f"pin-{at}", at, terminationGracePeriodSeconds=10 * HOLD_SECONDS)
    high = world.refused(gpus=1)
    assert world.preempt() == ["pin-3"]
    assert world.keep_trying(10 * HOLD_SECONDS) == []
    world.end("pin-3")
    assert world.preempt() == [], "the relay has not reported yet"
    del world.reports["n"][3]
    world.report("n")
    assert world.refusal("n", gpus=1, priority=HIGH) == PROMISED
    assert world.placement.filter(high, ["n"], world.now).passed == ["n"]


def test_a_victims_last_load_does_not_cost_a_pin_its_other_devices(world):
    world.occupy("low", 0)
    world.refused(pin=world.uuid(0, 1))
    assert world.preempt() == ["low"]
    world.finish("low")
    world.outside_use(0)
    assert world.refusal("n", gpus=3)
    world.tick(HOLD_SECONDS + 1)
    assert world.refusal("n", gpus=3) is None


def test_a_new_leader_counts_on_the_victims_of_the_old_one(world):
    world.occupy("evicted", 0)
    world.occupy("spared", 1, priority=-1)
    world.outside_use(3)
    world.terminate("evicted")
    world.refused(gpus=2)
    assert world.preempt() == []
    assert world.refusal("n", gpus=1) == PROMISED


def test_nobody_is_evicted_while_allocatable_lags_behind_a_pin_that_has_ended(world):
    world.pin("low", 0)
    world.report("n", allocatable=2)
    world.refused(gpus=3, offered=[])
    assert world.preempt() == []


def test_nobody_is_evicted_for_a_device_that_the_relay_still_lists_under_an_ended_pod(world):
    world.occupy("done", 0)
    world.occupy("low", 1, 2, 3)
    world.end("done")
    world.refused(gpus=1)
    assert world.preempt() == []


def test_the_load_of_a_short_pod_that_took_over_a_busy_device_is_not_outside_use(world):
    lag = world.ledger.settings.max_lag_seconds
    world.read("n")
    for name, lags in (("first", 2), ("short", 0.5)):
        world.occupy(name, 0)
        world.read("n", busy=[0], after=lags * lag)
        world.finish(name)
    world.read("n", busy=[0], after=0.7 * lag)
    assert world.ledger.state("n").outside_use == 0
    world.occupy("long", 0)
    world.read("n", busy=[0], after=2 * lag)
    world.refused(pin=world.uuid(0))
    assert world.preempt() == ["long"]


def test_a_node_that_was_of_no_help_is_looked_at_again_although_it_has_not_changed(world):
    world.read("n", busy=[0])  # in its first reading, so this may be outside use
    world.occupy("low", 0)
    world.refused(gpus=4)
    assert world.preempt() == []
    world.read("n", busy=[0], after=60)
    world.retry()
    assert world.preempt() == ["low"]


def test_a_victim_that_never_ends_is_given_up_on(world):
    world.occupy("top", 2, 3, priority=HIGH)
    world.pin("other", 0)
    world.pin("stuck", 1)
    world.refused(gpus=1)
    assert world.preempt() == ["stuck"]
    assert world.keep_trying(30 + HOLD_SECONDS - 10) == []
    assert world.keep_trying(20) == ["other"]


def test_the_devices_are_free_again_when_the_preemptor_is_deleted(world):
    world.pin("low", 0)
    world.refused(gpus=4)
    world.preempt()
    assert world.free("n") == 0
    world.end("high")
    assert world.free("n") == 3


def test_the_pods_of_one_job_each_get_a_victim_of_their_own_at_once(world):
    for at in range(4):
        world.pin(f"pin-{at}", at)
    evicted = []
    for name in "abc":  # each sorts before the last, as if it had come in the same second
        pod = world.refused(name, gpus=1)
        world.ledger.put_pod(replace(pod, created_at=0))
        evicted += world.preempt()
    assert sorted(evicted) == ["pin-1", "pin-2", "pin-3"]


@pytest.mark.parametrize("newcomer", ["request", "pin"])
def test_a_pod_that_starts_on_anothers_held_device_leaves_it_its_own(world, newcomer):
    world.occupy("top", 2, 3, priority=HIGH)
    world.pin("one", 0)
    world.pin("two", 1)
    world.refused("first", gpus=1)
    assert world.preempt() == ["two"]
    world.refused("second", gpus=1)
    assert world.preempt() == ["one"]
    world.finish("one")
    world.finish("two")
    world.occupy("first", 0, priority=HIGH)
    demand = {"gpus": 1} if newcomer == "request" else {"pin": world.uuid(1)}
    assert world.refusal("n", priority=HIGH, **demand) == PROMISED
    assert world.placement.fits(world.ledger.pod("second"), "n", world.now)


def test_a_preemptor_whose_device_a_higher_pod_takes_preempts_again_after_a_pause(world):
    world.occupy("top", 2, 3, priority=HIGH)
    world.pin("second", 0)
    world.pin("first", 1)
    world.refused(gpus=1)
    assert world.preempt() == ["first"]
    world.finish("first")
    world.occupy("higher", 1, priority=2 * HIGH)
    assert world.keep_trying(25) == []
    assert "another pod took their GPUs" in world.last_told()
    assert world.keep_trying(15) == ["second"]


@pytest.mark.parametrize(
    "change", [None, "deleted", "room", "placed by the scheduler", "a new holder", "a new quota"]
)
def test_a_plan_is_dropped_if_things_change_during_the_checks(world, change):
    def during_the_checks():
        match change:
            case "deleted":
                world.ledger.put_pod(replace(pod, ends_at=world.now))
            case "room":
                world.finish("top")
            case "placed by the scheduler":
                world.preemptor.filter_passed(pod, world.now)
            case "a new holder":
                world.occupy("new", 1, priority=HIGH)
            case "a new quota":
                world.ledger.quotas.put("quota", Quota("team", "gpus", {GPU: 3}))

    world.occupy("top", 2, priority=HIGH)
    world.pin("low", 0)
    pod = world.refused(gpus=3)
    world.fail_next("DRY RUN", "low/eviction", during_the_checks)
    assert world.preempt() == ([] if change else ["low"])


def test_an_older_pod_whose_plan_comes_later_leaves_the_first_plan_its_device(world):
    world.occupy("top", 2, 3, priority=HIGH)
    world.pin("slow", 0, terminationGracePeriodSeconds=200)
    world.pin("quick", 1)
    first = world.refused("first", gpus=1)
    assert world.preempt() == ["quick"]
    older = replace(world.refused("older", gpus=1), created_at=0)
    world.ledger.put_pod(older)
    assert world.preempt() == ["slow"]
    world.finish("quick")
    assert [world.placement.fits(pod, "n", world.now) for pod in (first, older)] == [True, False]


@pytest.mark.parametrize(
    ("cpus", "priority", "fits"),
    [(2, 0, True), (3, 0, False), (3, HIGH, False), (3, 2 * HIGH, True)],
)
def test_the_cpu_that_a_plan_frees_is_held_too(cpus, priority, fits):
    world = Contest()
    world.run("cpu-only", "n", **needing(4))
    world.occupy("other", 1, **needing(2, gpus=1))
    world.occupy("low", 0, **needing(CPUS - 6, gpus=1))
    high = world.refused(offered=[], **needing(CPUS - 8, pin=world.uuid(0)))
    assert world.propose(n=["low"]) == {"scheduler": ["low"]}
    world.finish("low")
    refusal = world.refusal("n", priority=priority, **needing(cpus, gpus=1))
    assert refusal == (None if fits else PROMISED.replace("GPUs", "CPU or memory"))
    assert world.placement.fits(high, "n", world.now)


def test_nobody_is_evicted_beside_a_nominated_pod_whose_victim_is_slow_to_end():
    """kube-scheduler counts both of them, so it would find no GPU for the second pod."""
    world = Contest(machines=[gpus("n", 2)])
    world.occupy("slow", 0, priority=-1, terminationGracePeriodSeconds=3600)
    world.occupy("top", 1, priority=HIGH)
    world.refused("first", gpus=1, offered=[])
    assert world.propose("first", n=["slow"]) == {"scheduler": ["slow"]}
    world.finish("top")
    world.occupy("low", 1)
    world.protect(0, "low")
    world.refused(gpus=1, offered=[])
    assert world.propose(n=["slow", "low"], violations=["n"]) == {}
    assert "is kept by kube-scheduler for another pod" in world.last_told()


def test_a_pod_that_goes_first_leaves_a_later_plan_its_device_if_another_will_do():
    world = Contest()
    world.occupy("top", 3, priority=HIGH)
    world.occupy("low", 0)
    world.refused(pin=world.uuid(0))
    assert world.preempt() == ["low"]
    world.finish("low")
    assert set(world.allocate("n", gpus=2, priority=2 * HIGH).requested_devices()) == set(
        world.machines["n"].uuids[1:3]
    )


def test_behind_a_fence_no_request_is_bound_while_a_pins_victim_may_end_at_any_moment():
    world = Contest(keys.FENCE_MODE)
    world.occupy("low", 0)
    world.refused(pin=world.uuid(0))
    assert (world.free("n"), world.preempt(), world.free("n")) == (3, ["low"], 0)


def test_behind_a_fence_a_pin_evicts_only_once_an_earlier_request_has_started():
    world = Contest(keys.FENCE_MODE, [gpus("n", 2)])
    world.occupy("one", 0)
    world.occupy("two", 1)
    world.refused("first", gpus=1)
    assert world.preempt() == ["two"]
    world.refused(pin=world.uuid(0))
    assert world.preempt() == []
    world.finish("two")
    world.occupy("first", 1, priority=HIGH)
    world.retry()
    assert world.preempt() == ["one"]


def test_a_hold_whose_devices_are_not_chosen_yet_keeps_their_number():
    world = Contest()
    world.pend("first", gpus=3, priority=HIGH)
    world.ledger.hold(Hold("first", "n", world.now + HOLD_SECONDS, preempted=True))
    assert world.free("n") == 1


def test_the_scheduler_may_not_count_on_the_cpu_of_a_pod_that_is_slow_to_terminate():
    world = Contest(machines=[gpus("n", 1)])
    world.run("slow", "n", terminationGracePeriodSeconds=3600, **needing(CPUS))
    world.terminate("slow")
    world.occupy("low", 0)
    world.refused(offered=[], **needing(1, gpus=1))
    assert world.propose(n=["slow", "low"]) == {}


def test_beside_an_open_plan_the_extender_evicts_so_that_the_scheduler_nominates_nobody():
    world = Contest(machines=[gpus("n", 2)])
    world.occupy("one", 0)
    world.occupy("two", 1)
    world.refused("first", gpus=1, offered=[])
    assert world.propose("first", n=["two"]) == {"scheduler": ["two"]}
    world.refused(gpus=1, offered=[])
    assert world.propose(n=["one", "two"]) == {"extender": ["one"]}
