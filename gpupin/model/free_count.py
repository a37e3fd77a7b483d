"""The free count, found by asking `allocate`, so that what is shown as free is what gets placed."""

from bisect import bisect_left

from gpupin.model.allocate import allocate
from gpupin.model.allocate.availability import free_replicas, room
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.node_state import NodeState
from gpupin.model.pods import new_pod
from gpupin.model.requests import demand_for


def free_count(state: NodeState, resource: str) -> int:
    """The most that a new pod of default priority could request on this node."""
    at_most = room(state.resources[resource], free_replicas(state.resources[resource]))
    if not at_most or not refusal_of(state, resource, at_most):
        return at_most
    amounts = range(1, at_most)
    return bisect_left(amounts, True, key=lambda amount: bool(refusal_of(state, resource, amount)))


def refusal_of(state: NodeState, resource: str, amount: int) -> Refusal | None:
    outcome = allocate(state, new_pod(demand_for(resource, amount)))
    return outcome if isinstance(outcome, Refusal) else None
