"""One list of reasons for each device, which every part reads alike."""

import pytest
from msgspec.structs import replace

from gpupin.model.cluster.reasons import MEANINGS, Reason
from gpupin.model.formats import keys
from gpupin.model.formats.signals import Signals
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.outside_use import outside_use_rows
from gpupin.model.reports.view import View
from gpupin.settings import AdmissionSettings
from node_agent.relay.fence import MAX_GRACE_SECONDS
from sandbox.pods import pod
from tests.builders import GPU, SHARED, World, gpus, node_of, with_relay
from tests.relay.node import Node as RelayNode
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex

NODE = gpus("n")
UUID = NODE.uuids[0]
CORDON, RESERVATION = {keys.CORDONED: UUID}, {keys.RESERVED: f'{{"{UUID}": ["vision"]}}'}
OUTSIDE_USE = {"reason": "outside-use", "hidden": True}


def with_first_gpu(**fields):
    machine = gpus("n")
    machine.gpus[0] = replace(machine.gpus[0], **fields)
    return machine


def on_a_node(machine=NODE, reported=None, annotations=None):
    return node_of(machine, **with_relay(machine, "fence", {0: reported or {}}, annotations))


# The node, and the first device's state. Then whether the relay hides it.
SET_ON_THE_NODE = {
    Reason.LOST: (on_a_node(with_first_gpu(lost=True)), "lost", True),
    Reason.SPLIT: (on_a_node(with_first_gpu(mig_mode="enabled")), "split", False),
    Reason.FAULTY: (on_a_node(reported={"faulty": True}), "faulty", False),
    Reason.SICK: (on_a_node(with_first_gpu(health=Signals(needs_reset=True))), "sick", True),
    Reason.CORDONED: (on_a_node(annotations=CORDON), "cordoned", True),
    Reason.RESERVED: (on_a_node(annotations=RESERVATION), "reserved", True),
}


def first_row(world):
    return next(gpu_rows(View(world.ledger, world.now)))


def test_every_reason_has_a_meaning():
    assert list(MEANINGS) == list(Reason)


@pytest.mark.parametrize("reason", SET_ON_THE_NODE)
def test_the_extender_the_webhook_the_relay_and_the_reports_agree(reason):
    node, state, is_hidden = SET_ON_THE_NODE[reason]
    world = World()
    world.ledger.directory.put_node(node)
    refusal = world.allocate("n", pin=UUID)
    assert (refusal.code, refusal.temporary, first_row(world).state) == (reason, False, state)
    assert world.refusal("n", gpus=4) is not None

    result = decide(pod(pin=UUID), Namespace("team"), DeviceIndex([node]), AdmissionSettings())
    assert [refusal.cause in message for message in result.refusals] == [True]

    relay = RelayNode(tuple(NODE.uuids))
    relay.fence.put_node(node)
    relay.wait(MAX_GRACE_SECONDS + 1)
    assert relay.device(UUID).reason == (reason if is_hidden else None)


def test_a_device_has_all_of_its_reasons_and_shows_its_use_before_a_restriction():
    world = World()
    world.add(NODE, annotations=CORDON | RESERVATION)
    world.run("owner", "n", pin=UUID, namespace="vision")
    reasons = world.ledger.state("n").devices[UUID].reasons
    assert reasons == (Reason.CORDONED, Reason.RESERVED, Reason.PINNED)
    assert first_row(world).state == "pinned"
    assert world.refusal("n", pin=UUID, namespace="vision") == f"had {UUID} cordoned"


def test_a_shared_pin_does_not_join_a_device_that_an_ordinary_pod_holds():
    world = World()
    world.add(NODE, **with_relay(NODE, "fence", {0: {"holders": ("job",)}}))
    world.run("job", "n", gpus=1)
    world.run("sharer", "n", pin=UUID, annotations=SHARED)
    assert world.allocate("n", pin=UUID, annotations=SHARED).code is Reason.IN_USE


def in_outside_use(world):
    """The number of devices, by `gpupin nodes`, `gpupin gpus`, `gpupin jobs` and the metric."""
    view = View(world.ledger, world.now)
    (row,) = node_rows(view)
    return [
        row.foreign / (row.replicas or 1),
        sum(each.state == "foreign" for each in gpu_rows(view)),
        len(list(outside_use_rows(view))),
        world.ledger.state("n").outside_use,
    ]


@pytest.mark.parametrize("has_relay", [True, False])
def test_a_time_sliced_gpu_in_outside_use_counts_once_in_every_report(has_relay):
    machine, world = gpus("n", replicas=4), World()
    world.add(machine, **with_relay(machine, "fence", {0: OUTSIDE_USE}) if has_relay else {})
    world.read("n", busy=[0])
    assert in_outside_use(world) == [1] * 4
    assert world.free("n", GPU) == (12 if has_relay else 16)


def test_the_load_of_a_pod_that_has_just_ended_is_outside_use_in_no_report():
    world = World(NODE)
    world.read("n")
    world.run("job", "n", gpus=1)
    world.read("n", busy=[0, 1])
    world.end("job")
    assert in_outside_use(world) == [1] * 4
    assert world.free("n") == 3
    assert all(world.refusal("n", pin=uuid) for uuid in NODE.uuids[:2]), "either may be the one"
