"""The fence's promises, whatever happens in whatever order."""

from hypothesis import given, settings
from hypothesis import strategies as st

from node_agent.relay.fence import MAX_GRACE_SECONDS
from tests.relay.node import GPUS, Node

uuids = st.sampled_from(GPUS)
steps = st.one_of(
    st.tuples(st.just("request"), st.integers(1, 3)),
    st.tuples(st.just("end"), st.integers(0, 9)),
    st.tuples(st.sampled_from(["pin", "cordon", "outside"]), uuids),
    st.tuples(st.just("wait"), st.sampled_from([0.25, 1, 3, 10])),
    st.tuples(st.just("api"), st.booleans()),
)


def toggle(since, uuid, now):
    if since.pop(uuid, None) is None:
        since[uuid] = now


@settings(deadline=None, max_examples=300, derandomize=True)
@given(st.lists(steps, max_size=30), st.sampled_from([1, 2]))
def test_the_kubelet_can_hand_out_no_forbidden_device_and_no_held_one_is_hidden(steps, replicas):
    node = Node(replicas=replicas)
    pods, cordoned_since, busy_since = [], {}, {}
    for number, (step, value) in enumerate(steps):
        pinned = {uuid for pod in pods for uuid in pod.pins}
        held = {replica for each in node.listing.values() for replica in each}
        in_use = pinned | {replica.uuid for replica in held}
        if step == "request" and len(node.fence.healthy - held) >= value:
            certain, possible = node.shortlist(value)
            pods.append(node.run(f"job-{number}", *(certain + possible)[:value]))
        elif step == "pin":
            pods.append(node.bind(f"pin-{number}", pins=(value,)))
        elif step == "end" and pods:
            node.end(pods.pop(value % len(pods)))
        elif step == "cordon":
            toggle(cordoned_since, value, node.now)
            node.restrict(cordoned=cordoned_since)
        elif step == "outside":
            toggle(busy_since, value, node.now)
            node.busy = set(busy_since)
        elif step == "wait":
            node.wait(value)
        elif step == "api":
            node.api_is_up = value
        # Beside a pod's own load, outside use cannot be seen.
        busy_since |= dict.fromkeys(in_use & busy_since.keys(), node.now)

        held = {replica for each in node.listing.values() for replica in each}
        forbidden = {uuid for pod in pods for uuid in pod.pins}
        forbidden |= {u for u, at in cordoned_since.items() if node.now - at >= MAX_GRACE_SECONDS}
        forbidden |= {u for u, at in busy_since.items() if node.now - at >= 10}
        assert held <= node.fence.healthy
        assert forbidden.isdisjoint(replica.uuid for replica in node.fence.healthy - held)
