"""How a pod stands towards a node's holds, for those who remember what `allocate` has answered."""

from bisect import bisect_left
from collections.abc import Hashable

from gpupin.model.allocate.line import standing_towards_line
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.node_state import NodeState


def standing(state: NodeState, pod: Pod) -> Hashable:
    """The node's holds treat two pods alike if this is the same for both."""
    if any(waiter.pod.uid == pod.uid for waiter in state.waiters):
        return pod
    place = pod.place_in_line()
    ahead = bisect_left(state.waiters, True, key=lambda waiter: waiter.place_in_line <= place)
    size = None if state.size_of_pods is None else pod.size
    return ahead, size, standing_towards_line(state, pod)
