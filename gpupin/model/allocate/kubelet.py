"""Could the kubelet undo an assignment?

The kubelet picks an ordinary pod's devices, and knows nothing of pins, cordons or selectors. So a
request fits only if every device that the kubelet could pick would do, and a pin only if no
ordinary pod may have been given its device. A relay hides the devices that are set aside within
seconds, and in mode `exact` it also makes the kubelet follow the assignment. Without a relay the
wait can be long, and `mixing: allow` takes the risk of a collision instead.
"""

from collections.abc import Collection

from gpupin.model import keys
from gpupin.model.allocate import refusals
from gpupin.model.allocate.availability import free_replicas, spare
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.select import unmet_part
from gpupin.model.node_state import NodeState, ResourceState
from gpupin.model.pods import Pod
from gpupin.model.requests import Demand, DeviceRequest
from gpupin.model.resources import Source
from gpupin.settings import Mixing


def follows_assignment(state: NodeState, pod: Pod) -> bool:
    """Not if a pin goes by variable and has a limit as well, which no assignment accounts for."""
    demand = pod.demand
    return state.node.follows_assignments and (
        demand.pins_by_plugin or demand.limits == demand.requested
    )


def check_kubelet(state: NodeState, pod: Pod) -> Refusal | None:
    # The relay comes last, so that its refusal means that nothing else is in the way.
    return _check_pins(state, pod) or _check_requests(state, pod) or _check_relay(state, pod)


def _check_pins(state: NodeState, pod: Pod) -> Refusal | None:
    demand, node = pod.demand, state.node
    if demand.pins_by_plugin:
        is_reserved = any(state.devices[uuid].restricted for uuid in demand.pins)
        if is_reserved or node.relay_label != keys.EXACT_MODE:
            return refusals.MUST_BE_RECREATED
    for uuid in demand.pins:
        for found in state.resources_with(uuid):
            if _may_have_been_picked(state, found, uuid, demand.pins):
                return refusals.may_be_in_use(found.resource.name, uuid)
    for name, amount in demand.limits if demand.pins else ():
        if name in state.resources and _bookable(state.resources[name], demand) < amount:
            return refusals.too_few(name, outside_use=False)
    return None


def _check_requests(state: NodeState, pod: Pod) -> Refusal | None:
    for request in pod.demand.device_requests:
        if found := state.resources.get(request.resource or ""):
            if is_closed(state, found):
                return refusals.closed(found.resource.name)
            is_left_to_kubelet = request.selector.annotations and not follows_assignment(state, pod)
            if is_left_to_kubelet and (unmet := _may_be_unmet(state, found, request)):
                return refusals.kubelet_may_pick_others(unmet)
    return None


def _check_relay(state: NodeState, pod: Pod) -> Refusal | None:
    demand, relay = pod.demand, state.node.relay
    if demand.pins_by_plugin:
        are_shown = all(state.devices[uuid].holding.exposed for uuid in demand.pins)
        if not (are_shown and state.node.follows_assignments):
            return refusals.RELAY_NOT_DONE
    if relay is None:
        return None
    if demand.pins and not relay.devices:  # it has just started, and knows no holders
        return refusals.RELAY_NOT_DONE
    for found in (state.resources[name] for name, _ in demand.limits if name in state.resources):
        if could_collide(found):
            return refusals.RELAY_NOT_DONE
        # A pod without an assignment could still take a device that only this one may have.
        if demand.selector.annotations and found.unlocated_pods and follows_assignment(state, pod):
            return refusals.STARTING_PODS
    return None


def _may_be_unmet(state: NodeState, found: ResourceState, request: DeviceRequest) -> str | None:
    """Held devices count too, since one may come free before the pod reaches the kubelet."""
    resource, selector = found.resource, request.selector
    if resource.source is Source.CLAIMS:  # the claim would have the selector
        return None
    may_be_one_card = resource.time_shared and selector.nvlink and request.amount > 1
    if resource.unknown_devices or may_be_one_card:
        return ", ".join(selector.annotations)
    within_reach = [
        each.device
        for each in found.devices
        if not (each.device.lost or each.holding.faulty)
        and (each.holding.exposed or each.holding.replicas or not each.restricted)
    ]
    return unmet_part(state.node, selector, within_reach, as_a_set=request.amount > 1)


def could_collide(found: ResourceState) -> bool:
    """Whether the kubelet could pick a device that ordinary pods may not have."""
    return any(d.holding.exposed and d.set_aside and not d.device.lost for d in found.devices)


def is_closed(state: NodeState, found: ResourceState) -> bool:
    """Whether the node takes no requests for this resource, whatever is idle."""
    return _pins_close_it(state, found) and could_collide(found)


def would_close(state: NodeState, found: ResourceState, pins: Collection[str]) -> bool:
    newly_pinned = (each.uuid in pins and not each.set_aside for each in found.devices)
    return _pins_close_it(state, found) and any(newly_pinned)


def _pins_close_it(state: NodeState, found: ResourceState) -> bool:
    return found.resource.source is Source.INFERRED and state.mixing is Mixing.FORBID


def _may_have_been_picked(
    state: NodeState, found: ResourceState, uuid: str, pins: Collection[str]
) -> bool:
    device = state.devices[uuid]
    if found.resource.source is Source.RELAY:
        # If its status hides the device for a pin that has ended, it may be showing it already.
        stays_hidden = not device.holding.exposed and (device.pins or device.restricted)
        return bool(found.unlocated_pods) and not stays_hidden
    if not (found.unlocated_pods and device.holding.exposed):
        return False
    if state.mixing is Mixing.FORBID:
        return True
    # With `allow`, wait only if the other devices cannot be enough for those pods.
    return uuid in free_replicas(found) and spare(found, free_replicas(found, pins)) < 0


def _bookable(found: ResourceState, demand: Demand) -> int:
    """For a limit beside a pin the kubelet books any device that it sees, used or not."""
    # A relay cannot tell such a pod's containers apart, so it hides the pinned devices from all.
    hides_own = found.resource.source is Source.RELAY and demand.requested
    hidden = demand.pins if hides_own and not demand.pins_by_plugin else ()
    seen = (each for each in found.devices if each.holding.exposed and each.uuid not in hidden)
    return spare(found, {d.uuid: found.resource.replicas - d.holding.replicas for d in seen})
