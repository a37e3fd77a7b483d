import pytest

from gpupin.model.formats import keys
from gpupin.settings import Mixing, PlacementSettings, Strategy
from sandbox.hardware import L4, Machine
from tests.builders import World, gpus, with_relay

PREFERS = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}
SPREADS = [{"whenUnsatisfiable": "ScheduleAnyway"}]


def measured(*names, **options):
    world = World(*map(gpus, names), **options)
    for name in names:
        world.read(name)
    return world


def scores(world, **fields):
    return world.placement.prioritize(world.pod(gpus=1, **fields), list(world.machines), world.now)


def shortlist(world, **fields):
    return world.placement.filter(
        world.pod(gpus=1, **fields), list(world.machines), world.now
    ).passed


@pytest.mark.parametrize(
    ("strategy", "annotation", "best"),
    [
        (Strategy.BINPACK, None, "used"),
        (Strategy.SPREAD, None, "empty"),
        (Strategy.BINPACK, "spread", "empty"),
    ],
)
def test_the_strategy_picks_the_best_node(strategy, annotation, best):
    world = measured("empty", "used", placement=PlacementSettings(strategy))
    world.run("job", "used", gpus=2)
    found = scores(world, annotations=annotation and {keys.STRATEGY: annotation})
    assert found == dict.fromkeys(found, 5) | {best: 10}


def test_clean_beats_foreign_beats_unmeasured_beats_mixed():
    world = measured("mixed", "foreign", "clean", mixing=Mixing.ALLOW)
    world.add(gpus("unmeasured", 1))
    world.read("foreign", busy=[0, 1, 2])
    world.run("pin", "mixed", pin=gpus("mixed").uuids[0])
    assert scores(world) == {"clean": 10, "foreign": 5, "unmeasured": 4, "mixed": 3}


def test_use_lowers_the_score_of_time_sliced_devices():
    world = World(gpus("busy", 1, replicas=4), gpus("idle", 1, replicas=4))
    for node, busy in (("busy", [0]), ("idle", [])):
        world.run(node, node, gpus=1)
        world.read(node, busy)
    assert scores(world) == {"idle": 10, "busy": 5}


def test_scores_stay_in_range_and_give_way_to_a_pods_preferences():
    world = World(*(gpus(f"n{size}", size) for size in range(1, 17)))
    plain, yielding = (list(scores(world, **f).values()) for f in ({}, {"affinity": PREFERS}))
    assert (plain[0], plain[-1], yielding[0], yielding[-1]) == (10, 0, 5, 0)
    assert plain == sorted(plain, reverse=True)


def test_a_shortlist_has_only_the_best_nodes():
    world = measured("a", "b", "c", placement=PlacementSettings(shortlist=2))
    assert shortlist(world) == ["a", "b"]
    world.run("job", "c", gpus=1)
    assert shortlist(world) == ["c"]


@pytest.mark.parametrize("fields", [{"affinity": PREFERS}, {"topologySpreadConstraints": SPREADS}])
def test_a_pod_with_preferences_is_offered_every_node_that_fits(fields):
    world = measured("a", "b", "c", placement=PlacementSettings(shortlist=1))
    assert shortlist(world, **fields) == ["a", "b", "c"]


def test_a_shortlist_reaches_past_nodes_with_a_soft_taint():
    world = World(gpus("plain"), gpus("larger", 8), placement=PlacementSettings(shortlist=2))
    world.add(gpus("tainted", 1), taints=[{"key": "spot", "effect": "PreferNoSchedule"}])
    assert shortlist(world) == ["tainted", "plain"]


def test_with_a_relay_small_jobs_fill_the_nodes_that_have_outside_use():
    world = World(placement=PlacementSettings(shortlist=8))
    hidden = {0: {"reason": "outside-use", "hidden": True}}
    for name, mode, devices in (("clean", "fence", {}), ("fence", "fence", hidden)):
        world.add(gpus(name), **with_relay(gpus(name), mode, devices))
    world.add(gpus("exact"), **with_relay(gpus("exact"), "exact"))
    world.add(gpus("no-relay"))
    for name in world.machines:
        world.read(name, busy=[] if name == "clean" else [0])
    assert shortlist(world) == ["fence", "exact"]


@pytest.fixture
def nearly_out_of_l4s():
    """Three of 160 L4s are free, one on `l4-0` and two on `l4-1`. `a100` has three free GPUs."""
    l4s = [Machine(f"l4-{n}").add(L4, 8) for n in range(20)]
    world = World(gpus("a100", 3), *l4s, placement=PlacementSettings(shortlist=8))
    for n, taken in enumerate([7, 6] + [8] * 18):
        world.run(f"job-{n}", f"l4-{n}", gpus=taken)
    return world


def test_a_scarce_model_is_left_to_the_pods_that_need_it(nearly_out_of_l4s):
    world = nearly_out_of_l4s
    assert shortlist(world) == ["a100"]
    assert shortlist(world, annotations={"gpupin.io/model": "L4"}) == ["l4-0"]
    world.run("filler", "a100", gpus=3)
    assert shortlist(world) == ["l4-0"]


def test_a_change_on_one_node_changes_the_rank_of_the_models_other_nodes(nearly_out_of_l4s):
    world = nearly_out_of_l4s
    assert shortlist(world) == ["a100"]
    world.end("job-9")
    assert shortlist(world) == ["l4-0"]
    world.add(world.machines["l4-9"], unschedulable=True)
    assert shortlist(world) == ["a100"]


def test_spread_takes_no_account_of_scarcity(nearly_out_of_l4s):
    world = nearly_out_of_l4s
    world.run("filler", "a100", gpus=2)
    assert shortlist(world, annotations={keys.STRATEGY: "spread"}) == ["l4-1"]
