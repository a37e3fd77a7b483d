"""The rule by which devices are billed, as docs/shared-cluster.md states it."""

import pytest

from gpupin.model.cluster.dra import Claim
from gpupin.model.formats.inventory import Profile
from gpupin.model.usage.billing import bill_for, whole_gpus
from sandbox.hardware import A100, H100, L4, Card, Machine
from tests.builders import SHARED, World, gpus, with_relay
from tests.usage.history import measure

A = gpus("a")


def billed(world, node="a"):
    found = list(bill_for(world.ledger.state(node), world.ledger.readings(node)))
    by_labels = {(each.uuid, each.namespace): pytest.approx(each.gpus) for each in found}
    assert len(by_labels) == len(found)
    return by_labels


def on_relay_node(machine, devices):
    world = World()
    world.add(machine, **with_relay(machine, "fence", devices))
    return world


def test_a_pin_is_billed_its_devices_and_a_waiting_pod_nothing():
    world = World(A)
    world.run("pin", "a", pin=",".join(A.uuids[:2]))
    world.pend("waits", pin=A.uuids[2])
    assert billed(world) == {(uuid, "team"): 1 for uuid in A.uuids[:2]}


def test_shared_pins_split_their_device_by_pod():
    world = World(A)
    for name, namespace in (("one", "x"), ("two", "x"), ("three", "y")):
        world.run(name, "a", pin=A.uuids[0], annotations=SHARED, namespace=namespace)
    assert billed(world) == {(A.uuids[0], "x"): 2 / 3, (A.uuids[0], "y"): 1 / 3}


def test_a_request_is_billed_the_same_before_and_after_its_devices_are_known():
    world = World(A)
    world.run("job", "a", gpus=2)
    assert billed(world) == {(None, "team"): 2}
    world.read("a", busy=[0, 1], named={0: "job"}, after=60)
    assert billed(world) == {(A.uuids[0], "team"): 1, (None, "team"): 1}


def test_a_collision_bills_the_device_once():
    world = on_relay_node(A, {0: {"holders": ("job",)}})
    world.run("job", "a", gpus=1)
    world.run("pin", "a", pin=A.uuids[0], namespace="other")
    assert billed(world) == {(A.uuids[0], "team"): 0.5, (A.uuids[0], "other"): 0.5}


def test_a_pin_that_the_kubelet_has_booked_too_is_billed_once():
    world = on_relay_node(A, {0: {"holders": ("pin",)}})
    world.run("pin", "a", pin=A.uuids[0], gpus=1)
    assert billed(world) == {(A.uuids[0], "team"): 1}


def test_a_replica_is_billed_its_part_however_few_are_given_out():
    machine = gpus("a", 2, replicas=4)
    world = on_relay_node(machine, {0: {"holders": ("two", "two", "one")}})
    for name, replicas in (("two", 2), ("one", 1), ("starting", 1)):
        world.run(name, "a", gpus=replicas, namespace=name)
    assert billed(world) == {
        (machine.uuids[0], "two"): 0.5,
        (machine.uuids[0], "one"): 0.25,
        (None, "starting"): 0.25,
    }


def test_pods_that_share_a_claim_split_its_device():
    machine = gpus("a", uses_dra=True)
    world = World(machine)
    for name in "xy":
        world.run(name, "a", namespace=name, resourceClaims=[{"name": "gpu"}])
    world.ledger.put_claim("claim", Claim("claim", ("a/gpu-0",), ("x", "y")), world.now)
    assert billed(world) == {(machine.uuids[0], name): 0.5 for name in "xy"}


@pytest.mark.parametrize(
    ("model", "profile", "size"),
    [
        (H100.model, "1g.10gb", 1 / 7),
        (H100.model, "7g.80gb", 1),
        (A100.model, "1c.3g.20gb", 1 / 7),
        ("NVIDIA A30", "1g.6gb+me", 1 / 4),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "2g.48gb", 1 / 2),
    ],
)
def test_a_slice_is_billed_its_part_of_the_compute_units(model, profile, size):
    card = Card(model, 80_000, (Profile(name=profile, memory_mib=10_000, instances=1),))
    machine = Machine("a").add(card, slices=[profile])
    world = World(machine)
    world.run("pin", "a", pin=machine.uuids[0])
    assert billed(world) == {(machine.uuids[0], "team"): size}
    assert whole_gpus(world.ledger.state("a")) == 1


def test_a_node_with_neither_agent_nor_readings_is_billed_by_its_resources():
    world = World()
    world.add(Machine("a").add(L4, 2).add(H100, slices=["3g.40gb"]), agent=False)
    world.run("whole", "a", gpus=2, namespace="x")
    world.run("slice", "a", gpus=1, resource="nvidia.com/mig-3g.40gb", namespace="y")
    assert billed(world) == {(None, "x"): 2, (None, "y"): 3 / 7}


def test_an_unknown_device_has_a_model_only_where_the_node_has_one():
    world = World(A, Machine("mixed").add(L4).add(A100))
    for node in ("a", "mixed"):
        world.run(node, node, gpus=1)
    models = [next(bill_for(world.ledger.state(node), {})).model for node in ("a", "mixed")]
    assert models == [A100.model, None]


def test_outside_use_is_billed_to_nobody_and_the_load_of_an_ended_pod_is_none():
    world = World(A)
    world.run("ended", "a", pin=A.uuids[0])
    measure(world, A, {0: 90, 1: 30})
    world.end("ended")
    assert billed(world) == {(A.uuids[1], None): 1}


def test_use_is_the_share_times_the_reading_and_unknown_without_one():
    world = World(A)
    for name in "xy":
        world.run(name, "a", pin=A.uuids[0], annotations=SHARED, namespace=name)

    def used():
        return [each.used for each in bill_for(world.ledger.state("a"), world.ledger.readings("a"))]

    assert used() == [None, None]
    measure(world, A, {0: 60})
    assert used() == [0.3, 0.3]


def test_a_device_that_a_pod_holds_is_not_billed_as_outside_use_too():
    world = on_relay_node(A, {0: {"holders": ("job",), "reason": "outside-use"}})
    world.run("job", "a", gpus=1)
    assert billed(world) == {(A.uuids[0], "team"): 1}
