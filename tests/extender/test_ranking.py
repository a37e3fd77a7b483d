import pytest

from gpupin.model import keys
from gpupin.settings import Mixing, PlacementSettings, Strategy
from tests.builders import World, gpus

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
