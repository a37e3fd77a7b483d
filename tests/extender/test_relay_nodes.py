"""The extender's side of a node with a relay. The tests write the relay's status themselves."""

import pytest
from msgspec.structs import replace

from gpupin.model.allocate.refusals import Code
from gpupin.model.cluster.reasons import Reason
from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import UNKNOWN_HOLDER, RelayStatus
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.view import View
from gpupin.settings import Mixing
from tests.builders import GPU, SHARED, World, gpus, with_relay

NODE = gpus("n")
UUIDS = NODE.uuids
PINNED = {"reason": "pinned", "hidden": True, "pinned_by": ("pin",)}


def report(world, devices=None, *, replicas=1, annotations=None, **options):
    machine = gpus("n", replicas=replicas)
    world.add(machine, **with_relay(machine, "fence", devices, annotations) | options)


@pytest.fixture(params=Mixing)
def world(request):
    world = World(mixing=request.param)
    report(world)
    world.read("n")
    return world


def code(world, **fields):
    return getattr(world.allocate("n", **fields), "code", None)


def test_after_a_pin_no_request_is_bound_until_its_device_is_hidden(world):
    world.run("pin", "n", pin=UUIDS[0])
    assert code(world, gpus=1) is Code.RELAY_NOT_DONE
    report(world, {0: PINNED | {"hidden": False}})
    assert code(world, gpus=1) is Code.RELAY_NOT_DONE
    report(world, {0: PINNED})
    assert world.allocate("n", gpus=3).containers[0].uuids == tuple(UUIDS[1:])


def test_a_device_that_is_hidden_for_an_earlier_pin_is_not_trusted_to_stay_so(world):
    report(world, {0: PINNED})
    world.run("next", "n", pin=UUIDS[0])
    assert code(world, gpus=1) is Code.RELAY_NOT_DONE


def test_a_pin_waits_until_the_relay_has_let_go_of_the_last_pin_and_found_starting_pods(world):
    report(world, {0: PINNED})
    assert code(world, pin=UUIDS[0]) is Reason.IN_USE
    report(world, {0: {"hidden": True}})
    world.run("job", "n", gpus=1)
    assert code(world, pin=UUIDS[0]) is Code.MAY_BE_IN_USE
    report(world, {0: {"hidden": True}, 1: {"holders": ("job",)}})
    assert code(world, pin=UUIDS[0]) is None


@pytest.mark.parametrize("allocatable", [4, 2], ids=["allocatable lags", "it has followed"])
def test_a_pin_and_a_cordon_cost_just_their_devices(world, allocatable):
    world.run("pin", "n", pin=UUIDS[0])
    report(
        world,
        {0: PINNED, 1: {"reason": "cordoned", "hidden": True}},
        annotations={keys.CORDONED: UUIDS[1]},
        offers={GPU: (4, allocatable), keys.RELAY_RESOURCE: 1},
    )
    assert world.free("n") == 2


@pytest.mark.parametrize("limit", [{}, {"pin": UUIDS[2]}], ids=["request", "pin with a limit"])
def test_a_pin_waits_until_the_devices_of_every_gpu_pod_are_known(world, limit):
    world.run("job", "n", gpus=1, **limit)
    assert code(world, pin=UUIDS[0]) is Code.MAY_BE_IN_USE
    report(world, {2: {"holders": ("job",)}})
    assert (code(world, pin=UUIDS[0]), world.free("n")) == (None, 3)


@pytest.mark.parametrize("holder", ["job", UNKNOWN_HOLDER, "not-seen-yet"])
def test_a_device_is_held_as_long_as_the_relay_says_so(world, holder):
    report(world, {0: {"holders": (holder,)}})
    assert (code(world, pin=UUIDS[0]), world.free("n")) == (Reason.IN_USE, 3)


def test_a_pin_waits_for_the_one_holder_and_is_next(world):
    world.run("holder", "n", gpus=1)
    report(world, {0: {"holders": ("holder",)}})
    world.read("n", busy=[0])
    waiting = world.pend("pin", pin=UUIDS[0])
    assert world.placement.filter(waiting, ["n"], world.now).passed == []
    world.wait(1)
    assert world.free("n") == 3, "the other devices stay open meanwhile"
    world.end("holder")
    report(world)
    assert code(world, gpus=1) is Code.HELD_FOR_PIN
    assert world.placement.filter(waiting, ["n"], world.now).passed == ["n"]


def test_a_device_is_free_only_if_neither_the_relay_nor_prometheus_objects(world):
    report(world, {0: {"reason": "outside-use", "hidden": True}})
    assert (world.free("n"), code(world, pin=UUIDS[0])) == (3, Reason.OUTSIDE_USE)
    world.read("n", busy=[0, 1])
    assert (world.free("n"), code(world, pin=UUIDS[1])) == (2, Reason.OUTSIDE_USE)


@pytest.mark.parametrize(
    ("device", "free"),
    [
        ({"reason": "outside-use"}, 0),
        ({"reason": "from-a-later-release", "hidden": True}, 3),
        ({"hidden": True}, 3),
        ({"faulty": True}, 3),
    ],
    ids=["about to be hidden", "unknown reason", "about to come back", "faulty"],
)
def test_a_request_never_counts_on_a_device_that_the_kubelet_may_lack(world, device, free):
    report(world, {0: device})
    assert world.free("n") == free


def test_a_cordoned_device_that_a_pod_still_holds_closes_nothing(world):
    world.run("job", "n", gpus=1)
    held = {0: {"holders": ("job",), "reason": "cordoned"}}
    report(world, held, annotations={keys.CORDONED: UUIDS[0]})
    assert world.free("n") == 3
    assert world.fits_without(["job"], "n", gpus=3)
    assert not world.fits_without(["job"], "n", gpus=4)


def test_replicas_are_counted_by_device(world):
    world.run("job", "n", gpus=2)
    world.run("pin", "n", pin=UUIDS[0], annotations=SHARED)
    report(world, {0: PINNED, 1: {"holders": ("job", "job")}}, replicas=3)
    assert (world.free("n"), code(world, pin=UUIDS[1])) == (7, Reason.IN_USE)
    assert code(world, pin=UUIDS[0], annotations=SHARED) is None


def test_nothing_is_bound_while_a_relay_has_no_devices_yet(world):
    node = world.ledger.directory.nodes["n"]
    world.ledger.directory.put_node(replace(node, relay=RelayStatus()))
    assert (code(world, gpus=1), code(world, pin=UUIDS[0])) == (Code.TOO_FEW, Code.RELAY_NOT_DONE)


def test_the_annotation_of_a_relay_that_is_gone_is_not_believed():
    world = World()
    world.run("pin", "n", pin=UUIDS[0])
    report(world, {0: PINNED}, offers={GPU: 4, keys.RELAY_RESOURCE: (1, 0)})
    assert code(world, gpus=1) is Code.CLOSED


def test_the_views_show_holders_at_once_and_hidden_apart_from_faulty():
    world = World()
    world.run("job", "n", gpus=1)
    busy = {"reason": "outside-use", "hidden": True}
    report(world, {0: {"holders": ("job",)}, 1: busy, 2: {"faulty": True}}, agent=False)
    assert [(r.state, r.holders, r.hidden) for r in gpu_rows(View(world.ledger, world.now))] == [
        ("counted", ["team/job"], None),
        ("foreign", [], "outside-use"),
        ("faulty", [], None),
        ("free", [], None),
    ]
