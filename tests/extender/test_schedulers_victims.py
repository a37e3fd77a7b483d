"""The `preempt` call: the scheduler's victims are swapped for the holders of the right devices."""

import pytest

from gpupin.errors import ApiError
from gpupin.model.quota import Quota
from gpupin.model.victims import Budget
from tests.builders import GPU, gpus
from tests.extender.contest import HIGH, Contest


def full_node(**settings):
    world = Contest(machines=[gpus("n", 2), gpus("other", 2)], **settings)
    world.occupy("holder", 0, priority=5)
    world.occupy("lowest", 1)
    return world


@pytest.fixture
def world():
    return full_node()


def corrected(world, proposed, **fields):
    pod = world.pend("high", priority=HIGH, **(fields or {"pin": world.uuid(0)}))
    return world.correction.correct(pod, proposed, world.now)


@pytest.mark.parametrize(
    ("proposed", "victims"),
    [
        (["holder"], ["holder"]),
        (["lowest"], ["holder"]),
        (["cpu-only", "lowest"], ["holder", "cpu-only"]),
        (["holder", "lowest"], ["holder", "lowest"]),
    ],
    ids=["right", "wrong", "one without GPUs stays", "more than the GPUs call for"],
)
def test_the_victims_of_a_pin_hold_its_device(world, proposed, victims):
    assert corrected(world, {"n": proposed}) == {"n": victims}


def test_the_victims_of_a_selector_hold_a_device_that_matches(world):
    selector = {"gpupin.io/exclude": world.uuid(1)}
    assert corrected(world, {"n": ["lowest"]}, gpus=1, annotations=selector) == {"n": ["holder"]}


def test_a_holder_that_is_ending_already_is_the_only_victim(world):
    world.terminate("holder")
    assert corrected(world, {"n": ["lowest"]}) == {"n": ["holder"]}


def test_a_protected_holder_is_not_swapped_in(world):
    world.checks.known_budgets = [Budget(frozenset(["holder"]), 0)]
    assert corrected(world, {"n": ["lowest"]}) == {}


def test_nor_is_one_whose_budget_cannot_be_read(world):
    def fail(victims):
        raise ApiError(0, "no answer")

    world.checks.budgets = fail
    assert corrected(world, {"n": ["lowest"]}) == {}


def test_with_preemption_off_wrong_victims_are_only_spared():
    world = full_node(preemption=False)
    assert corrected(world, {"n": ["lowest"]}) == {}
    assert corrected(world, {"n": ["holder"]}) == {"n": ["holder"]}


def test_the_scheduler_evicts_nobody_for_a_pod_that_is_over_its_quota(world):
    world.ledger.quotas.put("quota", Quota("team", "gpus", {GPU: 2}))
    assert corrected(world, {"n": ["holder"]}) == {}


@pytest.mark.parametrize(("priority", "by_extender"), [(-10, ["pin"]), (0, []), (10, [])])
def test_only_one_of_the_two_evicts_and_it_is_the_one_with_the_lower_victims(
    world, priority, by_extender
):
    world.occupy("top", 0, node="other", priority=HIGH)
    world.pin("pin", 1, node="other", priority=priority)
    pod = world.refused(gpus=1, offered=[])
    by_scheduler = {} if by_extender else {"n": ["lowest"]}
    assert world.correction.correct(pod, {"n": ["lowest"]}, world.now) == by_scheduler
    assert world.preempt() == by_extender
    assert world.correction.correct(pod, {"n": ["lowest"]}, world.now) == by_scheduler


@pytest.mark.parametrize(("unfit", "victims"), [([], ["holder"]), (["n"], [])])
def test_after_turning_the_scheduler_down_the_extender_evicts_once_it_can(world, unfit, victims):
    """No event would make the scheduler try again, and it does not offer a node that is full."""
    world.checks.known_budgets = [Budget(frozenset(["holder"]), 0)]
    pod = world.refused(gpus=1, annotations={"gpupin.io/one-of": world.uuid(0)}, offered=[])
    assert world.correction.correct(pod, {"n": ["lowest"]}, world.now) == {}
    assert world.preempt() == []
    world.checks.known_budgets, world.checks.unfit = [], set(unfit)
    assert world.preempt() == victims


@pytest.mark.parametrize(("unfit", "again"), [([], {}), (["n"], {"n": ["lowest"]})])
def test_a_spared_pod_goes_next_only_if_it_is_in_the_way_for_more_than_gpus(world, unfit, again):
    pod = world.refused(gpus=1, annotations={"gpupin.io/one-of": world.uuid(0)}, offered=[])
    assert world.correction.correct(pod, {"n": ["lowest"]}, world.now) == {"n": ["holder"]}
    world.finish("holder")
    world.checks.unfit = set(unfit)
    assert world.correction.correct(pod, {"n": ["lowest"]}, world.now) == again
