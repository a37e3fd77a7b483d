import pytest
from msgspec.structs import replace

from gpupin.model.allocate.booking import book
from gpupin.model.cluster.dra import Claim
from gpupin.model.cluster.nodes import Offer
from gpupin.model.cluster.readings import Reading
from gpupin.model.formats import keys
from gpupin.model.reports.findings import Trouble, findings_on
from gpupin.settings import LedgerSettings, Mixing
from sandbox.hardware import H100, Machine
from tests.builders import GPU, SHARED, World, gpus, node_of, slice_of

NODE = gpus("n")
UUIDS = NODE.uuids
MIG = Machine("n").add(H100, slices=["3g.40gb", "1g.10gb", "1g.10gb"])


@pytest.fixture
def world():
    world = World(NODE, mixing=Mixing.ALLOW)
    world.read("n")
    return world


@pytest.mark.parametrize(
    ("memory", "percent", "busy"),
    [(13, 0, False), (98, 0, True), (0, 6, True), (None, 5, False), (None, None, False)],
)
def test_what_requests_as_busy(memory, percent, busy):
    assert Reading("GPU", memory_mib=memory, percent=percent).is_busy(LedgerSettings()) is busy


def test_requests_pins_and_outside_use_each_take_a_device(world):
    world.read("n", busy=[3])
    world.run("count", "n", gpus=1)
    world.run("pin", "n", pin=UUIDS[0])
    assert world.free("n") == 1


def test_a_pinned_device_is_not_free_although_idle_and_unnamed(world):
    world.run("pin", "n", pin=UUIDS[0])
    world.read("n", after=60)
    assert world.free("n") == 3


def test_a_device_that_is_pinned_cordoned_and_busy_requests_once(world):
    world.add(NODE, annotations={keys.CORDONED: UUIDS[0]})
    world.run("one", "n", pin=UUIDS[0], annotations=SHARED)
    world.run("two", "n", pin=UUIDS[0], annotations=SHARED)
    world.read("n", busy=[0])
    assert world.free("n") == 3


def test_a_cordoned_device_that_a_request_holds_requests_once(world):
    world.run("count", "n", gpus=1)
    world.add(NODE, annotations={keys.CORDONED: UUIDS[0]})
    world.read("n", busy=[0], named={0: "count"}, after=60)
    assert world.free("n") == 3


def test_a_request_explains_load_that_began_after_it_was_bound(world):
    world.run("count", "n", gpus=1)
    world.read("n", busy=[0])
    assert (world.free("n"), world.ledger.state("n").outside_use) == (3, 0)


def test_an_idle_count_never_explains_load_that_was_there_before(world):
    world.read("n", busy=[0])
    world.run("count", "n", gpus=1)
    world.read("n", busy=[0], after=80)
    assert world.free("n") == 2


def test_a_request_whose_device_is_known_explains_no_other(world):
    world.run("count", "n", gpus=1)
    world.read("n", busy=[2], named={0: "count"}, after=60)
    assert world.free("n") == 2


def test_a_series_that_names_an_ended_pod_or_the_exporter_holds_nothing(world):
    world.read("n", named={0: "succeeded", 1: "dcgm-exporter"})
    assert world.free("n") == 4


def test_a_series_does_not_locate_a_younger_pod_of_the_same_name(world):
    world.run("web-0", "n", gpus=1)
    world.read("n", named={0: "web-0"}, after=10)
    assert world.resource("n").unlocated_pods
    world.read("n", named={1: "web-0"}, after=40)
    assert [d.held_by_request for d in world.resource("n").devices] == [False, True, False, False]


@pytest.mark.parametrize("holder", [{"gpus": 1}, {"pin": UUIDS[0]}])
def test_a_device_is_free_when_its_holder_ends_until_a_newer_reading_says_otherwise(world, holder):
    world.run("job", "n", **holder)
    world.read("n", busy=[0], after=60)
    world.end("job")
    world.read("n", busy=[0], after=40)
    assert world.free("n") == 4
    world.read("n", busy=[0], after=10)
    assert world.free("n") == 3


def test_a_request_that_takes_over_a_busy_device_explains_it(world):
    world.run("first", "n", gpus=1)
    world.read("n", busy=[0], after=60)
    world.end("first")
    world.run("second", "n", gpus=1)
    world.read("n", busy=[0], after=60)
    assert world.free("n") == 3


@pytest.mark.parametrize("taken_over", [0, 1])
def test_one_device_going_idle_is_credited_to_only_one_of_two_ended_requests(world, taken_over):
    world.run("a", "n", gpus=1)
    world.run("b", "n", gpus=1)
    world.read("n", busy=[0, 1], after=60)
    world.end("a")
    world.run("next", "n", gpus=1)
    world.end("b")
    world.read("n", busy=[taken_over])
    world.read("n", busy=[taken_over], after=60)
    assert world.free("n") == 3


@pytest.mark.parametrize("taken_over", [0, 1])
def test_a_wrong_guess_at_whose_device_was_taken_over_strands_nothing(world, taken_over):
    world.run("a", "n", gpus=1)
    world.run("b", "n", gpus=1)
    world.read("n", busy=[0, 1], after=60)
    world.end("a")
    world.run("next", "n", gpus=1)
    world.read("n", busy=[0, 1], after=60)
    world.end("b")
    world.read("n", busy=[taken_over], after=60)
    assert world.free("n") == 3


def test_the_end_of_a_request_does_not_excuse_outside_use_beside_it(world):
    world.run("job", "n", gpus=1)
    world.read("n", busy=[0, 3], after=60)
    world.end("job")
    assert world.free("n") == 3
    world.read("n", busy=[3])
    assert world.free("n") == 3


def test_outside_use_is_remembered_under_a_request_that_was_given_its_device(world):
    world.read("n", busy=[0])
    world.run("unlucky", "n", gpus=1)
    world.read("n", busy=[0], named={0: "unlucky"}, after=60)
    assert world.free("n") == 3
    world.end("unlucky")
    assert world.free("n") == 3


def test_after_a_restart_only_requests_older_than_the_lag_explain_load():
    world = World(NODE)
    world.run("job", "n", gpus=1)
    world.read("n", busy=[0])
    assert world.free("n") == 2
    world.read("n", busy=[0], after=50)
    assert world.free("n") == 3


@pytest.mark.parametrize(
    ("age", "onset", "free"),
    [(10, 5, 3), (10, 20, 2), (60, 80, 3)],
    ids=["its own load", "load from before it", "it may have followed another pod"],
)
def test_knowing_when_a_device_went_busy_lets_a_new_request_explain_its_load(age, onset, free):
    world = World(NODE)
    world.run("job", "n", gpus=1)
    world.read("n", busy=[0], after=age)
    world.ledger.backdate({UUIDS[0]: world.now - onset})
    assert world.free("n") == free


def test_a_request_bound_long_after_a_restart_does_not_explain_load_from_before_it():
    world = World(NODE)
    world.read("n", busy=[0])
    world.read("n", busy=[0], after=60)
    world.run("job", "n", gpus=1)
    world.read("n", busy=[0], after=60)
    assert world.free("n") == 2


def test_readings_outlast_a_blip_and_then_the_node_is_unmeasured(world):
    world.read("n", busy=[0])
    world.ledger.observe("n", {}, world.now + 30)
    assert (world.free("n"), world.resource("n").measured) == (3, True)
    world.ledger.observe("n", {}, world.now + 91)
    assert (world.free("n"), world.resource("n").measured) == (4, False)


@pytest.mark.parametrize("allocatable", [3, 4])
def test_a_lost_device_requests_once_whether_or_not_the_plugin_has_noticed(world, allocatable):
    lost = Machine("n", [replace(NODE.gpus[0], lost=True), *NODE.gpus[1:]])
    world.ledger.directory.put_node(replace(node_of(lost), offers={GPU: Offer(4, allocatable)}))
    assert world.free("n") == 3


def test_replicas_are_not_compared_with_cards_and_use_costs_none():
    world = World()
    world.machines["n"] = card = gpus("n", 1)
    world.ledger.directory.put_node(replace(node_of(card), offers={f"{GPU}.shared": Offer(8, 8)}))
    world.run("job", "n", gpus=3, resource=f"{GPU}.shared")
    world.read("n", busy=[0])
    assert world.free_by_resource("n") == {f"{GPU}.shared": 5}


def test_a_pin_takes_all_the_replicas_of_its_device():
    world = World(gpus("n", 2, replicas=4), mixing=Mixing.ALLOW)
    world.run("pin", "n", pin=UUIDS[0])
    assert world.free("n") == 4


@pytest.mark.parametrize("agent", [True, False])
def test_mixed_mig_has_a_request_per_profile(agent):
    world = World()
    world.add(MIG, agent=agent)
    world.read("n", busy=[1])
    free = world.free_by_resource("n")
    assert free == {"nvidia.com/mig-3g.40gb": 1, "nvidia.com/mig-1g.10gb": 1}


def test_single_mig_requests_slices_as_gpus():
    world = World(Machine("n", mig_strategy="single").add(H100, slices=["1g.10gb"] * 7))
    world.read("n", busy=[2, 5])
    assert world.free("n") == 5


def test_one_label_set_by_hand_does_not_shrink_the_node():
    world = World(mixing=Mixing.ALLOW)
    world.add(NODE, agent=False, labels={keys.UUID_LABEL + UUIDS[0]: ""})
    world.run("pin", "n", pin=UUIDS[0])
    assert (world.free("n"), world.resource("n").measured) == (3, False)


@pytest.mark.parametrize("host", ["n", "other", "localhost", "dcgm-exporter-x7k2p", None])
def test_series_join_by_uuid_whatever_their_host_label(world, host):
    world.add(gpus("other"), agent=False)
    assert world.ledger.directory.nodes_showing(Reading(UUIDS[0], host=host)) == ("n",)


def test_only_a_node_without_inventory_joins_by_host(world):
    world.add(gpus("bare"), agent=False)
    assert world.ledger.directory.nodes_showing(Reading("GPU-new", host="bare")) == ("bare",)
    assert world.ledger.directory.nodes_showing(Reading("GPU-new", host="n")) == ()


def test_pods_that_are_seen_before_their_node_count_and_nothing_is_left_after():
    world = World()
    world.run("early", "n", gpus=3)
    world.add(NODE)
    assert world.free("n") == 1
    world.ledger.directory.drop_node("n")
    world.end("early")
    assert world.ledger.node_names() == []


def test_collisions_and_missing_devices_are_found(world):
    for name in ("a", "b"):
        world.run(name, "n", pin=UUIDS[0])
        world.run(f"shares-{name}", "n", pin=UUIDS[1], annotations=SHARED)
    world.run("c", "n", pin=UUIDS[2])
    world.run("count", "n", gpus=1)
    world.run("stray", "n", pin=gpus("elsewhere").uuids[0])
    world.read("n", named={2: "count"}, after=60)
    found = [(f.trouble, [p.name for p in f.pods]) for f in findings_on(world.ledger, "n")]
    assert found == [
        (Trouble.COLLISION, ["a", "b"]),
        (Trouble.COLLISION, ["c", "count"]),
        (Trouble.GONE, ["stray"]),
    ]


def test_on_a_dra_node_claims_count_and_a_pin_closes_nothing():
    world = World()
    world.ledger.put_claim(
        "theirs", Claim("theirs", ("n/gpu-1", "n/gpu-2"), ("unbound",)), world.now
    )
    world.add(gpus("n", uses_dra=True), agent=False)
    world.run("pin", "n", annotations={keys.CLAIMED_PINS: f'{{"main": "{UUIDS[0]}"}}'})
    world.ledger.put_claim("ours", Claim("ours", ("n/gpu-0",), ("pin",)), world.now)
    world.read("n", busy=[0, 1])
    assert world.free("n", keys.DRA_GPU_CLASS) == 1
    assert not list(findings_on(world.ledger, "n"))
    world.ledger.put_claim("theirs", None, world.now)
    assert world.free("n", keys.DRA_GPU_CLASS) == 3


def test_only_the_newest_generation_of_a_dra_pool_requests():
    world = World()
    world.add(gpus("n", uses_dra=True), agent=False)
    newer = replace(slice_of(gpus("n", 2, uses_dra=True)), name="newer", generation=2)
    world.ledger.directory.put_slice(newer)
    assert list(world.ledger.directory.nodes["n"].devices) == UUIDS[:2]


@pytest.mark.parametrize("agent", [True, False])
def test_devices_that_the_plugin_calls_unhealthy_are_not_free(agent):
    world = World()
    world.ledger.directory.put_node(replace(node_of(NODE, agent=agent), offers={GPU: Offer(4, 2)}))
    assert world.free("n") == 2


def test_a_pin_waits_for_a_device_whose_load_a_request_explains(world):
    world.run("job", "n", gpus=1)
    world.read("n", busy=[0])
    assert "in use by a pod" in world.refusal("n", pin=UUIDS[0])
    assert world.refusal("n", pin=UUIDS[1]) is None


def test_the_last_reading_of_a_lost_device_is_not_taken_for_a_pods_load(world):
    world.add(Machine("n", [replace(NODE.gpus[0], lost=True), *NODE.gpus[1:]]))
    world.run("job", "n", gpus=1)
    world.read("n", busy=[0])
    world.read("n", busy=[0, 1])
    assert world.free("n") == 2


def test_a_job_that_ended_before_any_reading_showed_it_is_not_outside_use(world):
    world.run("short", "n", gpus=1)
    world.end("short")
    world.read("n", busy=[2], after=20)
    assert world.free("n") == 4


def test_a_pod_keeps_the_time_of_its_booking_whatever_time_the_api_gives(world):
    world.read("n", busy=[0])
    world.wait(0.5)
    pod = world.pod("job", gpus=1)
    book(world.ledger, pod, "n", world.now)
    assert world.free("n") == 2, "load from before the booking is not the pod's"
    world.ledger.put_pod(replace(pod, node="n", bound_at=world.now - 1))
    assert world.free("n") == 2


def test_outside_use_that_stops_as_one_pod_follows_another_strands_nothing(world):
    world.run("first", "n", gpus=2)
    world.read("n", busy=[0, 1, 2], after=60)
    world.end("first")
    world.run("next", "n", gpus=1)
    world.read("n", busy=[0])
    world.read("n", busy=[0], after=60)
    assert world.free("n") == 3


def test_short_jobs_that_follow_each_other_are_not_outside_use_under_the_next(world):
    world.run("first", "n", gpus=4)
    world.end("first")
    world.run("second", "n", gpus=4)
    world.read("n", busy=range(4), after=20)
    world.end("second")
    world.read("n", busy=range(4), after=30)
    assert world.free("n") == 4
    world.run("low", "n", gpus=2)
    world.read("n", busy=[0, 1], named={0: "low", 1: "low"}, after=60)
    assert world.fits_without(["low"], "n", gpus=4)


def test_a_guess_at_one_ended_pods_device_does_not_cost_another_its_own(world):
    world.run("known", "n", gpus=1)
    world.run("short", "n", gpus=1)
    world.read("n", busy=[0, 1], after=30)
    world.end("short")
    world.read("n", busy=[0, 1], named={0: "known"}, after=20)
    world.end("known")
    assert world.free("n") == 4


def test_a_pin_waits_until_readings_tell_an_ended_pods_load_from_outside_use(world):
    world.run("job", "n", gpus=1)
    world.read("n", busy=[0, 3], after=60)
    world.end("job")
    assert all("busy outside" in world.refusal("n", pin=UUIDS[each]) for each in (0, 3))
    world.read("n", busy=[0])
    assert "busy outside" in world.refusal("n", pin=UUIDS[0])
    assert world.refusal("n", pin=UUIDS[3]) is None


@pytest.mark.parametrize("pause", [1, 20, 50])
def test_outside_use_in_the_first_reading_is_not_put_down_to_a_pod_that_came_later(pause):
    world, placed = World(gpus("n", 3)), 0
    world.read("n", busy=[0, 1])
    for number in range(6):
        world.wait(1)
        placed += book(world.ledger, world.pod(f"job-{number}", gpus=1), "n", world.now) is None
        world.read("n", busy=[0, 1], after=pause)
    assert placed == 1
