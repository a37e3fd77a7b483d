"""Until a relay has reported what a pod got, the ledger assumes no more than the relay does."""

import pytest

from gpupin.model.allocate.refusals import Code
from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import GRACE_SECONDS
from gpupin.settings import Mixing
from sandbox.pods import container
from tests.builders import GPU, SHARED, World, gpus, with_relay

NODE = gpus("n")
A, B, C, D = NODE.uuids
SELECTOR = {"gpus": 1, "annotations": {"gpupin.io/model": "A100"}}
STARTING = "had starting pods whose GPUs are not known yet"


def pin_with_limit(uuid):
    limits = {GPU: "1", keys.RELAY_RESOURCE: "1"}
    return {"containers": [container(pin=uuid, resources={"limits": limits})]}


def behind_relay(mode, devices=None, **settings):
    world = World(**settings)
    world.add(NODE, **with_relay(NODE, mode, devices))
    return world


def start(world, name, **fields):
    world.book(name, "n", **fields)
    world.confirm(name)


@pytest.mark.parametrize("mode", keys.RELAY_MODES)
def test_a_pin_waits_until_the_relay_says_which_device_a_plain_request_got(mode):
    world = behind_relay(mode)
    start(world, "job", gpus=1)
    assert world.allocate("n", pin=B, annotations=SHARED).code is Code.MAY_BE_IN_USE
    world.add(NODE, **with_relay(NODE, mode, {0: {"holders": ("job",)}}))
    assert world.refusal("n", pin=B, annotations=SHARED) is None


def test_so_do_a_selector_and_a_pin_with_a_limit():
    world = behind_relay("exact")
    start(world, "job", gpus=1)
    assert world.allocate("n", **pin_with_limit(B)).code is Code.MAY_BE_IN_USE
    assert world.refusal("n", **SELECTOR) == STARTING


def test_another_plain_request_does_not_wait_and_is_assigned_other_devices():
    world = behind_relay("exact")
    start(world, "job", gpus=2)
    assert (world.allocate("n", gpus=2).requested_devices(), world.free("n")) == ((C, D), 2)


@pytest.mark.parametrize("first", [SELECTOR, pin_with_limit(A)], ids=["selector", "pin"])
def test_a_plain_request_cannot_overtake_the_binding_of_a_pod_that_needs_its_device(first):
    world = behind_relay("exact")
    world.book("first", "n", **first)
    assert world.refusal("n", gpus=1) == STARTING
    world.confirm("first")
    assert world.allocate("n", gpus=1).requested_devices() == (B,)


@pytest.mark.parametrize("mode", keys.RELAY_MODES)
def test_a_shared_pin_does_not_count_on_another_pin_to_keep_its_device_hidden(mode):
    world = behind_relay(mode, {0: {"pinned_by": ("other",), "reason": "pinned", "hidden": True}})
    world.run("other", "n", pin=A, annotations=SHARED)
    assert world.refusal("n", pin=A, annotations=SHARED) is None
    start(world, "job", gpus=1)
    assert world.allocate("n", pin=A, annotations=SHARED).code is Code.MAY_BE_IN_USE


def test_the_device_of_a_pin_that_ended_unreported_may_be_hidden_for_a_moment():
    world = behind_relay("fence")
    world.run("brief", "n", pin=A)
    world.end("brief")
    assert world.refusal("n", gpus=4) is not None
    world.read("n", after=GRACE_SECONDS)
    assert world.free("n") == 4


@pytest.mark.parametrize(
    ("mode", "reported"),
    [("exact", {}), ("exact", {1: {"holders": ("job",)}}), ("fence", {1: {"holders": ("job",)}})],
    ids=["assigned", "given another", "fence"],
)
def test_while_the_relay_restarts_a_pin_still_waits_for_a_held_idle_gpu(mode, reported):
    world = behind_relay(mode, mixing=Mixing.ALLOW)
    start(world, "job", gpus=1)
    world.add(NODE, **with_relay(NODE, mode, reported) | {"offers": {GPU: 4}})
    world.read("n")
    assert world.ledger.state("n").node.relay is None
    waiting = [uuid for uuid in NODE.uuids if world.refusal("n", pin=uuid)]
    assert waiting == [B if reported else A]


def test_a_pin_with_a_limit_of_its_own_gets_no_assignment():
    world = behind_relay("exact")
    world.book("both", "n", containers=[container(pin=A, gpus=1), container("any", gpus=1)])
    assert world.ledger.placed_pod("both").assigned is None


def test_a_pin_with_a_limit_cannot_start_once_its_device_is_reserved_even_for_its_namespace():
    world = World()
    world.add(
        NODE, **with_relay(NODE, "exact", annotations={keys.RESERVED: f'{{"{A}": ["team"]}}'})
    )
    assert world.allocate("n", **pin_with_limit(A)).code is Code.MUST_BE_RECREATED
