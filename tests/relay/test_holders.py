"""Who holds each device, whatever the kubelet's list leaves out."""

import pytest

from node_agent.relay.holders import MATCH_SECONDS, BoundPod, Replica
from tests.relay.node import GPU, A, B, C, Node


@pytest.fixture
def node():
    return Node()


def holders(node):
    return {d.uuid: " ".join(d.holders) for d in node.fence.status().devices if d.holders}


def test_pods_that_ran_before_the_relay_are_known_by_uid(node):
    node.listing["team/job"] = {Replica(GPU, A), Replica(GPU, B)}
    node.admitted(node.bind("uid", gpus=2, name="team/job"))
    assert holders(node) == {A: "uid", B: "uid"}


def test_init_containers_devices_are_held_until_the_pod_ends(node):
    job = node.bind("job", gpus=2)
    node.allocate(job, A, B, listed=False)
    assert node.fence.holders.being_admitted(GPU, [Replica(GPU, B)]) == job
    node.allocate(job, B)
    node.admitted(job)
    node.wait(60)
    assert holders(node) == {A: "job", B: "job"}
    node.end(job)
    assert holders(node) == {}


def test_a_burst_that_the_kubelet_hears_of_first_is_matched_in_order(node):
    for name, gpu in (("one", B), ("two", A), ("three", C)):
        node.allocate(BoundPod(name, name), gpu, listed=False)
    assert set(holders(node).values()) == {"unknown"}
    for name in ("one", "two", "three"):
        node.bind(name, gpus=1)
    assert holders(node) == {B: "one", A: "two", C: "three"}


def test_a_bound_pod_that_the_kubelet_has_not_heard_of_is_not_the_one_being_admitted(node):
    node.bind("later", gpus=1)
    first = node.bind("first", gpus=1)
    node.allocate(first, A, listed=False)
    assert holders(node) == {A: "first"}


def test_a_rejected_pod_that_is_still_listed_leaves_the_holder_open_until_it_has_failed(node):
    rejected = node.bind("rejected", gpus=1)
    node.listing["rejected"] = set()
    node.allocate(node.bind("job", gpus=1), A, listed=False)
    assert holders(node) == {A: "unknown"}
    del node.fence.holders.pods[rejected.uid]
    node.sync()
    assert holders(node) == {A: "job"}


def test_an_allocation_for_a_pod_that_never_shows_up_is_dropped(node):
    node.allocate(BoundPod("gone", "gone"), A, listed=False)
    node.wait(MATCH_SECONDS + 1)
    assert holders(node) == {}


def test_a_deleted_pod_holds_its_device_until_the_kubelet_lets_go_and_its_successor_does_not(node):
    old = node.run("old", A, name="db-0")
    del node.fence.holders.pods[old.uid]
    new = node.bind("new", gpus=1, name="db-0")
    assert holders(node) == {A: "old"}
    node.listing["db-0"] = set()
    node.allocate(new, A)
    assert holders(node) == {A: "new"}


def test_after_a_reboot_a_held_device_is_not_hidden_although_the_list_is_empty(node):
    job = node.run("job", A)
    rebooted = Node(gpus=[])
    rebooted.admitted(job)
    rebooted.fence.recall(node.fence.memory(), rebooted.now)
    rebooted.restrict(cordoned=[A, B])
    rebooted.ids = [A, B]
    rebooted.plugin_reports()
    assert (rebooted.shown, holders(rebooted)) == ({A}, {A: "job"})


def test_a_successor_is_not_being_admitted_while_the_kubelet_lists_the_old_pods_devices(node):
    old = node.run("old", A, name="web-0")
    del node.fence.holders.pods[old.uid]
    node.bind("new", gpus=1, name="web-0")
    job = node.bind("job", gpus=1)
    node.listing[job.ref] = set()
    node.sync()
    assert node.fence.holders.being_admitted(GPU) == job


def test_an_ended_pod_holds_nothing_although_an_older_kubelet_still_lists_it():
    node = Node()
    node.end(node.run("done", A, B), stays_listed=True)
    assert holders(node) == {}
    assert (node.fence.holders.in_use_by_others(None), node.fence.holders.in_flux) == (set(), False)
    restarted = Node(memory=node.fence.memory(), listing=node.listing)
    assert holders(restarted) == {}


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1), (4, 2)])
def test_a_pod_keeps_its_gpu_when_the_time_slicing_changes(before, after):
    node = Node([A, B], replicas=before)
    job = node.run("job", node.ids[before - 1])
    node.ids = Node([A, B], replicas=after).ids
    node.plugin_reports()
    assert node.device(A).holders == ("job",)
    assert {id.partition("::")[0] for id in node.shown} == {B}
    node.end(job)
    assert node.shown == set(node.ids)
