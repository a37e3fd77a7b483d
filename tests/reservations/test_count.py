"""Which devices gpupin chooses for a `count`, and what the status says."""

import itertools
import random

import pytest
from msgspec.structs import replace

from gpupin.model.formats import keys
from sandbox.hardware import A100, H100, L4, Machine
from tests.builders import gpus, in_pairs, with_relay
from tests.reservations.campus import HOUR, OWNER, Campus
from tests.simulation import seeds


def places(world, name="lab"):
    """Each device as its node and position, such as n0."""
    found = world.status(name).devices
    machines = world.machines.values()
    return sorted(f"{m.name}{at}" for m in machines for at, u in enumerate(m.uuids) if u in found)


def lose(world, node, at, lost=True):
    machine = world.machines[node]
    machine.gpus[at] = replace(machine.gpus[at], lost=lost)
    world.report(node)


def test_it_chooses_when_it_begins_to_prepare_and_takes_free_devices_first():
    world = Campus(machines=[gpus("a"), gpus("b")])
    assert world.reserve(count=5, start=2 * HOUR).devices == ()
    world.occupy("busy", 0, 1, 2, node="a")
    world.wait(HOUR)
    assert places(world) == ["a3", "b0", "b1", "b2", "b3"]
    world.finish("busy")
    assert places(world) == ["a3", "b0", "b1", "b2", "b3"], "and then keeps them"


def test_it_takes_linked_devices_and_leaves_whole_nodes_whole():
    world = Campus(machines=[gpus("a"), in_pairs(gpus("b"))])
    world.occupy("busy", 0, node="b")
    world.reserve(count=2)
    assert places(world) == ["b2", "b3"]


def test_it_prefers_where_requests_can_be_served_even_if_that_is_busy():
    world = Campus(None, [gpus("a", 4), gpus("b", 2)])
    world.pin("busy", 0, node="b")
    assert world.reserve(count=2).shortfall("ServesRequests") is None
    assert places(world) == ["b0", "b1"]


def test_a_lost_device_is_swapped_for_a_free_one_that_no_pin_waits_for():
    world = Campus()
    world.reserve(count=1)
    world.occupy("busy", 1)
    world.refused(pin=world.uuid(1, 2))
    lose(world, "n", 0)
    assert (places(world), world.status().shortfall()) == (["n3"], None)


def test_a_device_in_outside_use_is_swapped_only_for_a_free_one():
    world = Campus(machines=[gpus("n", 2)])
    world.reserve(count=1)
    world.occupy("busy", 1)
    world.outside_use(0)
    assert places(world) == ["n0"]
    assert f"{world.uuid(0)} is busy outside Kubernetes" in world.status().shortfall().message
    world.finish("busy")
    assert (places(world), world.status().shortfall()) == (["n1"], None)


def test_a_whole_node_keeps_its_cordoned_card_so_that_it_goes_on_serving_requests():
    world = Campus(keys.FENCE_MODE, [gpus("a", 2), gpus("b", 1)])
    world.reserve(count=2)
    cordon = {keys.CORDONED: world.uuid(0, node="a")}
    world.add(world.machines["a"], **with_relay(world.machines["a"], "fence", annotations=cordon))
    assert places(world) == ["a0", "a1", "b0"]
    assert not world.status().shortfall("ServesRequests")


@pytest.mark.parametrize("same_node", [False, True])
def test_it_keeps_its_devices_while_their_relay_restarts(same_node):
    world = Campus(machines=[gpus("a", 2), gpus("b", 2)])
    world.reserve(count=2, sameNode=same_node)
    starting = with_relay(world.machines["a"], keys.EXACT_MODE)
    starting["annotations"][keys.RELAY_STATUS] = '{"mode": "exact", "reservations": true}'
    world.add(world.machines["a"], **starting)
    assert places(world) == ["a0", "a1"]


def test_same_node_moves_as_a_whole():
    world = Campus(machines=[gpus("a", 2), gpus("b", 3), gpus("c", 1)])
    world.reserve(count=2, sameNode=True)
    assert places(world) == ["a0", "a1"]
    lose(world, "a", 0)
    assert places(world) == ["b0", "b1"]
    lose(world, "b", 0)
    assert places(world) == ["b1", "b2"]
    lose(world, "b", 1)
    assert "It has 1 usable GPUs of 2" in world.status().shortfall().message


def test_nvlink_needs_a_linked_set():
    world = Campus(machines=[gpus("a"), in_pairs(gpus("b"))])
    world.occupy("busy", 0, node="b")
    world.reserve(count=2, selector={"nvlink": True})
    assert places(world) == ["b2", "b3"]


def test_a_lower_count_gives_up_what_its_owners_do_not_use():
    world = Campus()
    world.reserve(count=4)
    world.occupy("owner", 1, **OWNER)
    world.reserve(count=1)
    assert places(world) == ["n1"]


@pytest.mark.parametrize("is_used", [False, True])
def test_an_older_count_makes_way_for_a_named_device_unless_an_owner_is_on_it(is_used):
    world = Campus()
    world.reserve(count=1)
    if is_used:
        world.occupy("owner", 0, **OWNER)
    shortfall = world.reserve("named", devices=world.uuids(0)).shortfall()
    assert (places(world), places(world, "named")) == (
        (["n0"], []) if is_used else (["n1"], ["n0"])
    )
    assert (shortfall and shortfall.message) == (
        "Some of its devices are in the older lab." if is_used else None
    )


def test_where_too_few_are_left_the_older_one_wins():
    world = Campus(machines=[gpus("n", 2)])
    world.reserve("older", count=1)
    world.reserve("newer", count=1)
    lose(world, "n", 0)
    assert (places(world, "older"), places(world, "newer")) == (["n1"], [])
    assert world.status("newer").shortfall().reason == "TooFew"


def test_a_reservation_that_cannot_be_read_keeps_its_devices():
    world = Campus(machines=[gpus("n", 2)])
    world.reserve(count=1)
    status = world.reserve(count=2, repeat={"schedule": "often", "duration": "1h"})
    assert (status.phase, status.shortfall().reason, places(world)) == (
        "Active",
        "Unreadable",
        ["n0"],
    )
    world.reserve("other", count=2)
    assert places(world, "other") == ["n1"]


def test_it_is_not_satisfied_while_a_relay_is_too_old():
    world = Campus()
    options = with_relay(world.machines["n"], keys.EXACT_MODE)
    status = options["annotations"][keys.RELAY_STATUS]
    options["annotations"][keys.RELAY_STATUS] = status.replace(',"reservations":true', "")
    world.add(world.machines["n"], **options)
    assert world.reserve(count=1).shortfall().reason == "RelayTooOld"


def test_a_count_takes_no_dra_device_and_a_named_one_is_only_for_pins():
    world = Campus(None, [gpus("n", 1)])
    world.add(gpus("dra", uses_dra=True))
    assert world.reserve(count=2).devices == (world.uuid(0),)
    assert world.reserve("named", nodes=["dra"]).shortfall("ServesRequests").reason == "DRA"


MODELS = {
    "": {A100, H100, L4},
    "A100": {A100},
    "H100": {H100},
    "A100, H100": {A100, H100},
    "A100, L4": {A100, L4},
}


def can_all_be_met(wishes, healthy):
    """Hall's condition: each group has as many devices to choose from as it wants."""
    groups = (g for n in range(len(wishes)) for g in itertools.combinations(wishes, n + 1))
    return all(
        sum(count for count, _ in group)
        <= sum(any(model in MODELS[text] for _, text in group) for model in healthy.values())
        for group in groups
    )


def test_over_weeks_a_count_is_met_whenever_enough_healthy_devices_exist():
    met = short = 0
    for seed in seeds(20):
        choose = random.Random(seed)
        kinds = {name: choose.choices([A100, H100, L4], k=3) for name in "abcd"}
        machines = [Machine(name).add(a).add(b).add(c) for name, (a, b, c) in kinds.items()]
        world, wishes, began = Campus(machines=machines), {}, {}
        for step in range(40):
            if choose.random() < 0.4:
                name = choose.choice("vwxyz")
                wishes[name] = choose.randint(1, 4), choose.choice(list(MODELS))
                began.setdefault(name, step)
                world.reserve(name, count=wishes[name][0], selector={"model": wishes[name][1]})
            else:
                lose(world, choose.choice("abcd"), choose.randrange(3), choose.random() < 0.3)
            world.wait(choose.uniform(1, 24 * HOUR))
            healthy = {
                gpu.uuid: kinds[m.name][at]
                for m in machines
                for at, gpu in enumerate(m.gpus)
                if not gpu.lost
            }
            given, older = [], []
            for name in sorted(wishes, key=began.get):
                (count, text), status = wishes[name], world.status(name)
                given += status.devices
                assert all(healthy[uuid] in MODELS[text] for uuid in status.devices), seed
                assert (len(status.devices) == count) == (status.shortfall() is None), seed
                is_possible = can_all_be_met([*older, wishes[name]], healthy)
                assert (len(status.devices) == count) == is_possible, (seed, step, name)
                older.append((len(status.devices), text))
                met, short = met + is_possible, short + (not is_possible)
            assert len(given) == len(set(given)), seed
    assert met > short > 0
