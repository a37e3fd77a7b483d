"""Which devices the kubelet is shown, and when."""

import uuid

import msgspec
import pytest

from gpupin.model.formats.relay_status import GRACE_SECONDS, MAX_REPLICAS, RelayDevice
from node_agent.relay import admission
from node_agent.relay.fence import MAX_GRACE_SECONDS
from node_agent.relay.holders import Replica
from tests.builders import gpus
from tests.relay.node import GPU, GPUS, TICK, A, B, C, D, Node


@pytest.fixture
def node():
    return Node()


def test_a_pin_hides_its_device_at_once_and_until_it_ends(node):
    pin = node.bind("pin", pins=(A,))
    assert node.shown == {B, C, D}
    assert node.device(A) == RelayDevice(
        uuid=A, resource=GPU, pinned_by=("pin",), reason="pinned", hidden=True
    )
    node.end(pin)
    assert (node.shown, node.device(A)) == (set(GPUS), RelayDevice(uuid=A, resource=GPU))


@pytest.mark.parametrize("reason", ["cordoned", "reserved", "lost"])
def test_a_reason_is_published_a_grace_before_its_device_is_hidden(node, reason):
    node.restrict(**{reason: [A]})
    node.wait(GRACE_SECONDS - TICK)
    assert (node.device(A).reason, node.device(A).hidden, node.refusal(A)) == (reason, False, None)
    node.wait(TICK)
    assert (node.shown, node.device(A).hidden, node.refusal(A)) == ({B, C, D}, True, reason)


def test_the_grace_starts_when_the_write_succeeds_but_does_not_wait_for_ever(node):
    node.api_is_up = False
    node.restrict(cordoned=[A])
    node.wait(MAX_GRACE_SECONDS - TICK)
    assert A in node.shown
    node.wait(TICK)
    assert A not in node.shown


def test_hidden_says_what_the_kubelet_believes_in_both_directions(node):
    node.kubelet_listens = False
    pin = node.bind("pin", pins=(A,))
    assert (A in node.shown, node.device(A).hidden) == (False, False)
    node.kubelet_listens = True
    node.sync()
    node.kubelet_listens = False
    node.end(pin)
    assert (A in node.shown, node.device(A).hidden) == (True, True)


def test_a_held_device_is_hidden_only_when_its_pod_ends_and_then_at_once(node):
    job = node.run("job", A)
    node.restrict(cordoned=[A])
    node.wait(60)
    assert (A in node.shown, node.device(A).hidden) == (True, False)
    node.end(job)
    assert A not in node.shown


def test_only_as_many_stay_shown_as_bound_pods_need_to_be_admitted(node):
    job = node.bind("job", gpus=2)
    node.restrict(cordoned=[A, B, C])
    node.wait(60)
    assert (node.shown, node.refusal(A, job)) == ({A, D}, None)
    node.end(job)
    assert node.shown == {D}


def test_a_pod_that_was_bound_after_the_grace_cannot_inherit_a_cordoned_device(node):
    holder = node.run("holder", *GPUS)
    node.restrict(cordoned=[A])
    node.wait(GRACE_SECONDS)
    late = node.bind("late", gpus=4)
    assert node.refusal(A, late) == node.refusal(A) == "cordoned"
    node.end(holder)
    assert node.shown == {B, C, D}


def test_a_hidden_device_is_not_brought_back_for_a_pod_that_lacks_one(node):
    node.restrict(cordoned=GPUS)
    node.wait(GRACE_SECONDS)
    node.bind("job", gpus=1)
    assert node.shown == set()


def test_a_pinned_device_is_never_kept_for_an_ordinary_pod(node):
    job = node.bind("job", gpus=4)
    node.bind("pin", pins=(A,))
    assert (node.shown, node.refusal(A, job)) == ({B, C, D}, "pinned")


def test_a_pin_with_a_limit_is_booked_its_own_device_even_a_reserved_one(node):
    node.restrict(reserved=[C])
    node.wait(GRACE_SECONDS)
    pin, job = node.bind("pin", pins=(C,), gpus=1), node.bind("job", gpus=1)
    assert (node.shortlist(1, pin), node.refusal(C, pin)) == (([], [C]), None)
    assert (node.shortlist(1, job), node.refusal(C, job)) == (([], [A, B, D]), "pinned")
    node.allocate(pin, C)
    assert (node.device(C).holders, C in node.shown) == (("pin",), True)


def test_a_pin_that_was_booked_another_device_has_its_own_hidden(node):
    node.allocate(node.bind("pin", pins=(C,), gpus=1), A)
    assert node.shown == {A, B, D}


def test_every_replica_that_no_pod_holds_is_hidden():
    node = Node([A, B], replicas=3)
    node.run("job", f"{A}::1")
    node.restrict(cordoned=[A])
    node.wait(GRACE_SECONDS)
    assert node.shown == {f"{A}::1", f"{B}::0", f"{B}::1", f"{B}::2"}
    assert node.device(A) == RelayDevice(
        uuid=A, resource=GPU, replicas=3, holders=("job",), reason="cordoned", hidden=True
    )


def test_a_plugin_that_comes_back_is_never_shown_with_a_closed_device(node):
    node.fence.withdraw(GPU)
    node.restrict(cordoned=[A])
    node.plugin_reports()
    assert node.shown == {B, C, D}


def test_a_pause_gives_every_device_a_reason_and_hides_none(node):
    node.fence.paused = True
    node.wait(60)
    assert {(d.reason, d.hidden) for d in node.fence.status().devices} == {("restarting", False)}
    assert (node.shown, node.refusal(A)) == (set(GPUS), None)


def test_the_kubelet_is_steered_away_from_a_device_before_it_is_hidden(node):
    node.restrict(cordoned=[A, B])
    assert node.shortlist(2) == ([], [C, D])
    assert node.shortlist(3) == ([C, D], [A, B])


def test_no_pod_gets_a_device_that_the_kubelet_offers_though_another_pod_has_it(node):
    node.run("first", A)
    node.end(node.run("ended", B))
    second, taken, released = node.bind("second", gpus=1), Replica(GPU, A), Replica(GPU, B)
    lists = admission.shortlist(node.fence, [taken, released], 1, second, node.now)
    assert lists == ([], [released])
    assert admission.allocate(node.fence, [taken], second, node.now).reason == "in-use"


def test_nor_one_that_only_an_init_container_has_and_that_the_kubelet_does_not_list(node):
    first = node.bind("first", gpus=2)
    node.allocate(first, A, C, listed=False)
    node.allocate(first, C)
    node.admitted(first)
    node.end(node.run("ended", B))
    second, taken, released = node.bind("second", gpus=1), Replica(GPU, A), Replica(GPU, B)
    lists = admission.shortlist(node.fence, [taken, released], 1, second, node.now)
    assert lists == ([], [released])
    assert admission.allocate(node.fence, [taken], second, node.now).reason == "in-use"


def test_a_device_whose_pod_may_have_ended_is_picked_last_but_not_refused(node):
    """With no device listed, a pod has either ended or has GPUs in its init container alone."""
    first = node.bind("first", gpus=1)
    node.allocate(first, A, listed=False)
    node.admitted(first)
    node.end(node.run("ended", B))
    second, in_doubt, released = node.bind("second", gpus=1), Replica(GPU, A), Replica(GPU, B)
    lists = admission.shortlist(node.fence, [in_doubt, released], 1, second, node.now)
    assert lists == ([], [released])
    assert admission.allocate(node.fence, [in_doubt], second, node.now) is None


def test_a_released_device_is_picked_last_until_the_extender_has_had_time_to_see_it(node):
    job = node.run("job", A)
    node.api_is_up = False
    node.end(job)
    node.wait(60)
    assert node.shortlist(1) == ([], [B, C, D])
    assert node.shortlist(4) == ([B, C, D], [A])
    node.api_is_up = True
    node.wait(GRACE_SECONDS + TICK)
    assert node.shortlist(1) == ([], [A, B, C, D])


def test_a_hidden_device_is_not_let_through_in_the_grace_of_a_new_reason(node):
    node.plugin_reports(A)
    node.restrict(cordoned=[A])
    node.plugin_reports()
    assert A not in node.shown
    assert node.refusal(A, node.bind("job", gpus=1)) == "cordoned"


def test_a_node_at_the_limit_of_replicas_fits_into_its_annotations():
    node = Node([gpus("n").uuids[0]], replicas=MAX_REPLICAS)
    job = node.bind(str(uuid.uuid4()), gpus=MAX_REPLICAS)
    assert sum(map(len, node.shortlist(MAX_REPLICAS, job))) == MAX_REPLICAS
    node.allocate(job, *node.ids)
    assert 150_000 < len(msgspec.json.encode(node.fence.status())) < 200_000


def test_past_that_limit_the_relay_passes_everything_on_and_says_why():
    node = Node([A], replicas=23_000)
    job = node.bind("job", gpus=8000)
    certain, possible = node.shortlist(8000, job)
    assert (certain, len(possible)) == ([], 23_000)
    replicas = [Replica(GPU, id) for id in possible[:8000]]
    assert admission.allocate(node.fence, replicas, job, node.now) is None
    status = node.fence.status()
    assert (status.devices, "23,000 replicas" in status.problem) == ((), True)
