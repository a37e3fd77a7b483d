import random
from collections import Counter

import pytest
from msgspec.structs import replace

from gpupin.model.allocate.booking import book
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.formats import keys
from gpupin.model.formats.line import LineHold, Turn
from gpupin.model.waiting.hold_review import MAX_HOLDS_PER_DEVICE, hold_for_pin, review_holds
from gpupin.settings import Mixing
from sandbox.pods import container
from scheduler_ext.evict.plans import hold_for
from tests.builders import SHARED, World, gpus, with_relay
from tests.simulation import seeds

NODE = gpus("n")
UUID = NODE.uuids[0]


@pytest.fixture
def world():
    world = World(NODE)
    world.read("n")
    return world


def test_refusals_are_the_same_words_on_every_node_so_that_they_add_up():
    world = World(gpus("a"), gpus("b", 8), gpus("c", 8))
    world.read("a", busy=[0])
    world.read("b", busy=range(7))
    passed, refused = world.placement.filter(world.pod(gpus=4), ["a", "b", "c", "new"], world.now)
    busy = "node(s) had too few free nvidia.com/gpu (some are busy outside Kubernetes)"
    assert passed == ["c"]
    assert refused == {"a": busy, "b": busy, "new": "node(s) had not been seen by gpupin yet"}


def test_a_booking_requests_against_others_and_never_against_its_own_pod(world):
    mine = world.pod("mine", gpus=4)
    assert world.placement.filter(world.pod(gpus=4), ["n"], world.now).passed == ["n"]
    assert book(world.ledger, mine, "n", world.now) is None
    assert world.placement.filter(world.pod(gpus=4), ["n"], world.now).passed == []
    assert world.placement.filter(mine, ["n"], world.now).passed == ["n"]
    world.ledger.unbook("mine")
    assert world.free("n") == 4


def test_a_booking_goes_when_the_pod_turns_up_on_another_node(world):
    book(world.ledger, world.pod("mine", gpus=4), "n", world.now)
    world.run("mine", "other", gpus=4)
    assert (world.free("n"), world.ledger.number_of_bookings()) == (4, 0)


@pytest.mark.parametrize(
    ("holder", "newcomer", "fits"),
    [(None, None, False), (None, SHARED, False), (SHARED, None, False), (SHARED, SHARED, True)],
)
def test_only_shared_pins_go_together(world, holder, newcomer, fits):
    world.run("secret", "n", pin=UUID, annotations=holder, namespace="theirs")
    world.read("n", busy=[0])
    reason = world.refusal("n", pin=UUID, annotations=newcomer)
    assert reason == (None if fits else f"had {UUID} pinned by another pod")


def test_a_pin_waits_for_outside_use_and_for_a_cordon(world):
    world.read("n", busy=[0])
    assert world.refusal("n", pin=UUID) == f"had {UUID} busy outside Kubernetes"
    world.add(NODE, annotations={keys.CORDONED: UUID})
    assert world.refusal("n", pin=UUID) == f"had {UUID} cordoned"


@pytest.mark.parametrize(
    "annotations", [None, {keys.CORDONED: UUID}, {keys.RESERVED: f'{{"{UUID}": ["team"]}}'}]
)
@pytest.mark.parametrize("mixing", Mixing)
def test_forbid_closes_a_node_whose_kubelet_could_pick_a_kept_device(annotations, mixing):
    world = World(mixing=mixing)
    world.add(NODE, annotations=annotations)
    if not annotations:
        world.run("pin", "n", pin=UUID)
    assert (world.refusal("n", gpus=3) is None) == (mixing is Mixing.ALLOW)
    assert world.refusal("n", gpus=4)


def test_a_pin_waits_until_every_request_is_known_to_hold_other_devices(world):
    world.run("count", "n", gpus=2)
    world.read("n", named={1: "count"}, after=60)
    assert "may hold" in world.refusal("n", pin=UUID)
    world.read("n", named={1: "count", 2: "count"})
    assert world.refusal("n", pin=UUID) is None
    assert "in use by a pod" in world.refusal("n", pin=NODE.uuids[1])


def test_with_allow_a_pin_waits_only_if_requests_must_have_its_device():
    world = World(NODE, mixing=Mixing.ALLOW)
    world.run("three", "n", gpus=3)
    assert world.refusal("n", pin=UUID) is None
    assert world.refusal("n", containers=[container(pin=UUID), container("any", gpus=1)])
    world.run("one", "n", gpus=1)
    assert world.refusal("n", pin=UUID)


def test_a_limit_beside_a_pin_does_not_hold_up_other_pins(world):
    world.run("first", "n", pin=UUID, gpus=1)
    assert world.refusal("n", pin=NODE.uuids[1], gpus=1) is None


def test_preemption_is_judged_with_the_victims_gone(world):
    world.read("n", busy=[3])
    world.run("victim", "n", gpus=3)
    world.read("n", busy=[0, 1, 2, 3])

    def fits_after_eviction(count):
        return world.fits_without(["victim"], "n", gpus=count)

    assert fits_after_eviction(3)
    assert not fits_after_eviction(4)
    assert world.free("n") == 0


def test_a_limit_is_not_served_from_a_dra_node(world):
    world.add(gpus("dra", uses_dra=True), agent=False)
    assert world.refusal("dra", gpus=1).startswith("had only DRA devices")


def test_a_cached_verdict_is_not_given_to_a_pod_that_differs_in_what_matters(world):
    def passes(**fields):
        return bool(world.placement.filter(world.pod(**fields), ["n"], world.now).passed)

    world.run("request", "n", gpus=1)
    assert (passes(gpus=3), passes(gpus=4), passes(gpus=1)) == (True, False, True)
    world.placement.filter(world.pend("pin", pin=UUID), ["n"], world.now)
    world.wait(1)
    assert (passes(gpus=1), passes(gpus=1, priority=1)) == (False, True)
    world.end("pin")
    assert passes(gpus=1)


@pytest.mark.parametrize("seed", seeds(3))
def test_beside_holds_and_the_line_each_pod_gets_the_answer_that_no_cache_would_give(seed):
    chance = random.Random(seed)
    machines = [gpus(name) for name in "abc"]
    world, names = World(line_after_seconds=1), [machine.name for machine in machines]
    for machine in machines:
        world.add(machine, **with_relay(machine, keys.EXACT_MODE))
    ledger, waiting, hits = world.ledger, [], Counter()
    for number in range(40):
        world.wait(1)
        machine = chance.choice(machines)
        fields = {"priority": chance.choice([-5, 0, 0, 5]), "namespace": chance.choice("xy")}
        if chance.random() < 0.3:
            pin = world.pend(f"pin-{number}", pin=chance.choice(machine.uuids), **fields)
            hold_for_pin(ledger, pin, machine.name, world.now)
        else:
            fields |= {"activeDeadlineSeconds": chance.choice([None, 10])}
            fields |= {"annotations": chance.choice([None, {keys.BORROW: "true"}])}
            waiting.append(world.pend(f"job-{number}", gpus=chance.choice([1, 3, 5]), **fields))
            if chance.random() < 0.1:
                hold_for(ledger, waiting[-1], machine.name, (), world.now, world.now)
            elif chance.random() < 0.3:
                hold = LineHold(node=machine.name, since=world.now, starts_by=world.now + 60)
                ledger.replace_line([Turn(pod=waiting[-1].uid, hold=hold)])
        if ledger.holds() and chance.random() < 0.2:
            ledger.release(chance.choice(ledger.holds()))
        for each in waiting:
            results = world.placement.results
            expected = [results._judge(each, name, world.now) for name in names]
            assert results.of(each, names, world.now) == expected
            hits.update(result.code for result in expected if isinstance(result, Refusal))
    assert hits[Code.HELD_FOR_PIN] + hits[Code.HELD_FOR_PREEMPTOR]


def test_only_the_first_pins_for_a_device_get_a_hold_and_the_next_one_moves_up():
    machine = gpus("a")
    world = World(machine)
    world.run("holder", "a", pin=machine.uuids[0])
    pins = []
    for number in range(MAX_HOLDS_PER_DEVICE + 5):
        world.wait(1)
        pins.append(replace(world.pend(f"pin-{number}", pin=machine.uuids[0]), unschedulable=True))
    for each in reversed(pins):
        world.ledger.put_pod(each)

    def held():
        review_holds(world.ledger, world.now)
        return {hold.pod for hold in world.ledger.holds() if world.ledger.waiting_pod(hold.pod)}

    assert held() == {each.uid for each in pins[:MAX_HOLDS_PER_DEVICE]}
    assert world.placement.filter(pins[-1], ["a"], world.now).passed == []
    world.end("pin-0")
    assert held() == {each.uid for each in pins[1 : MAX_HOLDS_PER_DEVICE + 1]}
