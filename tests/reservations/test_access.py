"""Who may have a reserved device, and in which order a pod takes devices."""

import pytest

from gpupin.model.formats import keys
from sandbox.hardware import A100, H100, Machine
from scheduler_ext.filter.owners_first import PATIENCE_SECONDS
from tests.builders import GPU, gpus, in_pairs
from tests.eviction.contest import HIGH
from tests.reservations.campus import BORROWS, HOUR, OWNER, RESERVED, Campus


@pytest.fixture
def world():
    world = Campus()
    world.reserve(devices=world.uuids(2, 3), lend=True)
    return world


def passes(world, **fields):
    return world.placement.filter(world.pod(**fields), list(world.machines), world.now).passed


def test_an_owner_takes_its_own_devices_first_and_a_stranger_none(world):
    assert [world.gets(gpus=n, **OWNER) for n in (2, 3)] == [[2, 3], [0, 2, 3]]
    assert world.gets(pin=world.uuid(3), **OWNER) == [3]
    assert (world.gets(gpus=2), world.refusal("n", gpus=3)) == ([0, 1], RESERVED)
    assert "reserved for other namespaces (reservation lab)" in world.refusal(
        "n", pin=world.uuid(3)
    )


def test_a_borrower_takes_open_devices_first_and_only_then_is_a_borrower(world):
    small, large = (world.allocate("n", gpus=n, annotations=BORROWS) for n in (2, 3))
    assert (small.borrowed_from, large.borrowed_from) == ((), ("lab",))
    assert world.gets(gpus=3, annotations=BORROWS) == [0, 1, 2]
    assert world.allocate("n", pin=world.uuid(3), annotations=BORROWS).borrowed_from == ("lab",)


@pytest.mark.parametrize(
    ("lend", "label", "annotation", "borrows"),
    [
        (True, False, "true", True),
        (True, True, None, True),
        (True, True, "false", False),
        (True, True, "yes", False),
        (True, False, None, False),
        (False, True, "true", False),
    ],
)
def test_borrowing_takes_consent_on_both_sides(lend, label, annotation, borrows):
    world = Campus()
    world.reserve(nodes=["n"], lend=lend)
    assert passes(world, gpus=1) == [], "this fills the cache"
    world.ledger.directory.set_borrowing("team", consents=label)
    annotations = {keys.BORROW: annotation} if annotation else None
    assert passes(world, gpus=1, annotations=annotations) == ["n"] * borrows
    assert passes(world, gpus=1, namespace="other") == []


def test_a_pod_that_is_refused_decides_nothing_for_the_next_of_its_namespace():
    world = Campus()
    world.reserve(nodes=["n"], start=HOUR)
    assert passes(world, gpus=1) == []
    assert passes(world, gpus=1, activeDeadlineSeconds=60) == ["n"]
    world.reserve(nodes=["n"], lend=True)
    assert passes(world, gpus=1) == []
    assert passes(world, gpus=1, annotations=BORROWS) == ["n"]


def test_nobody_borrows_with_preemption_off():
    world = Campus(preemption=False)
    world.reserve(nodes=["n"], lend=True)
    assert world.refusal("n", gpus=1, annotations=BORROWS) == RESERVED


def test_the_order_holds_across_nodes_whatever_the_scheduler_would_prefer():
    world = Campus(machines=[gpus("own"), gpus("open"), gpus("lent")])
    world.reserve(nodes=["own"])
    world.reserve("theirs", nodes=["lent"], namespaces=["speech"], lend=True)
    for node in ("own", "open", "lent"):
        assert passes(world, gpus=4, annotations=BORROWS, **OWNER) == [node]
        world.occupy(f"on-{node}", 0, node=node, **OWNER)


def test_an_nvlink_set_is_taken_from_the_own_devices_only_if_they_have_one():
    world, linked = Campus(machines=[in_pairs(gpus("n"))]), {"gpupin.io/nvlink": "required"}
    world.reserve(devices=world.uuids(2, 3))
    assert world.gets(gpus=2, annotations=linked, **OWNER) == [2, 3]
    world.occupy("first", 3, **OWNER)
    assert world.gets(gpus=2, annotations=linked, **OWNER) == [0, 1]


@pytest.mark.parametrize(("deadline", "fits"), [(None, False), (1700, True), (1780, False)])
def test_while_it_is_preparing_a_stranger_must_be_sure_to_end_before_the_start(deadline, fits):
    world = Campus()
    assert world.reserve(nodes=["n"], start=HOUR + 1800).phase == "Scheduled"
    assert passes(world, gpus=1) == ["n"]
    world.wait(HOUR)
    assert world.status().phase == "Preparing"
    assert passes(world, gpus=1, activeDeadlineSeconds=deadline) == ["n"] * fits
    assert passes(world, gpus=1, **OWNER) == ["n"]


def test_its_end_an_edit_and_its_deletion_take_effect_at_once():
    world = Campus()
    world.reserve(nodes=["n"], end=HOUR)
    assert world.free("n") == 0
    world.reserve(devices=world.uuids(0), end=HOUR)
    assert world.free("n") == 3
    world.wait(HOUR)
    assert (world.status().phase, world.free("n")) == ("Ended", 4)
    world.reserve(nodes=["n"])
    world.unreserve()
    assert world.free("n") == 4


def test_a_device_stays_with_the_active_reservation_until_the_next_one_starts():
    world = Campus()
    world.reserve("first", nodes=["n"], end=1800)
    assert world.reserve(nodes=["n"], start=1799, namespaces=["speech"]).shortfall() is None
    for owner in ("vision", "speech"):
        assert [n for n in ("vision", "speech") if passes(world, gpus=1, namespace=n)] == [owner]
        world.wait(1800)
        world.review()


@pytest.mark.parametrize("mode", [keys.FENCE_MODE, None])
def test_without_mode_exact_a_whole_node_serves_requests_and_a_part_only_pins(mode):
    world = Campus(mode)
    world.read("n")
    assert world.reserve(nodes=["n"], lend=True).shortfall("ServesRequests") is None
    assert (world.refusal("n", gpus=4, **OWNER), world.refusal("n", gpus=1)) == (None, RESERVED)
    assert world.allocate("n", gpus=1, annotations=BORROWS).borrowed_from == ("lab",)

    status = world.reserve(devices=world.uuids(2, 3), lend=True)
    assert "gpupin relay enable n --mode exact" in status.shortfall("ServesRequests").message
    assert "reserved for pins only" in world.refusal("n", gpus=3, **OWNER)
    assert world.refusal("n", pin=world.uuid(3), **OWNER) is None
    assert "reserved" in world.refusal("n", pin=world.uuid(3), annotations=BORROWS)


def test_nothing_is_lent_where_no_borrowers_devices_could_be_known():
    world = Campus(None)
    world.reserve(nodes=["n"], lend=True)
    assert world.refusal("n", gpus=1, annotations=BORROWS) == RESERVED


def test_while_an_exact_relay_is_away_strangers_keep_off_its_node(world):
    world.add(world.machines["n"], labels={keys.RELAY_LABEL: keys.EXACT_MODE})
    assert (world.refusal("n", gpus=1), world.refusal("n", gpus=1, **OWNER)) == (RESERVED, None)


def test_a_cards_slices_go_with_it():
    machine = Machine("n").add(A100).add(H100, slices=["1g.10gb", "1g.10gb"])
    world, slices = Campus(machines=[machine]), "nvidia.com/mig-1g.10gb"
    assert world.reserve(devices=[machine.gpus[1].uuid]).gpus == 1
    assert world.free_by_resource("n") == {GPU: 1, slices: 0}
    assert world.refusal("n", gpus=2, resource=slices, **OWNER) is None


def test_nobody_borrows_what_a_waiting_owner_could_start_on_until_that_proves_stuck(world):
    world.occupy("open", 0, 1)
    world.pend("owner", gpus=1, **OWNER)
    borrower = {"gpus": 1, "annotations": BORROWS, "priority": HIGH}
    assert (passes(world, **borrower), world.placement.owners_first.has_let_go(world.now)) == (
        [],
        False,
    )
    world.wait(PATIENCE_SECONDS)
    assert (passes(world, **borrower), world.placement.owners_first.has_let_go(world.now)) == (
        ["n"],
        True,
    )


def test_an_owner_that_could_not_start_there_keeps_no_borrower_off(world):
    world.occupy("open", 0, 1)
    world.pend("owner", gpus=3, **OWNER)
    assert passes(world, gpus=1, annotations=BORROWS) == ["n"]


def test_a_pin_that_waits_to_borrow_holds_nothing_against_owners(world):
    world.occupy("first", 3, **OWNER)
    world.refused(pin=world.uuid(2, 3), annotations=BORROWS)
    assert world.gets(gpus=1, **OWNER) == [2]
