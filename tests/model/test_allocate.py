"""The devices that `allocate` assigns, and the refusals that it gives."""

import threading

import pytest

from gpupin.model.allocate import allocate, booking
from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.booking import book
from gpupin.model.allocate.refusals import Code
from gpupin.model.allocate.without_extender import allocate_as_its_scheduler_will
from gpupin.model.cluster.dra import Claim
from gpupin.model.cluster.reasons import Reason
from gpupin.model.formats import keys
from gpupin.settings import Mixing
from sandbox.hardware import H100, Machine
from sandbox.pods import container
from tests.builders import World, gpus

NODE = gpus("n")
UUIDS = NODE.uuids


def positions(assignment):
    return [[UUIDS.index(uuid) for uuid in each.uuids] for each in assignment.containers]


def test_each_container_gets_available_devices_of_its_own():
    world = World(NODE)
    world.read("n", busy=[0])
    containers = [container("a", gpus=2), container("cpu"), container("b", gpus=1)]
    assert positions(world.allocate("n", containers=containers)) == [[1, 2], [3]]
    world.read("n", busy=[0, 1])
    assert world.allocate("n", containers=containers).code is Code.TOO_FEW


def test_an_init_containers_devices_are_used_again_and_a_sidecars_are_not():
    inits = [container("init", gpus=4), container("sidecar", gpus=1, restartPolicy="Always")]
    assignment = World(NODE).allocate("n", gpus=3, initContainers=inits)
    assert positions(assignment) == [[0, 1, 2, 3], [0], [1, 2, 3]]


def test_a_request_is_not_assigned_a_device_that_its_own_pod_pins():
    containers = [container("any", gpus=2), container("pin", pin=UUIDS[0])]
    assignment = World(NODE, mixing=Mixing.ALLOW).allocate("n", containers=containers)
    assert positions(assignment) == [[1, 2], [0]]


def test_replicas_are_spread_over_the_devices():
    assignment = World(gpus("n", 2, replicas=2)).allocate("n", gpus=3)
    assert positions(assignment) == [[0, 1, 0]]


def test_a_limit_beside_a_pin_needs_a_device_that_the_kubelet_can_book():
    world = World(NODE)
    world.run("first", "n", pin=UUIDS[0], gpus=4)
    assert world.allocate("n", pin=UUIDS[1], gpus=1).code is Code.TOO_FEW


@pytest.mark.parametrize(
    ("position", "code", "remedy"),
    [(0, Reason.CORDONED, "Pin another device"), (1, Reason.SPLIT, "Pin one of its slices: MIG-")],
)
def test_a_refusal_has_a_code_the_device_and_a_remedy(position, code, remedy):
    machine = Machine("n").add(H100).add(H100, slices=["3g.40gb"])
    world = World()
    world.add(machine, annotations={keys.CORDONED: machine.uuids[0]})
    refusal = world.allocate("n", pin=machine.gpus[position].uuid)
    assert (refusal.code, refusal.device) == (code, machine.gpus[position].uuid)
    assert refusal.remedy.startswith(remedy)


def test_of_two_threads_that_check_at_once_only_one_books_the_last_gpu(monkeypatch):
    world, both_have_checked = World(gpus("n", 1)), threading.Barrier(2)

    def allocate_and_pause(state, pod):
        outcome = allocate(state, pod)
        try:
            both_have_checked.wait(0.3)
        except threading.BrokenBarrierError:
            outcomes.append("alone")
        return outcome

    def bind(name):
        outcomes.append(book(world.ledger, world.pod(name, gpus=1), "n", world.now))

    outcomes = []
    monkeypatch.setattr(booking, "allocate", allocate_and_pause)
    threads = [threading.Thread(target=bind, args=(name,)) for name in "ab"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (outcomes.count(None), world.ledger.number_of_bookings()) == (1, 1)


def test_a_dra_pin_waits_for_another_claim_but_not_for_outside_use():
    machine = gpus("n", uses_dra=True)
    world = World(machine)
    world.read("n", busy=[0])
    world.ledger.put_claim("claim", Claim("claim", ("n/gpu-1",), ("other",)), world.now)

    def outcome(uuid):
        claims = {"schedulerName": "default-scheduler", "resourceClaims": [{"name": "pin"}]}
        return allocate_as_its_scheduler_will(
            world.ledger.state("n"), world.pod(pin=uuid, **claims)
        )

    assert isinstance(outcome(machine.uuids[0]), Assignment)
    assert outcome(machine.uuids[1]).code is Reason.IN_USE
