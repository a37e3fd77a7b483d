"""A request for several GPUs gets as many cards, and not several slices or replicas of one."""

from gpupin.model.allocate import refusals
from gpupin.model.allocate.availability import Available, requestable
from gpupin.model.allocate.kubelet import follows_assignment
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import DeviceRequest
from gpupin.model.state.node_state import NodeState, ResourceState


def never_separate(state: NodeState, pod: Pod, request: DeviceRequest) -> Refusal | None:
    """Whether the node could not promise that even if it were empty."""
    if found := _divided(state, pod, request):
        name = found.resource.name
        has_enough = found.resource.separate_cards >= dict(pod.demand.requested)[name]
        if not (has_enough and follows_assignment(state, pod)):
            return refusals.divided_cards(name)
    return None


def one_of_each_card(
    state: NodeState, pod: Pod, request: DeviceRequest, available: Available
) -> Available | Refusal:
    if not (found := _divided(state, pod, request)):
        return available
    name = found.resource.name
    least_used_last = sorted(available, key=available.__getitem__)
    by_card = {state.devices[uuid].device.card: uuid for uuid in least_used_last}
    one_each = dict.fromkeys(by_card.values(), 1)
    if requestable(found, one_each) < dict(pod.demand.requested)[name]:
        return refusals.too_few(f"{name} on separate cards", outside_use=False)
    return one_each


def _divided(state: NodeState, pod: Pod, request: DeviceRequest) -> ResourceState | None:
    """The requested resource, if it has slices or replicas and the pod needs separate cards."""
    if not (request.resource and pod.demand.needs_separate_cards(request.resource)):
        return None
    found = state.resources[request.resource]
    return None if found.resource.kind is Kind.WHOLE else found
