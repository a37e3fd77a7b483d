"""Who is evicted for an owner, from when, and how."""

import pytest

from gpupin.model.formats import keys
from gpupin.model.formats.period import timestamp
from gpupin.sources.objects.reservations import RESERVATIONS
from tests.builders import gpus
from tests.eviction.api import PLANS, condition
from tests.eviction.contest import CPUS, HIGH, needing
from tests.reservations.campus import BORROWS, HOUR, OWNER, Campus

WEEK = {"terminationGracePeriodSeconds": 7 * 24 * HOUR}


@pytest.fixture(params=keys.RELAY_MODES)
def world(request):
    world = Campus(request.param, [gpus("n", 2)])
    world.reserve(nodes=["n"], lend=True)
    return world


def grace_of(world, name):
    return world.api.pods[name]["metadata"]["deletionGracePeriodSeconds"]


def test_an_owner_of_any_priority_evicts_one_borrower_and_both_are_told(world):
    world.borrow("old", 0, priority=HIGH)
    world.borrow("new", 1, priority=HIGH)
    world.owner_waits(gpus=1, priority=-10)
    assert (world.preempt(), grace_of(world, "new")) == (["new"], 30)
    assert "that had borrowed its GPUs" in world.last_told("owner")
    assert "owns the reserved GPU that this pod had borrowed" in world.last_told("new")
    assert world.api.stored(PLANS)["plans"]["owner"]["reason"] == "borrowed"
    world.finish("new")
    assert world.refusal("n", gpus=1, priority=2 * HIGH, annotations=BORROWS)
    assert world.placement.fits(world.ledger.pod("owner"), "n", world.now)


def test_an_owner_with_preemption_policy_never_evicts_nobody(world):
    world.borrow("borrower", 0, 1)
    world.owner_waits(gpus=1, preemptionPolicy="Never")
    assert world.preempt() == []


def test_an_owner_takes_an_open_gpu_before_it_evicts_a_borrower():
    world = Campus(machines=[gpus("n", 1), gpus("open", 1)])
    world.reserve(nodes=["n"], lend=True)
    world.borrow("borrower", 0)
    world.owner_waits(gpus=1)
    assert world.preempt() == []


def test_a_borrower_goes_before_a_pod_of_lower_priority():
    world = Campus(machines=[gpus("n", 1), gpus("a", 1)])
    world.reserve(nodes=["n"], lend=True)
    world.borrow("borrower", 0, priority=HIGH)
    world.occupy("low", 0, node="a", priority=-10)
    world.owner_waits(gpus=1)
    assert world.propose("owner", a=["low"]) == {"extender": ["borrower"]}


@pytest.mark.parametrize("is_terminating", [False, True])
def test_a_borrowers_grace_period_is_capped(world, is_terminating):
    world.borrow("borrower", 0, 1, priority=-10, **WEEK)
    if is_terminating:
        world.terminate("borrower")
    world.owner_waits(gpus=1)
    assert world.propose("owner", n=["borrower"]) == {"extender": ["borrower"]}
    assert (grace_of(world, "borrower"), world.keep_trying(100, "owner", [])) == (120, [])


def test_no_budget_protects_a_borrower(world):
    world.borrow("borrower", 0, 1)
    world.protect(0, "borrower")
    world.owner_waits(gpus=1)
    assert world.preempt() == ["borrower"]
    assert condition(world.api.pods["borrower"], "DisruptionTarget")["status"] == "True"


def test_a_borrower_also_gives_way_for_its_cpu(world):
    world.borrow("borrower", 0, **needing(CPUS, gpus=1))
    world.owner_waits(**needing(1, gpus=1))
    assert world.preempt() == ["borrower"]


def test_where_a_filter_cannot_be_checked_only_borrowers_are_evicted(world):
    world.borrow("borrower", 0)
    world.occupy("low", 1, priority=-10, **OWNER)
    unchecked = {"resourceClaims": [{"name": "network"}]}
    world.owner_waits("large", gpus=2, **unchecked)
    assert world.preempt() == []
    world.owner_waits("small", gpus=1, **unchecked)
    assert world.preempt() == ["borrower"]


def test_no_pod_evicts_in_order_to_borrow(world):
    world.borrow("low", 0, 1, priority=-10)
    world.refused(gpus=1, offered=[], annotations=BORROWS)
    assert world.propose(n=["low"]) == {}


def test_no_owner_is_evicted_from_its_device_for_a_stranger_not_for_cpu_either():
    world = Campus()
    world.reserve(devices=world.uuids(0))
    world.occupy("owner", 0, priority=-10, **needing(CPUS, gpus=1), **OWNER)
    world.refused(offered=[], **needing(1, gpus=1))
    assert world.propose(n=["owner"]) == {}
    world.refused("colleague", offered=[], **needing(1, gpus=1), **OWNER)
    assert world.propose("colleague", n=["owner"]) == {"scheduler": ["owner"]}


@pytest.mark.parametrize(("start", "gives_way_after"), [(None, HOUR), (600, HOUR), (HOUR, HOUR)])
def test_a_pod_that_was_there_before_gets_full_notice(start, gives_way_after):
    world = Campus(machines=[gpus("n", 1)])
    world.occupy("earlier", 0, priority=HIGH, **WEEK)
    world.reserve(nodes=["n"], start=start)
    world.owner_waits(gpus=1)
    assert world.preempt() == []
    assert f"From {timestamp(world.now + gives_way_after)} it is" in world.last_told("earlier")
    world.start_extender("second")
    assert world.preempt(after=gives_way_after - 5) == []
    assert (world.preempt(after=5), grace_of(world, "earlier")) == (["earlier"], 120)


def test_a_pod_with_notice_runs_on_until_the_start_and_while_no_owner_waits():
    world = Campus(machines=[gpus("n", 1)])
    world.occupy("earlier", 0)
    world.reserve(nodes=["n"], start=600)
    world.preempt()
    world.reserve(nodes=["n"], start=2 * HOUR, notice="3h")
    world.owner_waits(gpus=1)
    assert world.preempt(after=2 * HOUR - 60) == []
    world.end("owner")
    assert (world.preempt(after=HOUR), world.status().phase) == ([], "Active")


def test_a_shorter_notice_does_not_shorten_one_that_was_given(world):
    world.occupy("earlier", 0, 1)
    world.preempt()
    world.reserve(nodes=["n"], notice="1m")
    world.owner_waits(gpus=1)
    assert (world.preempt(after=600), world.preempt(after=HOUR)) == ([], ["earlier"])


def test_a_budget_protects_a_pod_with_notice_for_one_more_notice_period(world):
    world.occupy("earlier", 0, 1)
    world.protect(0, "earlier")
    world.owner_waits(gpus=1)
    assert [world.preempt(after) for after in (1, HOUR, HOUR - 5, 5)] == [[], [], [], ["earlier"]]


def test_nobody_gets_notice_or_is_evicted_with_preemption_off():
    world = Campus(machines=[gpus("n", 1)], preemption=False)
    world.occupy("earlier", 0)
    world.reserve(nodes=["n"])
    world.owner_waits(gpus=1)
    assert (world.preempt(), world.preempt(2 * HOUR), world.api.told("earlier")) == ([], [], [])


def test_gpupin_reserve_still_evicts_nobody():
    world = Campus(None, [gpus("n", 1)])
    world.pin("earlier", 0)
    world.add(
        world.machines["n"], annotations={keys.RESERVED: f'{{"{world.uuid(0)}": ["vision"]}}'}
    )
    world.owner_waits(pin=world.uuid(0))
    assert (world.preempt(), world.preempt(2 * HOUR), world.api.told("earlier")) == ([], [], [])


def test_nobody_is_evicted_for_a_reservation_whose_deletion_the_watch_has_yet_to_show(world):
    world.borrow("borrower", 0, 1)
    world.owner_waits(gpus=1)
    del world.api.objects[f"{RESERVATIONS}/lab"]
    assert world.preempt() == []
    world.ledger.directory.put_reservation("lab", None)
    assert (world.preempt(after=5), world.api.stored(PLANS)["plans"]) == ([], {})


def test_an_owner_that_has_waited_long_evicts_as_soon_as_that_helps(world):
    world.occupy("colleague", 0, **OWNER)
    world.borrow("borrower", 1)
    world.owner_waits(gpus=2)
    assert [world.preempt(after=200) for _ in range(2)] == [[], []]
    world.finish("colleague")
    assert world.preempt() == ["borrower"]


def test_after_a_failed_plan_an_owner_still_gets_lent_gpus_back_and_evicts_nobody_else(world):
    world.borrow("first", 0)
    world.occupy("low", 1, priority=-10, **OWNER)
    world.owner_waits(gpus=1)
    assert world.preempt() == ["first"]
    world.finish("first")
    world.occupy("bypassing", 0, schedulerName="other")
    assert world.keep_trying(120, "owner", []) == []
    world.finish("bypassing")
    world.borrow("second", 0)
    assert world.preempt(after=2) == ["second"]
