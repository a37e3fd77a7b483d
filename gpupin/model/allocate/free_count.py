"""The free count, found by asking `allocate`, so that what is shown as free is what gets placed."""

from bisect import bisect_left

from gpupin.model.allocate import allocate
from gpupin.model.allocate.availability import free_replicas, requestable
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import new_pod
from gpupin.model.cluster.requests import Demand, demand_for
from gpupin.model.cluster.selectors import ANY_DEVICE, Selector
from gpupin.model.state.node_state import NodeState


def free_count(
    state: NodeState,
    resource: str,
    selector: Selector = ANY_DEVICE,
    namespace: str = "",
    *,
    may_borrow: bool = False,
) -> int:
    """The most that a new pod of default priority could request on this node."""

    def is_refused(amount: int) -> bool:
        pod = new_pod(demand_for(resource, amount, selector), None, namespace, may_borrow)
        return isinstance(allocate(state, pod), Refusal)

    at_most = requestable(state.resources[resource], free_replicas(state.resources[resource]))
    if not at_most or not is_refused(at_most):
        return at_most
    return bisect_left(range(1, at_most), True, key=is_refused)


def refusal_of(state: NodeState, demand: Demand) -> Refusal | None:
    outcome = allocate(state, new_pod(demand))
    return outcome if isinstance(outcome, Refusal) else None
