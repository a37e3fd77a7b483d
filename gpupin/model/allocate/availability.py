"""Step 2: which devices a pod can have now. No other code decides that."""

from collections.abc import Collection, Sequence

from gpupin.model.allocate import refusals
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.devices import Device, DeviceState, Load
from gpupin.model.node_state import NodeState, ResourceState
from gpupin.model.nodes import Node
from gpupin.model.pods import Pod
from gpupin.model.requests import DeviceRequest
from gpupin.model.resources import Resource

Available = dict[str, int]  # the number of free replicas, by UUID


def drop_unavailable(
    state: NodeState, pod: Pod, request: DeviceRequest, selected: Sequence[DeviceState]
) -> Available | Refusal:
    if request.resource is None:
        for each in selected:
            if refusal := why_not_pinnable_now(state.node, each, pod):
                return refusal
        return {each.uuid: 1 for each in selected}

    found = state.resources[request.resource]
    # The whole pod's amount, since its containers hold their devices side by side.
    needed = dict(pod.demand.requested)[request.resource]
    free = free_replicas(found, except_for=pod.demand.pins)
    available = {each.uuid: free[each.uuid] for each in selected if each.uuid in free}
    if room(found, available) >= needed:
        return available
    # If enough are free, name the rule of the selector at which they run short.
    for rule in request.selector.rules if room(found, free) >= needed else ():
        free = {uuid: n for uuid, n in free.items() if rule.accepts(state.devices[uuid].device)}
        if room(found, free) < needed:
            return refusals.too_few_free_match(request.resource, str(rule))
    in_the_way = (_outside_use_blocks(found.resource, each) for each in selected)
    return refusals.too_few(request.resource, outside_use=any(in_the_way))


def why_not_pinnable(node: Node, device: Device, namespace: str) -> Refusal | None:
    """Why no pod of this namespace may pin the device, however idle. The webhook asks this too."""
    if device.lost:
        return refusals.of_device(Code.LOST, device.uuid)
    if device.split:
        slices = [other.uuid for other in node.devices.values() if other.parent == device.uuid]
        return refusals.split(device.uuid, slices)
    if node.is_cordoned(device):
        return refusals.of_device(Code.CORDONED, device.uuid)
    namespaces = node.reserved_for(device)
    if namespaces is not None and namespace not in namespaces:
        return refusals.of_device(Code.RESERVED, device.uuid)
    if (health := node.health_of(device)).is_sick:
        return refusals.sick(device.uuid, health)
    return None


def why_not_pinnable_now(node: Node, state: DeviceState, pod: Pod) -> Refusal | None:
    if refusal := why_not_pinnable(node, state.device, pod.namespace):
        return refusal
    code = obstacle(state)
    if code is Code.SICK:
        return refusals.sick(state.uuid, state.health)
    if code is Code.PINNED and all(pod.demand.can_share_with(o.demand) for o in state.pins):
        code = Code.IN_USE if state.held_by_request else None
    return refusals.of_device(code, state.uuid) if code else None


def obstacle(state: DeviceState) -> Code | None:
    """What keeps a device from any new exclusive holder, restrictions aside."""
    if state.device.lost:
        return Code.LOST
    if state.device.split:
        return Code.SPLIT
    if state.holding.faulty:
        return Code.FAULTY
    if state.sick:
        return Code.SICK
    if state.pins:
        return Code.PINNED
    if state.holding.replicas or state.load is Load.REQUEST:
        return Code.IN_USE
    if state.load.may_be_outside_use:
        return Code.OUTSIDE_USE
    return None


def free_replicas(state: ResourceState, except_for: Collection[str] = ()) -> Available:
    """What is not known to be taken, of the devices that ordinary pods may have."""
    resource, available = state.resource, {}
    for each in state.devices:
        if not (each.sick or each.set_aside or _outside_use_blocks(resource, each)):
            free = resource.replicas - each.holding.replicas
            if free > 0 and each.uuid not in except_for:
                available[each.uuid] = free
    return available


def spare(state: ResourceState, available: Available) -> int:
    """What is left of the available replicas once the pods with unknown devices have theirs."""
    unknown = state.resource.unknown_devices * state.resource.replicas
    if taken := state.not_located:
        # A pod that runs on a sick device takes none of the available ones.
        taken -= sum(each.load is Load.REQUEST and each.sick for each in state.devices)
    return sum(available.values()) + unknown - taken


def room(state: ResourceState, available: Available) -> int:
    """How much more can be requested.

    `allocatable` is a second upper bound, and not a figure to subtract from: the devices that it
    leaves out may be the very ones that are unavailable.
    """
    return max(0, min(spare(state, available), state.resource.allocatable - state.requested))


def _outside_use_blocks(resource: Resource, state: DeviceState) -> bool:
    """Replicas are shared by design, so load costs none of them."""
    return state.load is Load.OUTSIDE and not resource.time_shared
