"""The `preempt` call: the scheduler's victims are one candidate plan among the extender's own."""

import pytest

from gpupin.errors import ApiError
from gpupin.model.cluster.quota import Quota
from gpupin.model.formats import keys
from tests.builders import GPU, gpus
from tests.eviction.contest import CPUS, HIGH, Contest, needing


def full_node(*others, **settings):
    world = Contest(machines=[gpus("n", 2), *others], **settings)
    world.occupy("holder", 0, priority=5)
    world.occupy("lowest", 1)
    return world


@pytest.fixture
def world():
    return full_node()


def wait_for_the_first_gpu(world, cpus=1):
    annotations = {"gpupin.io/one-of": world.uuid(0)}
    world.refused(offered=[], annotations=annotations, **needing(cpus, gpus=1))


@pytest.mark.parametrize(
    ("proposed", "evicted"),
    [
        (["holder"], {"scheduler": ["holder"]}),
        (["lowest"], {"extender": ["holder"]}),
        (["holder", "lowest"], {"extender": ["holder"]}),
    ],
    ids=["right", "wrong", "too many"],
)
def test_whoever_evicts_the_victim_is_the_holder_of_the_right_device(world, proposed, evicted):
    wait_for_the_first_gpu(world)
    assert world.propose(n=proposed) == evicted
    assert world.propose(n=["lowest"]) == {}
    assert world.keep_trying(60, offered=[]) == []


@pytest.mark.parametrize(("gpu_victim", "who"), [("holder", "scheduler"), ("lowest", "extender")])
def test_a_pod_without_gpus_goes_too_if_its_cpu_is_needed(world, gpu_victim, who):
    world.run("cpu-only", "n", **needing(CPUS))
    wait_for_the_first_gpu(world)
    assert world.propose(n=["cpu-only", gpu_victim]) == {who: ["cpu-only", "holder"]}


def test_a_pod_whose_gpus_are_free_still_preempts_for_cpu():
    world = Contest()
    world.run("cpu-only", "n", **needing(CPUS))
    world.refused(offered=[], **needing(1, gpus=1))
    assert world.propose(n=["cpu-only"]) == {"scheduler": ["cpu-only"]}


def test_a_pod_without_gpus_is_spared_if_the_right_holder_frees_its_cpu():
    world = Contest(machines=[gpus("n", 2)])
    world.occupy("holder", 0, priority=5, **needing(CPUS // 2, gpus=1))
    world.occupy("lowest", 1)
    world.run("cpu-only", "n", **needing(CPUS // 2))
    wait_for_the_first_gpu(world)
    assert world.propose(n=["cpu-only", "lowest"]) == {"extender": ["holder"]}


def test_a_victim_that_must_go_for_its_cpu_is_enough_if_it_frees_a_gpu_too():
    world = Contest(machines=[gpus("n", 2)])
    world.occupy("hungry", 0, **needing(CPUS, gpus=1))
    world.occupy("newer", 1)
    world.refused(offered=[], **needing(1, gpus=1))
    assert world.propose(n=["hungry", "newer"]) == {"extender": ["hungry"]}


def test_a_pod_that_takes_the_cpu_meanwhile_is_evicted_but_only_once(world):
    wait_for_the_first_gpu(world)
    assert world.propose(n=["holder"]) == {"scheduler": ["holder"]}
    world.preempt(after=2)
    world.finish("holder")
    for name, evicted in (("late", {"scheduler": ["late"]}), ("later", {})):
        world.run(name, "n", **needing(CPUS))
        assert world.propose(n=[name]) == evicted
        world.preempt(after=2)
        world.end(name)


def test_a_scheduler_that_still_counts_the_last_victim_gets_no_other(world):
    world.run("cpu-only", "n", **needing(1))
    wait_for_the_first_gpu(world)
    assert world.propose(n=["holder"]) == {"scheduler": ["holder"]}
    world.preempt(after=2)
    world.finish("holder")
    assert world.propose(n=["cpu-only"]) == {}


def test_a_gpu_pod_that_is_in_the_way_for_an_unseen_filter_goes_in_the_end():
    """gpupin takes it for a victim of counting, until the pod has had a GPU and not started."""
    world = Contest(machines=[gpus("n", 2)])
    world.occupy("repelling", 0)
    world.refused(gpus=1, offered=[])
    assert world.propose(n=["repelling"]) == {}
    assert world.keep_trying(60, offered=[]) == []
    assert world.propose(n=["repelling"]) == {"scheduler": ["repelling"]}


def test_a_holder_that_is_ending_already_is_enough(world):
    world.terminate("holder")
    wait_for_the_first_gpu(world)
    assert world.propose(n=["lowest"]) == {}


def test_a_protected_holder_is_evicted_once_its_budget_allows(world):
    """No event would make the scheduler try again, and it does not offer a node that is full."""
    world.protect(0, "holder")
    wait_for_the_first_gpu(world)
    assert world.propose(n=["lowest"]) == {}
    assert "protected by a PodDisruptionBudget" in world.last_told()
    world.api.budgets.clear()
    assert world.preempt(after=10) == ["holder"]


def test_nobody_is_evicted_while_the_budgets_cannot_be_read(world):
    world.fail_next("LIST", "poddisruptionbudgets", ApiError(0, "no answer"))
    wait_for_the_first_gpu(world)
    assert world.propose(n=["lowest"]) == {}


def test_the_scheduler_may_break_a_budget_only_where_there_is_no_other_way(world):
    world.protect(0, "lowest")
    world.refused(gpus=1, offered=[])
    assert world.propose(n=["lowest"], violations=["n"]) == {"extender": ["holder"]}
    world.finish("holder")
    world.occupy("high", 0, priority=HIGH)
    world.refused("second", gpus=1, offered=[])
    assert world.propose("second", n=["lowest"], violations=["n"]) == {"scheduler": ["lowest"]}


def test_the_scheduler_may_not_break_a_budget_with_a_victim_too_many(world):
    world.protect(0, "lowest", "holder")
    world.refused(gpus=1, offered=[])
    assert world.propose(n=["lowest", "holder"], violations=["n"]) == {}


def test_a_budget_holds_although_its_controller_is_late():
    world = Contest(machines=[gpus(name, 2) for name in "abcd"])
    for node in "abcd":
        world.occupy(f"holder-{node}", 0, node=node, priority=5)
        world.occupy(f"lowest-{node}", 1, node=node)
    world.protect(1, *(f"holder-{node}" for node in "abcd"))
    evicted = []
    for node in "abcd":
        selector = {"gpupin.io/one-of": world.uuid(0, node=node)}
        world.refused(node, gpus=1, annotations=selector, offered=[])
        # The scheduler deletes the first, which does not count down the budget's status.
        proposed = "holder-a" if node == "a" else f"lowest-{node}"
        evicted.append(world.propose(node, **{node: [proposed]}))
    assert evicted == [{"scheduler": ["holder-a"]}, {}, {}, {}]


def test_with_preemption_off_wrong_victims_are_only_spared():
    world = full_node(preemption=False)
    wait_for_the_first_gpu(world)
    assert world.propose(n=["lowest"]) == {}
    assert "preemption: false" in world.last_told()
    assert world.propose(n=["holder"]) == {"scheduler": ["holder"]}


def test_the_scheduler_evicts_nobody_for_a_pod_that_is_over_its_quota(world):
    world.ledger.quotas.put("quota", Quota("team", "gpus", {GPU: 2}))
    world.refused(pin=world.uuid(0))
    assert world.propose(n=["holder"]) == {}
    assert "no room in ResourceQuota gpus" in world.last_told()


@pytest.mark.parametrize(
    ("priority", "evicted"), [(-10, {"extender": ["pin"]}), (10, {"scheduler": ["request"]})]
)
@pytest.mark.parametrize("mode", keys.RELAY_MODES)
def test_only_one_of_the_two_evicts_and_it_is_the_one_with_the_lower_victim(
    mode, priority, evicted
):
    world = Contest(mode, [gpus("n", 2)])
    world.occupy("request", 0)
    world.pin("pin", 1, priority=priority)
    world.refused(gpus=1, offered=[])
    assert world.propose(n=["request"]) == evicted
    # Whenever any pod ends, the scheduler tries again.
    for _ in range(5):
        assert (world.preempt(after=5), world.propose(n=["request"])) == ([], {})


def test_a_pod_that_the_watch_has_not_shown_yet_is_waited_for():
    world = Contest(machines=[gpus("n", 2)])
    world.occupy("request", 0)
    world.pin("pin", 1, priority=-10)
    high = world.pod("high", gpus=1, priority=HIGH)
    world.sleep = lambda seconds: world.ledger.put_pod(high)
    assert world.propose(n=["request"]) == {"extender": ["pin"]}


def test_without_a_relay_the_scheduler_preempts_where_any_device_would_do():
    world = Contest(None, [gpus("n", 2)])
    world.occupy("one", 0)
    world.occupy("two", 1)
    world.refused("pin", pin=world.uuid(0))
    assert world.propose("pin", n=["one"]) == {}
    world.end("pin")
    world.refused(gpus=1, offered=[])
    assert world.propose(n=["two"]) == {"scheduler": ["two"]}


def test_victims_that_the_scheduler_fails_to_delete_are_evicted_by_the_extender(world):
    world.refused(gpus=1, offered=[])
    world.terminate = lambda name: None
    assert world.propose(n=["lowest"]) == {"scheduler": ["lowest"]}
    assert [world.preempt(after=2), world.preempt(after=5)] == [[], ["lowest"]]
    assert world.metric("gpupin_evictions_total") == 1
