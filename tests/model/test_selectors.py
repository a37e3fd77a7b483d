"""Which devices a selector takes, and on which nodes a pod with one fits."""

import itertools

import msgspec
import pytest
from msgspec.structs import replace

from gpupin.model.allocate.booking import allocate_on, book
from gpupin.model.allocate.refusals import Code
from gpupin.model.cluster.selector_annotations import read_selector
from gpupin.model.formats import keys
from gpupin.model.reports.availability import availability
from gpupin.model.reports.findings import Trouble, findings_of_waiting_pods, findings_on
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.settings import Strategy
from sandbox.hardware import A100, H100, L4, Card, Machine
from sandbox.pods import container
from tests.builders import GPU, World, gpus, in_pairs, with_relay

MIXED = Machine("n").add(A100, 2).add(L4).add(H100)
MIXED.add(Card("NVIDIA A10", 23028)).add(Card("NVIDIA L40S", 46068))
U = MIXED.uuids
PAIRS = in_pairs(gpus("n", 6))
NVLINK = {"gpupin.io/nvlink": "required"}


def exact(machine=MIXED, **options):
    world = World()
    world.add(machine, **with_relay(machine, "exact", **options))
    return world


def positions(world, assignment):
    uuids = world.machines["n"].uuids
    return [[uuids.index(uuid) for uuid in each.uuids] for each in assignment.containers]


def by_plugin(uuid):
    """A pin as the webhook admits it for a node in mode `exact`."""
    limits = {GPU: "1", keys.RELAY_RESOURCE: "1"}
    return {"containers": [container(pin=uuid, resources={"limits": limits})]}


@pytest.mark.parametrize(
    ("annotations", "matching"),
    [
        ({"gpupin.io/model": " a100 ,H100,"}, [0, 1, 3]),
        ({"gpupin.io/model": "A10, L4"}, [2, 4]),
        ({"gpupin.io/model": "A100 80GB, H100 80GB"}, [3]),
        ({"gpupin.io/min-memory": "40GB"}, [0, 1, 3, 5]),
        ({"gpupin.io/min-memory": "40Gi"}, [0, 1, 3, 5]),
        ({"gpupin.io/min-memory": "40.5 GiB"}, [3, 5]),
        ({"gpupin.io/min-memory": "80G"}, [3]),
        ({"gpupin.io/min-memory": "80Gi"}, []),
        ({"gpupin.io/one-of": f"{U[1].upper()}, {U[2]}"}, [1, 2]),
        ({"gpupin.io/exclude": f"l4, {U[0]}"}, [1, 3, 4, 5]),
        ({"gpupin.io/one-of": f"{U[0]},{U[1]}", "gpupin.io/exclude": U[0]}, [1]),
        ({"gpupin.io/model": " ", "nvidia.com/use-gputype": ","}, [0, 1, 2, 3, 4, 5]),
        ({"nvidia.com/use-gputype": "a10"}, [0, 1, 4]),
        ({"nvidia.com/nouse-gputype": "A10, L4"}, [3]),
        ({"nvidia.com/use-gpuuuid": f"{U[0]}, {U[1].upper()}"}, [0]),
        ({"nvidia.com/use-gputype": "A100", "nvidia.com/nouse-gpuuuid": U[0]}, [1]),
    ],
)
def test_the_devices_that_will_do(annotations, matching):
    world = exact()
    if matching:
        found = world.allocate("n", gpus=len(matching), annotations=annotations)
        assert positions(world, found) == [matching]
    assert world.refusal("n", gpus=len(matching) + 1, annotations=annotations)


def test_a_slice_has_its_cards_model_and_uuid_and_its_own_memory():
    card = Machine("n", mig_strategy="single").add(H100, 2, slices=["3g.40gb", "1g.10gb"])
    world = exact(card)
    wanted = {"model": "H100", "min-memory": "20GB", "exclude": card.gpus[0].uuid}
    annotations = {f"gpupin.io/{key}": value for key, value in wanted.items()}
    assert positions(world, world.allocate("n", gpus=1, annotations=annotations)) == [[2]]


@pytest.mark.parametrize("key", ["model", "exclude", "min-memory"])
def test_what_is_not_known_of_a_device_never_passes(key):
    world = World()
    world.add(MIXED, agent=False, **with_relay(MIXED, "exact"))
    assert world.allocate("n", gpus=1, annotations={f"gpupin.io/{key}": "1G"}).code is Code.NO_MATCH


@pytest.mark.parametrize(
    ("key", "text", "advice"),
    [
        ("min-memory", "40", '"40GB" or "40Gi"'),
        ("min-memory", "24 gigs", '"24GB" or "24Gi"'),
        ("min-memory", "16gb", '"16GB"'),
        ("min-memory", "-1GB", '"40GB"'),
        ("model", U[0], "List UUIDs in gpupin.io/one-of"),
        ("model", "A100|H100", '"A100, H100"'),
        ("model", "A100," * 33, "Shorten it"),
        ("one-of", U[0][:12], "GPU-<uuid>"),
        ("one-of", f"{U[0]}," * 900, "Shorten it"),
        ("exclude", f"L4, {U[0][4:]}", "GPU-<uuid>"),
        ("nvlink", "true", '"required"'),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_selector_says_the_form_and_fits_no_node(key, text, advice):
    refusal = exact().allocate("n", gpus=1, annotations={f"gpupin.io/{key}": text})
    assert (refusal.code, f"gpupin.io/{key}" in refusal.cause) == (Code.MALFORMED_SELECTOR, True)
    assert advice in refusal.remedy


def test_a_waiting_pod_is_told_which_part_is_unmet():
    world = exact()
    world.read("n", busy=[3])
    annotations = {"gpupin.io/model": "A100, H100", "gpupin.io/min-memory": "60GB"}
    assert world.refusal("n", gpus=1, annotations=annotations) == (
        'had too few free nvidia.com/gpu that match gpupin.io/min-memory "60GB"'
    )
    assert world.refusal("n", gpus=2, annotations=annotations) == (
        'had too few nvidia.com/gpu that match gpupin.io/min-memory "60GB"'
    )


@pytest.mark.parametrize("relay", [None, "fence"])
@pytest.mark.parametrize(
    ("machine", "annotations", "amount", "fits"),
    [
        (gpus("n"), {"gpupin.io/model": "A100"}, 2, True),
        (MIXED, {"gpupin.io/model": "A100"}, 1, False),
        (gpus("n"), {"nvidia.com/nouse-gpuuuid": U[0]}, 1, False),
        (in_pairs(gpus("n", 2)), NVLINK, 2, True),
        (PAIRS, NVLINK, 2, False),
        (PAIRS, NVLINK, 1, True),
        (PAIRS, {"nvidia.com/numa-bind": "true"}, 2, False),
        (PAIRS, {"nvidia.com/numa-bind": "yes"}, 2, True),
    ],
)
def test_where_the_kubelet_picks_every_device_must_do(relay, machine, annotations, amount, fits):
    world = World()
    world.add(machine, **with_relay(machine, relay) if relay else {})
    outcome = world.allocate("n", gpus=amount, annotations=annotations)
    assert getattr(outcome, "code", None) is (None if fits else Code.KUBELET_MAY_PICK_OTHERS)
    assert not fits or not outcome.is_followed


def test_a_device_that_is_held_now_may_still_be_picked_but_a_hidden_one_not():
    world, only_l4 = World(), {"gpupin.io/model": "L4"}
    machine = Machine("n").add(A100).add(L4)
    world.add(machine, **with_relay(machine, "fence", {0: {"holders": ("job",)}}))
    assert world.allocate("n", gpus=1, annotations=only_l4).code is Code.KUBELET_MAY_PICK_OTHERS
    hidden = {0: {"reason": "cordoned", "hidden": True}}
    world.add(machine, **with_relay(machine, "fence", hidden, {keys.CORDONED: U[0]}))
    assert world.refusal("n", gpus=1, annotations=only_l4) is None


def test_nodes_whose_devices_are_unknown_or_claimed_by_dra_take_no_selector():
    world = World()
    world.add(gpus("bare"), agent=False)
    world.add(gpus("dra", uses_dra=True), agent=False)
    for node in ("bare", "dra"):
        assert (world.refusal(node, gpus=1) is None) == (node != "dra")
        assert world.refusal(node, gpus=1, annotations={"gpupin.io/exclude": U[0]})


def test_links_decide_with_no_selector_and_are_required_with_one():
    world = exact(PAIRS)
    world.read("n", busy=[0, 2])
    assert positions(world, world.allocate("n", gpus=2)) == [[4, 5]]
    assert positions(world, world.allocate("n", gpus=1)) == [[1]]
    world.read("n", busy=[0, 2, 4])
    assert world.refusal("n", gpus=2) is None
    assert "match gpupin.io/nvlink" in world.refusal("n", gpus=2, annotations=NVLINK)


def test_each_container_gets_a_linked_set_of_its_own():
    world, containers = exact(PAIRS), [container(name, gpus=2) for name in "ab"]
    found = world.allocate("n", containers=containers, annotations=NVLINK)
    assert positions(world, found) == [[0, 1], [2, 3]]


def test_with_an_init_container_the_pods_devices_come_from_one_set():
    world = exact(PAIRS)
    world.read("n", busy=[0])
    asked = world.pod(gpus=2, initContainers=[container("i", gpus=1)], annotations=NVLINK)
    assert positions(world, allocate_on(world.ledger, asked, "n", world.now)) == [[2], [2, 3]]
    assert book(world.ledger, asked, "n", world.now) is None
    assert list(world.ledger.placed_pod(asked.uid).assigned.devices().values()) == [1, 1]


def test_numa_bind_keeps_a_container_on_one_numa_node():
    world, bound = exact(PAIRS), {"nvidia.com/numa-bind": "True"}
    world.read("n", busy=[0])
    assert positions(world, world.allocate("n", gpus=2, annotations=bound)) == [[2, 3]]
    assert "nvidia.com/numa-bind" in world.refusal("n", gpus=3, annotations=bound)


@pytest.mark.parametrize(
    ("annotations", "strategy"),
    [
        ({"hami.io/node-scheduler-policy": "spread"}, Strategy.SPREAD),
        ({"hami.io/node-scheduler-policy": "other"}, Strategy.BINPACK),
        ({"hami.io/node-scheduler-policy": "spread", keys.STRATEGY: "binpack"}, Strategy.BINPACK),
    ],
)
def test_hamis_node_policy_is_a_strategy(annotations, strategy):
    assert World().pod(gpus=1, annotations=annotations).strategy is strategy


def test_a_booked_pod_holds_its_assignment_at_once_and_keeps_it_when_booked_again():
    world = exact()
    first = world.pod("first", gpus=1, annotations={"gpupin.io/model": "A100"})
    book(world.ledger, first, "n", world.now)
    assert msgspec.json.decode(world.ledger.placed_pod("first").assigned.encode()) == {
        "version": 1,
        "containers": [{"name": "main", "resource": GPU, "devices": [U[0]], "binding": True}],
    }
    assert positions(
        world, world.allocate("n", gpus=1, annotations={"gpupin.io/model": "A100"})
    ) == [[1]]
    assert world.refusal("n", **by_plugin(U[1])) is None, "a pin need not wait for the relay"
    world.read("n", busy=[0])
    book(world.ledger, first, "n", world.now)
    assert list(world.ledger.placed_pod("first").assigned.devices()) == [U[0]]


def test_what_the_relay_reports_replaces_a_preference():
    world = exact()
    book(world.ledger, world.pod("job", gpus=1), "n", world.now)
    assert not world.ledger.placed_pod("job").assigned.containers[0].binding
    world.add(MIXED, **with_relay(MIXED, "exact", {2: {"holders": ("job",)}}))
    assert positions(world, world.allocate("n", gpus=5)) == [[0, 1, 3, 4, 5]]


def test_a_selector_waits_for_a_starting_pod_that_has_no_assignment():
    world = exact()
    world.run("from-another-scheduler", "n", gpus=1)
    assert world.refusal("n", gpus=1) is None
    assert "not known yet" in world.refusal("n", gpus=1, annotations={"gpupin.io/model": "A100"})


def test_a_pin_with_the_webhooks_limits_is_binding_and_closes_nothing():
    world = exact()
    book(world.ledger, world.pod("pin", **by_plugin(U[3])), "n", world.now)
    world.confirm("pin")
    (assigned,) = world.ledger.placed_pod("pin").assigned.containers
    assert (assigned.devices, assigned.binding, world.free("n")) == ((U[3],), True, 5)
    assert list(findings_on(world.ledger, "n")) == []


@pytest.mark.parametrize("mode", [None, "fence"])
def test_such_a_pin_must_be_made_anew_once_its_node_has_left_the_mode(mode):
    world = exact()
    world.pend("pin", **by_plugin(U[3]))
    assert list(findings_of_waiting_pods(world.ledger)) == []
    world.add(MIXED, **with_relay(MIXED, mode) if mode else {})
    assert "create the pod anew" in world.refusal("n", **by_plugin(U[3]))
    (finding,) = findings_of_waiting_pods(world.ledger)
    assert finding.trouble is Trouble.MUST_BE_RECREATED


def test_such_a_pin_only_waits_while_the_relay_restarts():
    world = exact()
    world.ledger.directory.put_node(replace(world.ledger.directory.nodes["n"], relay=None))
    assert world.allocate("n", **by_plugin(U[3])).code is Code.RELAY_NOT_DONE


def test_a_wrong_device_after_a_bypass_is_found():
    world = exact()
    book(world.ledger, world.pod("job", gpus=1, annotations={"gpupin.io/model": "L4"}), "n", 0)
    world.add(MIXED)
    world.read("n", named={2: "job"})
    assert list(findings_on(world.ledger, "n")) == []
    world.read("n", named={0: "job"})
    assert [(f.trouble, f.uuid) for f in findings_on(world.ledger, "n")] == [
        (Trouble.WRONG_GPU, U[0])
    ]


def test_free_and_explain_take_the_selector():
    world, annotations = exact(), {"gpupin.io/model": "A100"}
    world.add(Machine("other").add(L4, 8))
    rows = node_rows(View(world.ledger, world.now), read_selector(annotations))
    models = availability(rows, None)[GPU].models
    assert {name: room.total for name, room in models.items()} == {A100.model: 2}
    (chosen,) = world.allocate("n", gpus=2, annotations=annotations).containers
    assert list(chosen.uuids) == U[:2]


def in_groups(*sizes):
    """Each group of GPUs is a NUMA node, and joined by NVLink throughout."""
    machine = gpus("n", sum(sizes))
    group_of = [group for group, size in enumerate(sizes) for _ in range(size)]
    for at, gpu in enumerate(machine.gpus):
        peers = (u for other, u in enumerate(machine.uuids) if group_of[other] == group_of[at])
        nvlinks = {uuid: 4 for uuid in peers if uuid != gpu.uuid}
        machine.gpus[at] = replace(gpu, numa_node=group_of[at], nvlinks=nvlinks)
    return machine, group_of


@pytest.mark.parametrize("annotations", [{"nvidia.com/numa-bind": "true"}, NVLINK])
@pytest.mark.parametrize(
    ("sizes", "amounts"), [((3, 2), (2, 3)), ((2, 3), (3, 2)), ((7, 6), (4, 3, 3, 3))]
)
def test_containers_fit_in_whatever_order_they_are_written(annotations, sizes, amounts):
    machine, group_of = in_groups(*sizes)
    world = exact(machine)
    for order in set(itertools.permutations(amounts)):
        containers = [container(f"c{at}", gpus=amount) for at, amount in enumerate(order)]
        found = positions(
            world, world.allocate("n", containers=containers, annotations=annotations)
        )
        assert tuple(map(len, found)) == order
        assert sorted(at for each in found for at in each) == list(range(sum(sizes)))
        assert all(len({group_of[at] for at in each}) == 1 for each in found)


def test_containers_that_fit_in_no_order_are_refused():
    containers = [container(name, gpus=2) for name in "abc"]
    world, bound = exact(in_groups(3, 3)[0]), {"nvidia.com/numa-bind": "true"}
    assert "numa-bind" in world.refusal("n", containers=containers, annotations=bound)
