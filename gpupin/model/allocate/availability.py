"""Step 2: which of the selected devices a pod can have now, going by each device's reasons."""

from collections.abc import Collection, Iterator, Sequence

from gpupin.model.allocate import refusals
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.reserved import kept_from
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import (
    Ends,
    Reason,
    Reasons,
    barring_pin,
    barring_requests,
    reasons_for,
)
from gpupin.model.cluster.requests import DeviceRequest
from gpupin.model.cluster.reservations import Access
from gpupin.model.state.device_state import DeviceState, Load
from gpupin.model.state.node_state import NodeState, ResourceState

Available = dict[str, int]  # the number of free replicas, by UUID


def drop_unavailable(
    state: NodeState, pod: Pod, request: DeviceRequest, selected: Sequence[DeviceState]
) -> Available | Refusal:
    if request.resource is None:
        for each in selected:
            if reason := next(reasons_against_pin(state.node, each, pod), None):
                return refusals.of_device(reason, state.node, each.device, each.health)
        return {each.uuid: 1 for each in selected}

    found = state.resources[request.resource]
    # The whole pod's amount, since its containers hold their devices side by side.
    needed = dict(pod.demand.requested)[request.resource]
    free = free_replicas(found, except_for=pod.demand.pins)
    available = {each.uuid: free[each.uuid] for each in selected if each.uuid in free}
    if kept := kept_from(state, pod, found):
        with_kept, available = available, {u: n for u, n in available.items() if u not in kept}
        if requestable(found, available) < needed <= requestable(found, with_kept):
            # Every starting pod counts against these devices, even one that will get a kept one.
            elsewhere = sum(uuid in kept for uuid in found.expected)
            fits_soon = elsewhere and unclaimed_replicas(found, available) + elsewhere >= needed
            return refusals.STARTING_PODS if fits_soon else refusals.reserved(request.resource)
    if requestable(found, available) >= needed:
        return available
    # If enough are free, name the rule of the selector at which they run short.
    for rule in request.selector.rules if requestable(found, free) >= needed else ():
        free = {uuid: n for uuid, n in free.items() if rule.accepts(state.devices[uuid].device)}
        if requestable(found, free) < needed:
            return refusals.too_few_free_match(request.resource, str(rule))
    if any(_is_idle_for_its_pins(state.node, each, pod) for each in selected):
        return refusals.reserved_for_pins(request.resource)
    outside_use = any(Reason.OUTSIDE_USE in reasons_against_requests(found, d) for d in selected)
    return refusals.too_few(request.resource, outside_use=outside_use)


def _is_idle_for_its_pins(node: Node, state: DeviceState, pod: Pod) -> bool:
    is_idle = set(state.reasons) - {Reason.HIDDEN} == {Reason.RESERVED}
    return is_idle and node.access(state.device, pod) is Access.OWN


def reasons_against_pin(node: Node, state: DeviceState, pod: Pod) -> Iterator[Reason]:
    all_share = all(pod.demand.can_share_with(other.demand) for other in state.pins)
    return barring_pin(state.reasons, node, state.device, pod, all_share=all_share)


def reasons_against_requests(found: ResourceState, state: DeviceState) -> Reasons:
    return barring_requests(state.reasons, time_sliced=found.resource.time_shared)


def why_not_pinnable(node: Node, device: Device, pod: Pod) -> Refusal | None:
    """Why the webhook refuses a pin of the device. It sees only the Node, and not who uses it."""
    health = node.health_of(device)
    barring = barring_pin(reasons_for(node, device, health), node, device, pod)
    reason = next((each for each in barring if each.meaning.ends is Ends.BY_AN_ADMIN), None)
    return refusals.of_device(reason, node, device, health) if reason else None


def free_replicas(found: ResourceState, except_for: Collection[str] = ()) -> Available:
    """The replicas that a request may have, and that no pod is known to hold."""
    available = {}
    for each in found.devices:
        free = found.resource.replicas - each.allocation.replicas
        if free > 0 and not (each.reasons and reasons_against_requests(found, each)):
            available[each.uuid] = free
    for uuid in except_for:
        available.pop(uuid, None)
    return available


def unclaimed_replicas(found: ResourceState, available: Available) -> int:
    """What is left of the available replicas once the pods with unknown devices have theirs."""
    unknown = found.resource.unknown_devices * found.resource.replicas
    if taken := found.not_located:
        # A pod that runs on a sick device takes none of the available ones.
        taken -= sum(each.load is Load.REQUEST and each.sick for each in found.devices)
    return sum(available.values()) + unknown - taken


def requestable(found: ResourceState, available: Available) -> int:
    """How many more of the available replicas can be requested.

    `allocatable` is a second upper bound, and not a figure to subtract from: the devices that it
    leaves out may be the very ones that are unavailable.
    """
    by_allocatable = found.resource.allocatable - found.requested
    return max(0, min(unclaimed_replicas(found, available), by_allocatable))
