"""Nodes as real device plugins advertise them."""

import msgspec
import pytest
from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model.allocate.assignment import Assignment
from gpupin.model.cluster.readings import Reading
from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.formats import keys
from gpupin.model.formats.inventory import Inventory, Slice, Unidentified
from gpupin.model.reports.jobs import gpu_pods
from gpupin.model.reports.view import View
from gpupin.settings import LedgerSettings, Mixing
from gpupin.sources.objects.nodes import WireNode
from gpupin.sources.objects.pods import WirePod
from gpupin.sources.tables import to_model
from sandbox.hardware import A100, H100, L4, Machine, device_uuid
from tests.builders import GPU, World, gpus, node_manifest, plugin_pod

NODE = gpus("n")
UUIDS = NODE.uuids
TWO_MODELS = Machine("n").add(A100, 2).add(L4, 1)


def run_plugin(world, uuids):
    model = to_model(msgspec.convert(plugin_pod(uuids), WirePod), world.ledger)
    world.ledger.put_pod(replace(model, uid="plugin", node="n"))


def test_a_plugin_that_lists_two_of_four_cards_holds_nothing_and_offers_those():
    world = World()
    world.add(NODE, offers={GPU: 2})
    run_plugin(world, UUIDS[:2])
    world.read("n", busy=[2])
    assert world.allocate("n", gpus=2).containers[0].uuids == tuple(UUIDS[:2])
    assert gpu_pods(View(world.ledger, world.now)) == []
    world.read("n", busy=[0])
    assert world.free("n") == 1


def test_a_pin_of_a_card_that_the_plugin_leaves_out_closes_nothing():
    world = World()
    world.add(NODE, offers={GPU: 2})
    run_plugin(world, UUIDS[:2])
    world.run("request", "n", gpus=1)
    assert world.refusal("n", pin=UUIDS[3]) is None
    world.run("pin", "n", pin=UUIDS[3])
    assert world.free("n") == 1


def test_a_plugins_list_is_ignored_where_the_capacity_contradicts_it():
    world = World(NODE)
    run_plugin(world, UUIDS[:2])
    assert world.free("n") == 4
    world.run("pin", "n", pin=UUIDS[3])
    assert world.free("n") == 0


def test_a_pod_that_only_mounts_the_plugin_folder_still_pins():
    manifest = plugin_pod(UUIDS[:1])
    del manifest["metadata"]["ownerReferences"]
    assert msgspec.convert(manifest, WirePod).demand().pins == (UUIDS[0],)


@pytest.mark.parametrize(("busy", "free"), [([2, 3], 2), ([1, 2, 3], 1)])
def test_only_offered_cards_count_against_the_offer(busy, free):
    world = World()
    world.add(NODE, offers={GPU: 2})
    world.read("n", busy=busy)
    assert world.free("n") == free


@pytest.mark.parametrize("cause", ["pin", "outside use", "cordon"])
def test_a_device_that_allocatable_has_taken_off_is_not_taken_off_again(cause):
    world = World(mixing=Mixing.ALLOW)
    annotations = {keys.CORDONED: UUIDS[0]} if cause == "cordon" else None
    world.add(NODE, offers={GPU: (4, 3)}, annotations=annotations)
    if cause == "pin":
        world.run("pin", "n", pin=UUIDS[0])
    world.read("n", busy=[0] if cause == "outside use" else [])
    assert world.free("n") == 3
    world.run("request", "n", gpus=1)
    assert world.free("n") == 2


@pytest.mark.parametrize(
    ("cards", "resource", "capacity", "label", "free_beside_a_pin"),
    [
        (1, f"{GPU}.shared", 50, "1", 0),
        (2, f"{GPU}.shared", 50, "1", 25),
        (4, GPU, 4, "4", 3),
        (4, GPU, 16, "2", 12),
        (3, GPU, 8, "4", 8),
    ],
    ids=["one card", "two cards", "no longer shared", "shared more", "two of three offered"],
)
def test_what_the_kubelet_advertises_beats_the_replicas_label(
    cards, resource, capacity, label, free_beside_a_pin
):
    world = World(mixing=Mixing.ALLOW)
    world.add(gpus("n", cards), offers={resource: capacity}, labels={f"{GPU}.replicas": label})
    assert world.free("n", resource) == capacity
    world.run("pin", "n", pin=UUIDS[0])
    assert world.free("n", resource) == free_beside_a_pin


@pytest.mark.parametrize(
    ("name", "setting"),
    [("nvidia.com/a100", ()), ("nvidia.com/big", ()), ("example.com/gpu", ("example.com/gpu",))],
)
def test_a_pin_waits_for_the_holder_of_a_renamed_card(name, setting):
    world = World(gpu_resource=setting)
    world.machines["n"] = gpus("n", 1)
    world.run("holder", "n", gpus=1, resource=name)
    world.add(gpus("n", 1), offers={name: 1})
    assert "may hold" in world.refusal("n", pin=UUIDS[0])
    world.end("holder")
    assert (world.refusal("n", pin=UUIDS[0]), world.free_by_resource("n")) == (None, {name: 1})


@pytest.mark.parametrize(
    ("names", "setting"),
    [
        (("nvidia.com/a100", "nvidia.com/l4"), ()),
        (("nvidia.com/a100", GPU), ()),
        (("nvidia.com/big", "nvidia.com/small"), ("nvidia.com/big=A100", "nvidia.com/small = l4")),
    ],
)
def test_each_renamed_resource_has_the_cards_of_its_model(names, setting):
    world = World(gpu_resource=setting)
    world.add(TWO_MODELS, offers=dict(zip(names, (2, 1), strict=True)))
    world.read("n", busy=[2])
    assert world.free_by_resource("n") == dict(zip(names, (2, 0), strict=True))


@pytest.mark.parametrize("name", ["nvidia.com/hostdev", "nvidia.com/gpumem", "nvidia.com/a10"])
@pytest.mark.parametrize("plugin_offers", [4, 0], ids=["plugin up", "plugin down"])
def test_another_nvidia_resource_is_not_taken_for_gpus(name, plugin_offers):
    world = World()
    world.add(NODE, offers={GPU: plugin_offers, name: 4})
    world.run("network", "n", gpus=4, resource=name)
    assert world.free_by_resource("n") == {GPU: plugin_offers}
    assert world.allocate("n", gpus=1, resource=name) == Assignment()
    assert gpu_pods(View(world.ledger, world.now)) == []


@pytest.mark.parametrize("setting", ["gpu", "nvidia.com/big=", "a/b c"])
def test_a_malformed_resource_setting_is_refused_with_the_form(setting):
    with pytest.raises(GpupinError, match=r"should look like example\.com/gpu"):
        ResourceNames([setting])


def test_idle_slices_of_an_80_gb_card_are_free():
    card = Machine("n").add(H100, slices=["3g.40gb", "2g.20gb", "1g.10gb", "1g.10gb"])
    world = World(card)
    readings = {
        f"{gpu.uuid}/{part.gpu_instance}": Reading(
            gpu.uuid, part.gpu_instance, world.now, memory, 0, profile=part.profile
        )
        for (gpu, part), memory in zip(card.devices, (107, 71, 36, 98), strict=True)
    }
    world.ledger.observe("n", readings, world.now)
    assert list(world.free_by_resource("n").values()) == [1, 1, 1]


def test_a_busy_pin_does_not_block_the_other_compute_instance_in_its_gpu_instance():
    first, second = (
        Slice(uuid=device_uuid("MIG", profile), profile=profile, gpu_instance=1)
        for profile in ("1c.3g.71gb", "2c.3g.71gb")
    )
    card = replace(NODE.gpus[0], mig_mode="enabled", slices=(first, second))
    world = World(Machine("n", [card]))
    world.run("first", "n", pin=first.uuid)
    world.read("n", busy=[0, 1])
    assert world.refusal("n", pin=second.uuid) is None
    world.end("first")
    world.read("n", busy=[0, 1], after=60)
    assert "busy outside Kubernetes" in world.refusal("n", pin=second.uuid)


def add_with_unread(world, readable, offered, *broken, labels=None):
    """A node whose agent has read so many cards. Each further one is broken, or merely nameless."""
    machine = gpus("n", readable)
    manifest = node_manifest(machine, offers={GPU: offered}, labels=labels)
    cards = [Unidentified(index=readable + n, error="", broken=b) for n, b in enumerate(broken)]
    inventory = Inventory(gpus=tuple(machine.gpus), unidentified=tuple(cards))
    manifest["metadata"]["annotations"][keys.INVENTORY] = msgspec.json.encode(inventory).decode()
    world.machines["n"] = machine
    world.ledger.directory.put_node(msgspec.convert(manifest, WireNode).to_model())


@pytest.mark.parametrize("broken", [(True,), ()], ids=["an error", "a lower count"])
def test_a_card_that_fell_off_before_the_first_scan_is_neither_free_nor_a_replica(broken):
    world = World()
    add_with_unread(world, 3, 4, *broken)
    world.read("n", busy=[0, 1])
    assert (world.free("n"), world.resource("n").resource.missing_devices) == (1, 1)


@pytest.mark.parametrize(
    ("readable", "offered", "broken", "labels", "replicas", "free"),
    [
        (1, 2, (True,), {}, 1, 1),
        (1, 2, (), {"replicas": "1", "count": "2"}, 1, 1),
        (1, 2, (), {}, 2, 2),
        (3, 16, (True,), {}, 4, 12),
        (3, 16, (), {"replicas": "4"}, 4, 12),
        (0, 1, (True,), {}, 1, 0),
    ],
)
def test_sharing_is_not_guessed_where_a_missing_card_explains_the_surplus(
    readable, offered, broken, labels, replicas, free
):
    world, labels = World(), {f"{GPU}.{name}": value for name, value in labels.items()}
    add_with_unread(world, readable, offered, *broken, labels=labels)
    assert (world.resource("n").resource.replicas, world.free("n")) == (replicas, free)


@pytest.mark.parametrize("broken", [(False,), ()], ids=["this agent", "a released agent"])
def test_a_jetson_takes_requests_as_without_gpupin(broken):
    world = World()
    add_with_unread(world, 0, 1, *broken)
    assert world.refusal("n", gpus=1) is None
    world.run("holder", "n", gpus=1)
    assert world.free("n") == 0


@pytest.mark.parametrize(
    ("profile", "used", "known", "busy"),
    [
        ("2g.48gb", 128, {}, False),
        ("1g.24gb", 64, {}, False),
        ("1g.5gb", 98, {}, True),
        ("3g.40gb", 169, {}, False),
        ("3g.40gb", 169, {"lowest_mib": 107}, True),
        ("1g.5gb", 98, {"lowest_mib": 98}, True),
        (None, 98, {"lowest_mib": 98}, True),
        (None, 300, {"empty_mib": 295}, False),
        (None, 400, {"empty_mib": 295}, True),
        ("1g.5gb", 40, {"empty_mib": 6}, False),
    ],
)
def test_memory_is_in_use_above_what_that_device_shows_when_empty(profile, used, known, busy):
    reading = Reading("GPU", memory_mib=used, percent=0, profile=profile, **known)
    assert reading.is_busy(LedgerSettings()) is busy


def test_the_agents_figure_for_an_empty_card_reaches_the_ledger():
    world = World(Machine("n", [replace(NODE.gpus[0], empty_mib=300), NODE.gpus[1]]))
    for uuid in UUIDS[:2]:
        world.ledger.record(Reading(uuid, None, world.now, 300, 0))
    world.ledger.observe("n", {}, world.now)
    assert world.allocate("n", gpus=1).containers[0].uuids == (UUIDS[0],)
    assert world.free("n") == 1


def test_what_is_still_advertised_after_a_mig_change_is_no_missing_card():
    world = World()
    world.add(Machine("n").add(H100, slices=["3g.40gb"]), offers={GPU: (1, 0)})
    assert (world.free("n"), world.resource("n").resource.total) == (0, 0)
