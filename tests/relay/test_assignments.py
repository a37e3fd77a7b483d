"""Mode `exact`: each container gets the devices that the extender assigned to it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import GRACE_SECONDS
from gpupin.model.formats.stored_assignment import AssignedContainer, StoredAssignment
from node_agent.relay import admission
from node_agent.relay.fence import MAX_GRACE_SECONDS
from node_agent.relay.holders import BoundPod, Replica
from tests.relay.node import GPU, GPUS, A, B, C, D, Node


class ExactNode(Node):
    def __init__(self, **options):
        super().__init__(**options)
        self.set_mode(keys.EXACT_MODE)

    def set_mode(self, mode):
        self.fence.wanted_mode = mode
        self.sync()

    def assign(self, uid, *containers, pins=()):
        assigned = StoredAssignment(containers=containers)
        pod = BoundPod(uid, uid, pins, {GPU: assigned.devices().total()}, assigned=assigned)
        self.fence.holders.pods[uid] = pod
        self.sync()
        return pod

    def serve(self, pod, amount=1, reused=()):
        """The kubelet's two calls for the pod's next container. Gives the IDs that it gets."""
        self.listing.setdefault(pod.ref, set())
        self.sync()
        found = self.fence.holders.being_admitted(GPU, [Replica(GPU, id) for id in reused])
        certain, possible = self.shortlist(amount - len(reused), found)
        ids = [*reused, *certain, *possible][:amount]
        assert self.attempt(found, *ids) is None
        return set(ids)

    def attempt(self, pod, *ids):
        """Allocate alone, as when the kubelet overrules the preference."""
        replicas = [Replica(GPU, id) for id in ids]
        if refusal := admission.allocate(self.fence, replicas, pod, self.now):
            return refusal.reason
        if pod:
            self.listing[pod.ref] = self.listing.get(pod.ref, set()) | set(replicas)
        self.sync()
        return None


def prefers(*devices, **options):
    return AssignedContainer(name="main", resource=GPU, devices=devices, **options)


def needs(*devices, **options):
    return prefers(*devices, binding=True, **options)


@pytest.fixture
def node():
    return ExactNode()


@pytest.mark.parametrize("mode", keys.RELAY_MODES)
def test_each_container_gets_its_own_devices_in_either_mode(node, mode):
    node.set_mode(mode)
    node.wait(GRACE_SECONDS)
    pod = node.assign("job", prefers(D), needs(A, C), prefers(B))
    assert [node.serve(pod, amount) for amount in (1, 2, 1)] == [{D}, {A, C}, {B}]


def test_a_binding_container_is_refused_any_other_device_even_its_neighbours(node):
    pod = node.assign("job", needs(B), needs(C))
    assert [node.attempt(pod, id) for id in (A, C, B)] == ["not-assigned", "not-assigned", None]


def test_a_preference_that_is_gone_takes_a_free_device_and_the_next_container_keeps_its_own(node):
    node.run("early", A)
    pod = node.assign("job", prefers(A), needs(B))
    node.assign("later", prefers(C))
    assert [node.serve(pod), node.serve(pod)] == [{D}, {B}]


def test_after_an_init_container_any_of_the_pods_devices_will_do(node):
    pod = node.assign("job", needs(B, C, init=True), needs(B), needs(C, D))
    assert node.serve(pod, 2) == {B, C}
    assert node.serve(pod, reused=[C]) == {C}
    assert node.attempt(pod, B, A) == "not-assigned"
    assert node.serve(pod, 2, reused=[B]) == {B, D}


def test_a_pod_without_an_assignment_leaves_the_assigned_devices(node):
    node.assign("selector", needs(A))
    node.assign("plain", prefers(B))
    other = node.bind("other", gpus=2)
    assert node.attempt(other, A, C) == "assigned"
    assert node.serve(other, 2) == {C, D}
    assert node.attempt(node.bind("one-too-many", gpus=1), B) == "assigned"


def test_a_preferred_device_is_not_worth_failing_a_pod_while_another_is_free(node):
    plain = node.assign("plain", prefers(A))
    assert node.attempt(node.bind("other", gpus=1), A) is None
    assert node.serve(plain) == {B}


def test_of_two_pods_with_one_device_the_binding_one_gets_it(node):
    plain, selector = node.assign("plain", prefers(A)), node.assign("selector", needs(A))
    assert [node.serve(plain), node.serve(selector)] == [{B}, {A}]


def test_a_device_is_free_again_when_its_pod_ends_before_admission(node):
    node.end(node.assign("job", needs(A)))
    assert node.attempt(node.bind("other", gpus=1), A) is None


def test_a_cordon_does_not_hide_a_device_from_the_pod_that_it_was_assigned_to(node):
    pod = node.assign("job", needs(A))
    node.restrict(cordoned=[A, B])
    node.wait(MAX_GRACE_SECONDS + 1)
    assert node.shown == {A, C, D}
    assert node.serve(pod) == {A}


def test_a_preference_gives_way_to_outside_use(node):
    pod = node.assign("job", prefers(A))
    node.busy = {A}
    node.wait(2)
    assert node.serve(pod) == {B}


def test_an_assignment_opens_neither_a_faulty_device_nor_another_pods_pin(node):
    node.plugin_reports(A)
    node.bind("pin", pins=(B,))
    first, second = node.assign("first", needs(A)), node.assign("second", needs(B))
    assert node.shown == {C, D}
    assert [node.attempt(first, A), node.attempt(second, B)] == ["faulty", "pinned"]


def test_a_pin_with_a_limit_gets_its_device_beside_a_plain_request(node):
    pod = node.assign("job", prefers(C), needs(A), pins=(A,))
    node.wait(MAX_GRACE_SECONDS + 1)
    assert node.shown == set(GPUS)
    assert [node.serve(pod), node.serve(pod)] == [{C}, {A}]


def test_only_as_many_replicas_are_kept_as_were_assigned():
    node = ExactNode(gpus=(A, B), replicas=2)
    pod = node.assign("job", needs(A))
    assert node.attempt(node.bind("first", gpus=1), f"{A}::1") is None
    assert node.attempt(node.bind("second", gpus=1), f"{A}::0") == "assigned"
    assert node.serve(pod) == {f"{A}::0"}


def test_an_unknown_pod_is_refused_for_as_long_as_it_could_have_an_assignment(node):
    assert node.attempt(None, A) == "unknown-pod"
    node.api_is_up = False
    node.set_mode(keys.FENCE_MODE)
    node.wait(60)
    assert node.attempt(None, A) == "unknown-pod"
    node.api_is_up = True
    node.wait(GRACE_SECONDS + 1)
    assert node.attempt(None, A) is None


def test_the_mode_is_not_published_while_the_kubelet_has_numa_hints(node):
    node.fence.kubelet_has_numa.add(GPU)
    assert node.fence.status().mode == keys.FENCE_MODE
    node.fence.kubelet_has_numa.clear()
    assert node.fence.status().mode == keys.EXACT_MODE


@given(st.permutations(GPUS), st.permutations(range(4)), st.lists(st.booleans(), min_size=4))
def test_pods_get_their_devices_in_whatever_order_they_are_admitted(devices, order, binding):
    node = ExactNode()
    pods = [node.assign(f"pod-{n}", prefers(devices[n], binding=binding[n])) for n in range(3)]
    pods.append(node.bind("unassigned", gpus=1))
    assert [node.serve(pods[n]) for n in order] == [{devices[n]} for n in order]
