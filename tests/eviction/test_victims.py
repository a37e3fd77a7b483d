"""Who is evicted, and when nobody is."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpupin.model.cluster.quota import Quota
from gpupin.model.formats import keys
from gpupin.model.waiting.victims import choose_victims
from gpupin.settings import EvictionSettings
from sandbox.hardware import A100, H100, Machine
from scheduler_ext.evict.search import MAX_NODES_CHECKED
from tests.builders import GPU, SHARED, gpus, in_pairs
from tests.eviction.contest import CPUS, HIGH, PROMISED, Contest, needing, owned_by
from tests.simulation import seeds


@pytest.fixture(params=keys.RELAY_MODES)
def world(request):
    return Contest(request.param)


def test_a_pin_evicts_the_holder_of_its_device_and_not_the_lowest_pod(world):
    world.occupy("holder", 0, priority=5)
    world.occupy("lowest", 1, priority=-10)
    world.refused(pin=world.uuid(0))
    assert world.preempt() == ["holder"]


def test_a_request_evicts_a_low_pin_on_a_node_that_the_scheduler_never_offers(world):
    world.pin("pin", 0, priority=-10)
    world.refused(gpus=4, offered=[])
    assert world.preempt() == ["pin"]


def test_nobody_is_evicted_where_the_schedulers_other_filters_would_stop_the_pod(world):
    world.pin("pin", 0)
    world.run("cpu-only", "n", priority=HIGH, **needing(CPUS))
    world.refused(offered=[], **needing(1, gpus=4))
    assert world.preempt() == []
    assert world.last_told().endswith("on node n, but that node has too little cpu left.")


def test_outside_use_of_one_gpu_does_not_protect_the_pods_on_the_others(world):
    world.read("n", busy=[3])
    world.occupy("low", 0)
    world.occupy("large", 1, 2)
    world.refused(gpus=1)
    assert world.preempt() == ["low"]


@pytest.mark.parametrize(
    "fields",
    [{"priority": 0}, {"preemptionPolicy": "Never"}],
    ids=["equal priority", "never"],
)
def test_a_pod_that_may_not_preempt_waits(world, fields):
    world.occupy("low", 0)
    world.occupy("lower", 1, priority=-1)
    world.refused(pin=world.uuid(0), **fields)
    assert world.preempt() == []


def test_the_setting_turns_it_off():
    world = Contest(preemption=False)
    world.occupy("low", 0)
    world.refused(pin=world.uuid(0))
    assert world.preempt() == []


@pytest.mark.parametrize("other", ["outside use", "a higher pod", "a budget"])
def test_nobody_is_evicted_if_another_of_its_devices_would_stay_taken(world, other):
    world.occupy("low", 0)
    if other == "outside use":
        world.outside_use(1)
    else:
        world.occupy("other", 1, priority=HIGH if other == "a higher pod" else 0)
        world.protect(0, "other")
    world.refused(pin=world.uuid(0, 1))
    assert world.preempt() == []
    assert world.reasons_told() == ["PreemptionBlocked" if other == "a budget" else "NotPreempting"]


def test_all_who_share_a_pinned_device_are_evicted_for_a_request(world):
    world.occupy("top", 1, 2, 3, priority=HIGH)
    world.pin("one", 0, annotations=SHARED)
    world.pin("two", 0, annotations=SHARED)
    world.refused(gpus=1)
    assert world.preempt() == ["one", "two"]


def test_a_selector_evicts_the_holder_of_a_device_that_matches():
    world = Contest(machines=[Machine("n").add(A100, 2).add(H100, 1)])
    world.occupy("on-a100", 0, priority=-10)
    world.occupy("on-h100", 2)
    world.refused(gpus=1, annotations={"gpupin.io/model": "H100"})
    assert world.preempt() == ["on-h100"]


def test_the_idle_half_of_a_linked_pair_is_kept_while_the_other_half_is_cleared():
    world = Contest(machines=[in_pairs(gpus("n"))])
    world.occupy("low", 0)
    world.occupy("middle", 2, priority=5)
    world.refused(gpus=2, annotations={"gpupin.io/nvlink": "required"})
    assert world.preempt() == ["low"]
    assert world.allocate("n", gpus=1).requested_devices() == (world.uuid(3),)
    assert (world.refusal("n", gpus=2), world.refusal("n", pin=world.uuid(1))) == (PROMISED,) * 2


@settings(max_examples=len(seeds(30)), deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 3), st.integers(-1, 2)), min_size=1, max_size=5),
    st.integers(1, 8),
)
def test_the_victims_are_the_lowest_and_then_the_fewest_that_any_search_could_find(pods, wanted):
    world = Contest(machines=[gpus("n", max(wanted, sum(size for size, _ in pods)))])
    positions = itertools.count()
    for number, (size, priority) in enumerate(pods):
        world.occupy(f"pod-{number}", *itertools.islice(positions, size), priority=priority)
    short = wanted - world.free("n")
    lower = [(size, priority) for size, priority in pods if priority < 2]
    subsets = (s for n in range(len(lower) + 1) for s in itertools.combinations(lower, n))
    enough = [[p for _, p in each] for each in subsets if sum(size for size, _ in each) >= short]

    victims = choose_victims(world.ledger, world.pod(gpus=wanted, priority=2), "n", world.now)
    if not enough:
        assert victims is None
    else:
        best = min((max(priorities, default=-9), len(priorities)) for priorities in enough)
        assert (max((v.priority for v in victims), default=-9), len(victims)) == best


def test_the_node_with_the_lowest_victims_is_chosen():
    world = Contest(machines=[gpus(name, 2) for name in "abc"])
    for node, priority in zip("abc", (5, -5, 0), strict=True):
        world.pin(f"on-{node}", 0, node=node, priority=priority)
    world.refused(gpus=2)
    assert world.preempt() == ["on-b"]


def test_nodes_whose_lowest_pod_is_not_enough_do_not_hide_a_cheaper_one():
    names = [f"n{number:02}" for number in range(2 * MAX_NODES_CHECKED)]
    world = Contest(machines=[gpus(name, 2) for name in (*names, "last")])
    for name in names:
        world.pin(f"lowest-{name}", 0, node=name, priority=-10)
        world.pin(f"middle-{name}", 1, node=name, priority=500)
    world.pin("low", 0, node="last")
    world.refused(gpus=2)
    assert world.preempt() == ["low"]


@pytest.mark.parametrize(
    ("budgets", "victims"),
    [
        ([], ["b", "c"]),
        ([(0, "c")], ["a", "b"]),
        ([(1, "b", "c")], ["a", "c"]),
        ([(1, "b", "c"), (0, "a")], ["c", "d"]),
        ([(1, "b", "c"), (1, "c")], ["a", "b"]),  # the API server evicts no pod that has two
        ([(1, "a", "b", "c", "d")], []),
    ],
)
def test_disruption_budgets_hold_for_the_victims_together(world, budgets, victims):
    for at, (name, priority) in enumerate({"a": 0, "b": 0, "c": 0, "d": 5}.items()):
        world.pin(name, at, priority=priority)
    for allowed, *names in budgets:
        world.protect(allowed, *names)
    world.refused(gpus=2)
    assert world.preempt() == victims


def test_protected_pods_on_many_nodes_do_not_hide_the_one_that_may_go():
    names = [f"n{number:02}" for number in range(MAX_NODES_CHECKED + 1)]
    world = Contest(machines=[gpus(name, 1) for name in names])
    for name in names:
        world.pin(name, 0, node=name)
    world.protect(0, *names[:-1])
    world.refused(gpus=1)
    assert [world.preempt(), world.preempt(after=2)] == [[], names[-1:]]


@pytest.mark.parametrize(("hard", "victims"), [(0, 0), (1, 1), (2, 2)])
def test_nobody_is_evicted_for_more_than_the_quota_has_room_for(world, hard, victims):
    world.ledger.quotas.put("quota", Quota("small", "gpus", {GPU: hard}))
    for at in range(2):
        world.occupy(f"low-{at}", at)
        world.refused(f"high-{at}", pin=world.uuid(at), namespace="small")
    assert len(world.preempt()) == victims


def test_without_a_relay_a_request_evicts_the_pins_that_close_the_node():
    world = Contest(mode=None)
    world.pin("one", 0, priority=-10)
    world.pin("two", 1)
    world.refused(gpus=1)
    assert world.preempt() == ["one", "two"]
    assert world.refusal("n", pin=world.uuid(2)) == PROMISED


@pytest.mark.parametrize(
    "demand", [{"pin": gpus("n").uuids[0]}, {"gpus": 3}], ids=["pin", "request"]
)
def test_without_a_relay_an_ordinary_pod_is_evicted_only_once_its_device_is_known(demand):
    world = Contest(mode=None)
    world.read("n", busy=[3])
    world.occupy("low", 0)
    world.read("n", busy=[0, 3], after=60)
    world.refused(**demand)
    assert world.preempt() == []
    world.read("n", busy=[0, 3], named={0: "low"})
    world.retry()
    assert world.preempt() == ["low"]


def test_a_pod_whose_binding_is_under_way_is_no_victim(world):
    world.book("arriving", "n", pin=world.uuid(0))
    world.refused(pin=world.uuid(0))
    assert world.preempt() == []
    world.confirm("arriving")
    world.retry()
    assert world.preempt() == ["arriving"]


def test_nobody_is_evicted_while_starting_pods_may_or_may_not_have_the_pinned_device(world):
    """The relay's status is a moment late, so it does not say yet which devices they got."""
    for name in "abc":
        world.run(name, "n", gpus=1)
    high = world.refused(pin=world.uuid(3))
    assert world.propose(n=["a"]) == {}
    assert world.preempt(after=2) == []
    for at, name in enumerate("abc"):
        world.occupy(name, at)
    assert world.placement.fits(high, "n", world.now)


@pytest.mark.parametrize("pod_there", ["has ended", "is terminating"])
def test_nobody_is_evicted_while_another_node_has_room_or_soon_will(pod_there):
    world = Contest(machines=[gpus("n", 1), gpus("other", 1)])
    world.occupy("low", 0)
    world.occupy("leaving", 0, node="other", priority=HIGH)
    world.refused(gpus=1, offered=[])
    (world.finish if pod_there == "has ended" else world.terminate)("leaving")
    assert world.propose(n=["low"]) == {}
    assert "a node has room for it, or will" in world.last_told()
    assert (world.wakeups, world.preempt(after=10)) == (1, [])


def test_two_pods_do_not_count_on_the_same_terminating_pod():
    world = Contest(machines=[gpus("n", 1), gpus("other", 1)])
    world.occupy("low", 0)
    world.occupy("leaving", 0, node="other", priority=HIGH)
    world.terminate("leaving")
    for name in ("first", "second"):
        world.wait(1)
        world.refused(name, gpus=1, offered=[])
    assert world.propose("first", n=["low"]) == {}
    assert world.propose("second", n=["low"]) == {"scheduler": ["low"]}


def test_room_on_a_node_that_the_pod_cannot_use_protects_nobody():
    world = Contest(machines=[gpus("n", 1, labels={"zone": "a"}), gpus("other", 1)])
    world.occupy("low", 0)
    world.refused(gpus=1, offered=[], nodeSelector={"zone": "a"})
    assert world.propose(n=["low"]) == {"scheduler": ["low"]}


WEEK = {"terminationGracePeriodSeconds": 7 * 24 * 3600}


def test_a_victim_that_ends_soon_is_preferred_to_a_lower_one_that_does_not():
    world = Contest(machines=[gpus("n", 1), gpus("other", 1)])
    world.occupy("slow", 0, priority=-10, **WEEK)
    world.occupy("quick", 0, node="other")
    world.refused(gpus=1, offered=[])
    assert world.propose(n=["slow"], other=["quick"]) == {"scheduler": ["quick"]}


def test_a_pod_does_not_count_on_one_that_will_be_terminating_for_a_week():
    world = Contest(machines=[gpus("n", 1), gpus("other", 1)])
    world.pin("slow", 0, **WEEK)
    world.pin("quick", 0, node="other")
    world.terminate("slow")
    world.refused(gpus=1, offered=[])
    assert world.preempt() == ["quick"]


def test_a_long_grace_period_does_not_protect_the_only_victim_nor_stop_a_quicker_plan():
    world = Contest(machines=[gpus("n", 1), gpus("other", 1)])
    world.pin("slow", 0, **WEEK)
    world.pin("top", 0, node="other", priority=HIGH)
    world.refused(gpus=1, offered=[])
    assert world.preempt() == ["slow"]
    world.finish("top")
    world.pin("quick", 0, node="other")
    assert world.preempt(after=60) == ["quick"]
    assert world.ledger.preempted_on("high") == ["other"]


def test_of_nodes_that_tie_the_first_by_name_is_chosen():
    world = Contest(machines=[gpus(name, 1) for name in "cab"])
    for name in "cab":
        world.occupy(f"on-{name}", 0, node=name)
    world.refused(gpus=1, offered=[])
    assert world.propose(c=["on-c"], a=["on-a"], b=["on-b"]) == {"scheduler": ["on-a"]}


def plugin(world):
    folder = {"name": "plugins", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}
    owners = {"ownerReferences": [{"kind": "DaemonSet", "name": "plugin"}]}
    return {"metadata": owners, "volumes": [folder]}


def switched_off(world):
    labels = {keys.MODE: keys.MODE_OFF}
    world.api.objects["/api/v1/namespaces/legacy"] = {"metadata": {"labels": labels}}
    return {"namespace": "legacy", "metadata": owned_by("serve")}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (plugin, "being the device plugin"),
        (lambda world: {"namespace": "kube-system"}, "exempt from gpupin"),
        (switched_off, "a controller in a namespace where gpupin is off"),
    ],
    ids=["the device plugin", "an exempt namespace", "a Deployment where gpupin is off"],
)
def test_some_pods_are_never_victims_not_of_the_scheduler_either(fields, cause):
    world = Contest(
        machines=[gpus("n", 1)], eviction=EvictionSettings(exempt_namespace=("kube-system",))
    )
    world.occupy("low", 0, **fields(world))
    world.refused(pin=world.uuid(0))
    assert world.keep_trying(45) == []
    assert cause in world.last_told()
    assert world.propose(n=["low"]) == {}


def test_a_bare_pod_where_gpupin_is_off_is_a_victim_since_nothing_replaces_it(world):
    switched_off(world)
    world.occupy("low", 0, namespace="legacy")
    world.refused(pin=world.uuid(0))
    assert world.preempt() == ["low"]


def test_where_only_the_scheduler_can_judge_a_filter_it_must_vouch_for_the_node():
    world = Contest(machines=[gpus(name, 1) for name in "ab"])
    claim = {"spec": {"volumeName": "disk"}, "status": {"phase": "Bound"}}
    world.api.objects["/api/v1/namespaces/team/persistentvolumeclaims/data"] = claim
    volume = {"spec": {"accessModes": ["ReadWriteOncePod"]}}
    world.api.objects["/api/v1/persistentvolumes/disk"] = volume
    for name in "ab":
        world.pin(f"on-{name}", 0, node=name)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    world.refused(gpus=1, volumes=volumes, offered=[])
    assert world.keep_trying(300, offered=[]) == []
    assert "cannot be checked against the pod's ReadWriteOncePod volume" in world.last_told()
    assert world.keep_trying(5, offered=["b"]) == ["on-b"]
