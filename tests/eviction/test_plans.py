"""A plan from its first eviction to its end: failures, failover, the brake and the record."""

import itertools
import logging

import pytest

from gpupin.errors import ApiError, GpupinError
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.cluster.quota import Quota
from gpupin.model.formats import keys
from gpupin.model.formats.plans import Plans
from gpupin.settings import EvictionSettings
from sandbox.pods import container
from scheduler_ext.evict.attempts import RECENT_SECONDS
from tests.builders import GPU, gpus
from tests.eviction.api import HOLDS, PLANS
from tests.eviction.contest import HIGH, Contest, owned_by
from tests.rendering import render

LOST = ApiError(0, "no answer")


@pytest.fixture
def world():
    world = Contest()
    world.pin("one", 0)
    world.pin("two", 1)
    return world


def single_gpu_nodes(names, **options):
    world = Contest(machines=[gpus(name, 1) for name in names], **options)
    for name in names:
        world.pin(f"on-{name}", 0, node=name)
    return world


def test_the_plan_and_its_hold_are_stored_before_the_first_eviction(world):
    seen = []
    world.fail_next("POST", "/eviction", lambda: seen.extend(map(world.api.stored, (PLANS, HOLDS))))
    world.refused(gpus=4, offered=[])
    assert world.preempt() == ["one", "two"]
    plan = seen[0]["plans"]["high"]
    assert [len(hold["devices"]) for hold in seen[1]["holds"]] == [4]
    assert (plan["node"], sorted(plan["victims"]), plan["reason"]) == (
        "n",
        ["one", "two"],
        "priority",
    )


def test_nobody_is_evicted_and_nothing_held_if_the_plan_cannot_be_stored(world):
    world.fail_next("PATCH", "gpupin-plans", LOST)
    world.refused(gpus=4, offered=[])
    assert (world.preempt(), world.free("n")) == ([], 2)
    assert world.preempt(after=2) == ["one", "two"]


def test_without_the_charts_config_maps_the_plans_are_kept_in_memory(world):
    del world.api.objects[PLANS], world.api.objects[HOLDS]
    world.refused(gpus=3, offered=[])
    assert (world.preempt(), world.keep_trying(30, offered=[])) == (["two"], [])


def test_the_hold_lasts_until_the_terminating_pods_that_the_plan_counts_on_have_gone():
    world = Contest(machines=[gpus("n", 2)])
    world.pin("low", 0)
    world.pin("leaving", 1, terminationGracePeriodSeconds=240)
    world.terminate("leaving")
    world.refused(gpus=2, offered=[])
    assert world.preempt() == ["low"]
    world.finish("low")
    assert (world.keep_trying(230, offered=[]), world.free("n")) == ([], 0)


@pytest.mark.parametrize(("limits", "free"), [({}, 1), ({keys.MANAGED_RESOURCE: "1"}, 0)])
def test_the_hold_lasts_until_a_scheduler_that_misses_the_gpus_return_tries_again(limits, free):
    world = single_gpu_nodes("n")
    world.refused(offered=[], containers=[container(resources={"limits": limits | {GPU: "1"}})])
    assert world.preempt() == ["on-n"]
    world.finish("on-n")
    assert (world.keep_trying(330, offered=[]), world.free("n")) == ([], free)


def test_nobody_is_evicted_by_plans_that_a_later_release_has_stored(world):
    world.api.objects[PLANS]["data"] = {"plans": '{"version": 2}'}
    world.refused(gpus=4, offered=[])
    with pytest.raises(GpupinError, match="After a rollback, remove its key plans"):
        world.preempt()
    assert world.propose(n=["one", "two"]) == {}


def test_a_standby_evicts_nobody_and_turns_its_scheduler_down(world):
    world.leader = "other"
    world.refused(gpus=4, offered=[])
    assert (world.preempt(after=60), world.propose(n=["one", "two"])) == ([], {})


def test_nobody_is_evicted_while_the_scheduler_is_late_in_renewing_its_lease(world):
    world.refused(gpus=4, offered=[])
    world.leader = None
    assert world.preempt(after=8) == []
    assert world.leadership.is_leader()


def test_on_an_old_offer_it_has_the_scheduler_try_the_pod_again_first(world):
    world.refused(pin=world.uuid(0))
    assert (world.preempt(after=RECENT_SECONDS), world.wakeups) == ([], 1)
    world.retry()
    assert world.preempt() == ["one"]


@pytest.mark.parametrize("error", [LOST, ApiError(429, "the budget has just been used up")])
def test_after_a_failed_eviction_the_same_plan_goes_on(world, error):
    world.fail_next("POST", "two/eviction", error)
    world.refused(gpus=4, offered=[])
    evicted = world.preempt()
    assert ("two" in evicted, world.free("n")) == (False, 0)
    assert sorted(evicted + world.preempt(after=2)) == ["one", "two"]
    assert world.metric("gpupin_evictions_total") == 2


def test_a_plan_that_has_cost_nothing_is_dropped_once_it_cannot_be_carried_out(world):
    world.fail_next("POST", "/eviction", lambda: world.protect(0, "one", "two"))
    world.refused(gpus=4, offered=[])
    assert [world.preempt(), world.preempt(after=2)] == [[], []]
    assert (world.api.stored(PLANS)["plans"], world.free("n")) == ({}, 2)


def test_a_new_leader_finishes_the_plan_although_another_node_is_cheaper_by_now():
    world = Contest(machines=[gpus("n", 2), gpus("other", 2)])
    world.pin("one", 0)
    world.pin("two", 1)
    world.pin("top", 0, node="other", priority=HIGH)
    world.refused(gpus=2, offered=[])
    world.fail_next("POST", "/eviction", lambda: None)
    world.api.before_eviction = lambda name: world.fail_next("POST", "/eviction", LOST)
    world.preempt()
    (left,) = (name for name in ("one", "two") if not world.ledger.pod(name).ends_at)
    world._failures.clear()
    world.api.before_eviction = world.evicted.append
    world.finish("top")
    world.pin("lowest", 0, node="other", priority=-10)

    world.ledger.replace_plans(Plans())
    world.ledger.replace_holds([])
    world.start_extender("second")
    assert (world.preempt(after=15), world.free("n")) == ([left], 0)


def test_a_pod_that_does_not_start_evicts_again_only_on_the_schedulers_word_and_ever_later():
    world = single_gpu_nodes("abcd")
    world.refused(gpus=1, offered=[])
    assert world.preempt() == ["on-a"]
    world.finish("on-a")
    assert world.keep_trying(600, offered=[]) == []
    assert (
        "pods were evicted for it, and it did not start"
        in dict(world.api.told("high"))["PreemptionFailed"]
    )

    evicted_at = []
    for node in "bcd":
        while not world.keep_trying(1, offered=[node]):
            pass
        evicted_at.append(world.now)
        world.finish(f"on-{node}")
        world.keep_trying(60, offered=[])
    first, second = (b - a for a, b in itertools.pairwise(evicted_at))
    assert (first // 20 * 20, second // 20 * 20) == (60 + 60, 60 + 120)  # to start, and the pause


def test_a_workload_that_takes_the_gpu_back_is_named():
    world = Contest(machines=[gpus("n", 1)])
    bypassing = {"schedulerName": "other-scheduler", "metadata": owned_by("serve")}
    world.occupy("serve-1", 0, **bypassing)
    world.refused(pin=world.uuid(0))
    assert world.preempt() == ["serve-1"]
    world.finish("serve-1")
    world.occupy("serve-2", 0, **bypassing)
    assert world.keep_trying(25) == []
    assert "a pod of Deployment team/serve, which bypasses gpupin, took" in world.last_told()


def test_the_plan_keeps_its_quota_from_other_pods_of_the_namespace(world):
    world.ledger.quotas.put("quota", Quota("small", "gpus", {GPU: 1}))
    high = world.refused(pin=world.uuid(0), namespace="small")
    assert world.preempt() == ["one"]
    for priority in (0, 2 * HIGH):
        other = world.pod("other", gpus=1, namespace="small", priority=priority)
        assert "1 more are kept for its pods that wait" in quota_refusal(world.ledger, other).cause
    assert quota_refusal(world.ledger, high) is None


def test_the_brake_holds_new_plans_back_for_a_minute_also_after_a_failover():
    world = single_gpu_nodes("abc", eviction=EvictionSettings(max_evictions_per_minute=2))
    for name in ("first", "second", "third"):
        world.wait(1)
        world.refused(name, gpus=1, offered=[])
    assert world.preempt() == ["on-a", "on-b"]
    assert "maxEvictionsPerMinute" in world.last_told("third")
    assert world.metric("gpupin_braked_pods") == 1
    world.start_extender("second")
    assert world.preempt(after=50) == []
    assert world.preempt(after=30) == ["on-c"]
    assert world.metric("gpupin_braked_pods") == 0


def test_a_plan_that_is_larger_than_the_brake_allows_is_carried_out_whole():
    world = Contest(eviction=EvictionSettings(max_evictions_per_minute=1))
    world.pin("one", 0)
    world.pin("two", 1)
    world.refused(gpus=4, offered=[])
    assert world.preempt() == ["one", "two"]


@pytest.mark.parametrize("who", ["scheduler", "extender"])
def test_each_plan_leaves_an_event_a_log_line_and_a_count(who, caplog):
    caplog.set_level(logging.INFO)
    world, names = Contest(machines=[gpus("n", 7)]), [f"low-{at}" for at in range(7)]
    for at, name in enumerate(names):
        (world.occupy if who == "scheduler" else world.pin)(name, at)
    world.refused(gpus=7, offered=[])
    assert world.propose(n=names if who == "scheduler" else names[:1]) == {who: names}
    assert world.last_told().startswith("Evicted 7 pod(s) of lower priority from node n.")
    assert world.metric("gpupin_evictions_total") == 7
    logged = (each for each in caplog.records if "for team/high (priority)" in each.message)
    assert sorted((each.pod, each.node) for each in logged) == [(f"team/{n}", "n") for n in names]
    # The scheduler records an Event on its own victims.
    assert world.reasons_told("low-0") == ([] if who == "scheduler" else ["Preempted"])


@pytest.mark.parametrize(
    ("routing", "account"), [("dedicated", "scheduler"), ("default-scheduler", "extender")]
)
def test_with_preemption_off_the_chart_grants_no_eviction(routing, account):
    def may_evict(value):
        objects = render(f"--set=routing={routing},preemption={value},extender.tlsSecretName=tls")
        rules = objects["ClusterRole", f"gpupin-{account}"]["rules"]
        return any("pods/eviction" in rule["resources"] for rule in rules)

    assert (may_evict("true"), may_evict("false")) == (True, False)
