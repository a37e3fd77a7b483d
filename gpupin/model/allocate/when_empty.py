"""Whether a node has too few of the devices that a pod asks for, however many are free.

`allocate` need not tell that from a node that is full, but a person who waits wants to know.
"""

from gpupin.model.allocate import refusals
from gpupin.model.allocate.choose import Need, choose
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.select import select
from gpupin.model.cluster.pods import Pod, new_pod
from gpupin.model.cluster.requests import demand_for
from gpupin.model.cluster.selectors import Selector
from gpupin.model.state.node_state import NodeState


def refusal_when_empty(state: NodeState, pod: Pod) -> Refusal | None:
    for name, amount in pod.demand.requested:
        if name in state.resources and state.resources[name].resource.total < amount:
            return refusals.too_few_exist(name)
    for request in () if pod.bypasses_extender else pod.demand.device_requests:
        selector, name = request.selector, request.resource or ""
        is_for_a_set = name in state.resources and (selector.nvlink or selector.one_numa_node)
        if is_for_a_set and not _has_set(state, name, request.amount, selector):
            return refusals.too_few_match(name, refusals.about_the_set(selector))
    return None


def largest_set(state: NodeState, resource: str, selector: Selector) -> int:
    """The most devices that one container with this selector could have on the empty node."""
    sizes = range(len(state.resources[resource].devices), 0, -1)
    return next((size for size in sizes if _has_set(state, resource, size, selector)), 0)


def _has_set(state: NodeState, resource: str, amount: int, selector: Selector) -> bool:
    pod = new_pod(demand_for(resource, amount, selector))
    request = pod.demand.device_requests[0]
    if isinstance(selected := select(state, request), Refusal):
        return False
    replicas = state.resources[resource].resource.replicas
    everything = {each.uuid: replicas for each in selected}
    return not isinstance(choose(state, pod, [Need("", request, everything)]), Refusal)
