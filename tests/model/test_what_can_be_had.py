"""The reports must not promise what a pod cannot get."""

import msgspec
import pytest
from click import UsageError

from gpupin.errors import GpupinError
from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.formats import keys, uuids
from gpupin.model.formats.signals import Signals, Xid
from gpupin.model.reports.availability import PRODUCT_LABEL, availability
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.settings import Pins
from gpupin.sources.objects.kueue import ClusterQueue
from gpupin_cli import output
from gpupin_cli.commands import free
from gpupin_cli.commands.gpus import remarks
from gpupin_cli.selector_flags import selector_from
from sandbox.hardware import A100, H100, L4, Card, Machine
from tests.builders import GPU, World, gpus, in_pairs, with_relay

A = gpus("a")
MIXED = Machine("mixed").add(A100, 2).add(L4, 1)


def resources(world):
    return availability(node_rows(View(world.ledger, world.now)), None)


def table(world):
    return [(model, row.largest, row.total) for _, model, row in free.lines(resources(world))]


def devices(world):
    return list(gpu_rows(View(world.ledger, world.now)))


def statuses(world):
    return [row.status for row in devices(world)]


def test_a_model_has_its_largest_request_beside_its_total():
    world = World(A, gpus("b"))
    for node in "ab":
        world.read(node, busy=[0])
    assert table(world) == [(A100.model, 3, 6)]


def test_replicas_are_shown_apart_from_gpus():
    world = World(A, Machine("sliced", replicas=4).add(L4, 2))
    world.run("job", "sliced", gpus=1)
    room = resources(world)[GPU]
    assert (room.largest, room.total, room.shared.total) == (4, 4, 7)
    assert table(world) == [(A100.model, 4, 4), (f"{L4.model} (shared)", 1, 7)]
    assert [(row.status, row.replicas) for row in devices(world)[4:]] == [("shared", 4)] * 2


def test_a_resource_that_is_named_as_shared_still_gives_its_replicas():
    world = World()
    world.add(Machine("sliced").add(L4, 2), offers={f"{GPU}.shared": 8})
    assert resources(world)[f"{GPU}.shared"].total == 8
    assert table(world) == [(f"{L4.model} (shared)", 1, 8)]


@pytest.mark.parametrize(("mode", "a100", "l4"), [(None, 0, 0), ("fence", 0, 0), ("exact", 2, 1)])
def test_a_mixed_node_gives_each_model_what_its_selector_would_get(mode, a100, l4):
    world = World()
    world.add(MIXED, **(with_relay(MIXED, mode) if mode else {}))
    assert table(world) == [("any", 3, 3), (A100.model, a100, a100), (L4.model, l4, l4)]
    assert resources(world)[GPU].any_model_only == 3 - a100 - l4
    for room in resources(world)[GPU].models.values():
        starts = [
            not world.refusal("mixed", gpus=amount, annotations=room.annotations)
            for amount in (1, 2, 3)
        ]
        assert starts == [amount <= room.largest for amount in (1, 2, 3)]


def test_a_model_that_only_a_label_tells_is_chosen_by_that_label():
    world = World()
    world.add(A, agent=False, labels={PRODUCT_LABEL: "NVIDIA-A100"})
    room = resources(world)[GPU].models["NVIDIA-A100"]
    assert (room.total, room.annotations) == (4, {})
    assert room.node_selector == {PRODUCT_LABEL: "NVIDIA-A100"}


@pytest.mark.parametrize(
    ("taint", "setting", "total", "tainted"),
    [
        ({"key": "sku", "value": "gpu"}, {}, 4, {}),
        ({"key": "sku", "value": "other"}, {}, 0, {"sku": 4}),
        ({"key": "team", "value": "a"}, {"gpu_taint": ("team",)}, 4, {}),
        ({"key": keys.GPU_TAINT}, {"gpu_taint": ()}, 4, {}),
    ],
)
def test_gpus_behind_a_taint_are_counted_or_mentioned(taint, setting, total, tainted):
    world = World(**setting)
    world.add(A, taints=[taint | {"effect": "NoSchedule"}])
    world.read("a")
    room = resources(world)[GPU]
    assert (room.total, room.tainted) == (total, tainted)
    assert set(statuses(world)) == {"tainted" if tainted else "free"}
    assert ["4 free" in note for note in free.left_out(resources(world))] == [True] * len(tainted)
    tolerated = [each.key for each in room.models[A100.model].tolerations]
    assert tolerated == ([] if tainted else [taint["key"]])


def test_no_device_of_a_cordoned_node_is_free():
    world = World()
    world.add(A, unschedulable=True)
    world.read("a")
    assert {(row.status, row.status_reason) for row in devices(world)} == {
        ("unavailable", "its node is cordoned")
    }


def test_a_busy_device_does_not_turn_free_when_its_reading_expires():
    world = World(A)
    world.read("a", busy=[0], after=60)
    assert statuses(world) == ["foreign", "free", "free", "free"]
    world.ledger.observe("a", {}, world.now + 3600)
    assert statuses(world) == ["unmeasured"] * 4


def test_beside_a_pin_devices_are_free_only_for_pins_and_keep_their_state():
    world = World(A)
    world.run("pin", "a", pin=A.uuids[0])
    world.read("a")
    assert (world.free("a"), statuses(world)) == (0, ["pinned", *["pin-only"] * 3])
    assert [row.state for row in devices(world)] == ["pinned", *["free"] * 3]


def test_idle_devices_are_not_all_free_if_the_node_offers_fewer():
    world = World()
    world.add(A, offers={GPU: (4, 3)})
    world.read("a")
    assert (world.free("a"), statuses(world)) == (3, ["unsure"] * 4)


def test_a_device_shows_its_health_links_and_unused_profiles():
    machine = in_pairs(gpus("n", 2)).add(H100, slices=["3g.40gb"])
    machine.gpus[0] = msgspec.structs.replace(machine.gpus[0], health=Signals(xids=(Xid(48, 900),)))
    world = World(machine)
    sick, peer, card, part = devices(world)
    assert (sick.status, sick.health, sick.fault.advice) == ("sick", "sick", "reset the GPU")
    assert (peer.health, peer.fault, peer.nvlink_to, card.nvlink_to) == ("healthy", None, [0], [])
    assert (card.unused_profiles, part.unused_profiles) == (["1g.10gb", "2g.20gb"], [])
    assert next(node_rows(View(world.ledger, world.now))).sick == 1


def test_gpus_explains_the_fault_of_a_split_card_once():
    machine = Machine("n").add(H100, slices=["3g.40gb", "3g.40gb"])
    machine.gpus[0] = msgspec.structs.replace(machine.gpus[0], health=Signals(xids=(Xid(48, 900),)))
    (note,) = remarks(devices(World(machine)))
    name = uuids.short(machine.gpus[0].uuid)
    assert note.startswith(f"{name} on n is sick since 1970-01-01 00:15 UTC: XID 48")
    assert note.endswith("; reset the GPU")


def test_selector_flags_take_short_uuids_among_models():
    flags = {"one_of": uuids.short(A.uuids[0]).upper(), "exclude": f"L4, {A.uuids[1][4:12]}"}
    one_of, exclude = selector_from(flags, A.uuids).rules
    assert (one_of.uuids, exclude.uuids, exclude.models) == ({A.uuids[0]}, {A.uuids[1]}, ("L4",))
    with pytest.raises(GpupinError, match="no node has"):
        selector_from({"one_of": "GPU-00000000"}, A.uuids)
    with pytest.raises(UsageError, match="--model has"):
        selector_from({"model": "A100; H100"})


@pytest.mark.parametrize(
    ("queue", "stopped"),
    [
        ({"spec": {"stopPolicy": "None"}}, None),
        ({"spec": {"stopPolicy": "HoldAndDrain"}}, "its stopPolicy is HoldAndDrain"),
        ({"status": {"conditions": [{"type": "Active", "status": "False", "message": "x"}]}}, "x"),
    ],
)
def test_a_stopped_queue_says_why(queue, stopped):
    assert msgspec.convert(queue, ClusterQueue).to_row(ResourceNames().is_gpu).stopped == stopped


def test_a_models_name_stays_text_on_a_terminal(capsys):
    world = World(Machine("odd").add(Card("\x1b[2J", 1024)))
    output.print_table(list(free.lines(resources(world))), free.COLUMNS)
    assert r"\x1b[2J" in capsys.readouterr().out


def test_a_queue_shows_its_quota_of_a_renamed_gpu_and_not_that_of_a_network_card():
    resources = [{"name": f"nvidia.com/{name}", "nominalQuota": 4} for name in ("a100", "hostdev")]
    queue = {"spec": {"resourceGroups": [{"flavors": [{"resources": resources}]}]}}
    world = World()
    world.add(gpus("n"), offers={"nvidia.com/a100": 4, "nvidia.com/hostdev": 2})
    row = msgspec.convert(queue, ClusterQueue).to_row(world.ledger.directory.is_gpu_resource)
    assert list(row.resources) == ["nvidia.com/a100"]


PINNABLE = gpus("pinnable")


@pytest.mark.parametrize(
    ("node", "view", "is_offered"),
    [
        ({}, {}, True),
        ({"unschedulable": True}, {}, False),
        ({"annotations": {keys.CORDONED: PINNABLE.uuids[0]}}, {}, False),
        ({"labels": {"nvidia.com/gpu.sharing-strategy": "mps"}}, {}, False),
        ({}, {"pins": Pins.DENY}, False),
    ],
)
def test_a_pin_is_offered_only_where_it_would_work(node, view, is_offered):
    world = World()
    world.add(PINNABLE, **node)
    assert next(gpu_rows(View(world.ledger, world.now, **view))).pinnable == is_offered


def test_no_pin_is_offered_that_would_wait_for_a_pod_whose_gpu_is_not_known():
    world = World(PINNABLE)
    world.run("any", PINNABLE.name, gpus=1)
    assert not any(row.pinnable for row in gpu_rows(View(world.ledger, world.now)))
