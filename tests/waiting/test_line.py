"""Who gets a node held, which node, and who may use it meanwhile."""

import pytest
from msgspec.structs import replace

from gpupin.explain.waiting import waiting_rows
from gpupin.model.formats import keys
from gpupin.model.formats.period import DAY, HOUR
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.model.state.ledger import Ledger
from gpupin.sources.objects.config_maps import ConfigMap
from gpupin.sources.objects.holds import PublishedHolds
from scheduler_ext.line import LineKeeper
from tests.builders import gpus
from tests.eviction.api import HOLDS
from tests.eviction.contest import CPUS, HIGH, needing, owned_by
from tests.reservations.campus import BORROWS, Campus

AFTER = 1800
HELD = "had GPUs held for a pod that has waited long for several"


class Queue(Campus):
    def __init__(self, nodes="n", mode=keys.EXACT_MODE, **settings):
        settings = {"line_after_seconds": AFTER} | settings
        super().__init__(mode, [gpus(name) for name in nodes], **settings)
        self.keeper = LineKeeper(self._kube, self.ledger, self)

    def large(self, name="large", priority=0, **fields):
        self.wait(1)
        self.refused(name, (), priority, **({} if "containers" in fields else {"gpus": 4}) | fields)

    def held(self, after=AFTER):
        """The pod that each node is held for, after a review."""
        self.wait(after)
        self.keeper.run()
        return {node: turn.pod for node, turn in self.ledger.line().by_node.items()}

    def place_of(self, name="large"):
        return next(
            row.line
            for row in waiting_rows(View(self.ledger, self.now), self.cluster)
            if row.name == name
        )


def lasting(seconds):
    return {"activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 0}


@pytest.fixture(params=keys.RELAY_MODES)
def world(request):
    world = Queue(mode=request.param)
    world.occupy("small", 0, **lasting(10 * HOUR))
    world.large()
    return world


def test_a_large_pod_is_passed_until_it_has_waited_and_then_starts(world):
    assert (world.held(AFTER - 1), world.refusal("n", gpus=1)) == ({}, None)
    assert (world.held(1), world.refusal("n", gpus=1), world.free("n")) == ({"n": "large"}, HELD, 0)
    assert world.refusal("n", pin=world.uuid(1)) == HELD
    assert world.refusal("n", gpus=1, priority=1) is None
    world.finish("small")
    assert world.refusal("n", gpus=1, **lasting(60)) == HELD
    assert world.placement.filter(world.ledger.pod("large"), ["n"], world.now).passed == ["n"]


def test_the_hold_ends_with_its_pod_and_needs_no_review_for_that(world):
    world.held()
    world.end("large")
    assert world.free("n") == 3


def test_it_is_off_by_default_even_with_a_stored_line(world):
    world.held()
    ledger = Campus().ledger
    ledger.replace_line(world.ledger.line().turns)
    assert ledger.line().turns == ()


def test_a_pod_that_ends_before_the_latest_start_may_use_held_gpus(world):
    world.held()
    left = int(world.place_of().starts_by - world.now)
    assert left == 10 * HOUR - AFTER - 1
    assert [world.refusal("n", gpus=3, **lasting(s)) for s in (left, left + 1)] == [None, HELD]
    assert world.refusal("n", gpus=1, activeDeadlineSeconds=left) == HELD  # its grace period counts


def test_one_pod_without_a_deadline_leaves_no_latest_start(world):
    world.occupy("endless", 1)
    world.held()
    assert (world.place_of().starts_by, world.refusal("n", gpus=1, **lasting(1))) == (None, HELD)


def test_a_borrower_goes_once_nobody_else_is_in_the_way(world):
    world.held()
    assert world.allocate("n", gpus=1, annotations=BORROWS).borrowed_from == (keys.THE_LINE,)
    world.borrow("guest", 1, of=keys.THE_LINE)
    assert (world.held(1), world.preempt()) == ({"n": "large"}, [])
    world.finish("small")
    assert world.refusal("n", gpus=1, annotations=BORROWS) == HELD
    assert (world.held(1), world.preempt(after=2)) == ({"n": "large"}, ["guest"])
    assert "had a hold on the GPU that this pod had borrowed" in world.last_told("guest")
    assert world.held(1) == {"n": "large"}
    world.finish("guest")
    assert world.placement.fits(world.ledger.pod("large"), "n", world.now)


@pytest.mark.parametrize(
    ("settings", "fields"), [({"preemption": False}, {}), ({}, {"preemptionPolicy": "Never"})]
)
def test_a_pod_that_could_not_evict_a_borrower_lends_nothing(settings, fields):
    world = Queue(**settings)
    world.occupy("small", 0)
    world.large(**fields)
    assert (world.held(), world.refusal("n", gpus=1, annotations=BORROWS)) == ({"n": "large"}, HELD)


def test_deadlines_choose_the_node_then_the_fewest_pods_and_the_hold_moves():
    world = Queue("abc")
    for node, pods in (("a", 3), ("b", 2)):
        for at in range(pods):
            world.occupy(f"{node}{at}", at, node=node)
    world.occupy("c0", 0, node="c")
    for at in (1, 2, 3):
        world.occupy(f"c{at}", at, node="c", **lasting(5 * HOUR))
    world.large()
    assert world.held() == {"b": "large"}
    since = world.place_of().held_since
    world.finish("a0")
    assert world.held(1) == {"b": "large"}  # as good is not better
    world.finish("a1")
    assert world.held(1) == {"a": "large"}
    world.finish("c0")
    assert (world.held(1), world.place_of().held_since) == ({"c": "large"}, since)


@pytest.mark.parametrize("obstacle", ["deployment", "outside use", "cpu", "selector", "reserved"])
def test_no_node_is_held_where_the_pod_would_never_start(obstacle):
    world = Queue()
    world.occupy("small", 0, metadata=owned_by("web") if obstacle == "deployment" else None)
    if obstacle == "outside use":
        world.outside_use(1)
    if obstacle == "reserved":
        world.reserve(devices=world.uuids(3))
    fields = {"cpu": needing(CPUS + 1, gpus=4), "selector": {"nodeSelector": {"zone": "mars"}}}
    world.large(**fields.get(obstacle, {}))
    assert (world.held(), world.refusal("n", gpus=1)) == ({}, None)
    assert "may never end" in world.place_of().summary


def test_a_deployments_pod_that_can_be_evicted_is_no_obstacle():
    world = Queue()
    world.occupy("web", 0, priority=-1, metadata=owned_by("web"))
    world.occupy("job", 1)
    world.large()
    assert world.held() == {"n": "large"}


def test_holds_cover_a_quarter_of_the_nodes_by_priority_and_namespaces_take_turns():
    world = Queue("abcdefgh")
    for node in world.machines:
        world.occupy(f"on-{node}", 0, node=node)
    for name in ("one-1", "one-2", "one-3", "two-1", "two-2"):
        world.large(name, namespace=name[:3])
    assert set(world.held().values()) == {"one-1", "two-1"}
    assert [world.place_of(name).before_it for name in ("one-2", "two-2", "one-3")] == [0, 1, 2]
    world.large("urgent", priority=HIGH, preemptionPolicy="Never")
    assert world.held() == {"a": "urgent", "b": "one-1"}
    world.finish("on-b")
    world.book("one-1", "b", gpus=4, namespace="one", priority=1)
    world.confirm("one-1")
    assert set(world.held(1).values()) == {"urgent", "two-1"}


def test_an_older_pod_of_another_namespace_does_not_take_the_held_node(world):
    world.held()
    older = [replace(world.pod(gpus=1, namespace=name), created_at=0) for name in ("team", "other")]
    assert [world.placement.fits(pod, "n", world.now) for pod in older] == [True, False]


def test_holds_last_a_day_in_all(world):
    world.held()
    world.outside_use(1)
    assert world.held(DAY / 2) == {}
    world.reports["n"].pop(1)
    world.report("n")
    assert world.held(DAY) == world.held(DAY / 2 - 1) == {"n": "large"}
    assert world.held(1) == world.held(DAY) == {}
    assert "it has had one for 1d" in world.place_of().summary


def test_a_node_is_let_go_for_an_hour_if_the_pod_has_it_and_does_not_start(world):
    world.held()
    world.finish("small")
    assert world.held(1) == world.held(119) == {"n": "large"}
    assert world.held(1) == {}
    world.occupy("next", 0)
    assert (world.held(HOUR / 2), world.held(HOUR / 2)) == ({}, {"n": "large"})


def test_a_hold_does_not_undo_an_earlier_plan():
    world = Queue()
    world.occupy("low", 0, 1, priority=-1)
    world.occupy("job", 2, 3)
    world.large(gpus=2, preemptionPolicy="Never", namespace="other")
    world.wait(AFTER)
    world.refused("late", (), 0, gpus=1)
    assert world.propose("late", n=["low"]) == {"scheduler": ["low"]}
    assert world.held(1) == {"n": "large"}
    world.finish("low")
    assert world.placement.fits(world.ledger.pod("late"), "n", world.now)


def test_every_view_and_a_standby_know_of_the_hold(world):
    world.held()
    view = View(world.ledger, world.now)
    assert [(row.status, row.held_since) for row in gpu_rows(view)] == [
        (status, world.now) for status in ("counted", "held", "held", "held")
    ]
    (row,) = node_rows(view)
    assert (row.free, row.held, row.borrowable, row.held_since) == (0, 3, 3, world.now)
    PublishedHolds(world._kube, world.ledger, "gpupin").publish()
    standby = Ledger(world.ledger.settings)
    stored = ConfigMap(data=world.api.objects[HOLDS]["data"])
    PublishedHolds(None, standby, "gpupin").table().put(stored)
    assert standby.line().node_of("large") == "n"
