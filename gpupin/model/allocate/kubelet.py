"""Could the kubelet undo an assignment?

The kubelet picks an ordinary pod's devices, and knows nothing of pins, cordons or selectors. So a
request fits only if every device that the kubelet could pick would do, and a pin only if no
ordinary pod may have been given its device. Within seconds, a relay hides the devices that requests
may not have, and in mode `exact` it also makes the kubelet follow the assignment. Without a relay
the wait can be long, and `mixing: allow` takes the risk of a collision instead.
"""

from collections.abc import Collection

from gpupin.model.allocate import refusals
from gpupin.model.allocate.availability import free_replicas, unclaimed_replicas
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.reserved import kept_from
from gpupin.model.allocate.select import unmet_part
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason
from gpupin.model.cluster.requests import Demand, DeviceRequest
from gpupin.model.cluster.resources import Source
from gpupin.model.formats import keys
from gpupin.model.state.node_state import NodeState, ResourceState
from gpupin.settings import Mixing


def follows_assignment(state: NodeState, pod: Pod) -> bool:
    """Whether the kubelet will hand out the assigned devices. It will not for a pod whose pin has a
    GPU limit of its own, since no assignment covers that limit."""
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
        # The plugin can deliver a pin only in mode `exact`, and only of a device that is shown.
        is_withheld = any(state.devices[uuid].is_withheld_from_requests for uuid in demand.pins)
        if is_withheld or node.relay_label != keys.EXACT_MODE:
            return refusals.MUST_BE_RECREATED
    for uuid in demand.pins:
        for found in state.resources_with(uuid):
            if _unlocated_pod_may_have(state, found, uuid, demand.pins):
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
            if follows_assignment(state, pod):
                continue
            if kept_from(state, pod, found):
                return refusals.reserved(found.resource.name)
            if request.selector.annotations and (unmet := _may_be_unmet(state, found, request)):
                return refusals.kubelet_may_pick_others(unmet)
    return None


def _check_relay(state: NodeState, pod: Pod) -> Refusal | None:
    demand, relay = pod.demand, state.node.relay
    if demand.pins_by_plugin:
        are_shown = all(state.devices[uuid].allocation.kubelet_can_pick for uuid in demand.pins)
        if not (are_shown and state.node.follows_assignments):
            return refusals.RELAY_NOT_DONE
    if relay is None:
        return None
    if demand.pins and not relay.devices:  # it has just started, and knows no holders
        return refusals.RELAY_NOT_DONE
    for found in (state.resources[name] for name, _ in demand.limits if name in state.resources):
        if could_collide(found):
            return refusals.RELAY_NOT_DONE
        # A starting pod could still be given a device that this one's selector depends on.
        if demand.selector.annotations and found.unlocated_pods and follows_assignment(state, pod):
            return refusals.STARTING_PODS
    # The same the other way round. Bindings can overtake each other, and the relay keeps a device
    # for a pin or a selector only once it has seen that pod.
    if _may_get_any_device(state, pod) and any(map(_depends_on_its_devices, state.booked)):
        return refusals.STARTING_PODS
    return None


def _may_get_any_device(state: NodeState, pod: Pod) -> bool:
    demand = pod.demand
    has_plain_request = bool(demand.requested) and not demand.selector.annotations
    return has_plain_request or (bool(demand.limits) and not follows_assignment(state, pod))


def _depends_on_its_devices(pod: Pod) -> bool:
    return bool(pod.assigned and pod.assigned.devices(binding_only=True))


def _may_be_unmet(state: NodeState, found: ResourceState, request: DeviceRequest) -> str | None:
    """The part of the selector that the kubelet's own choice could break.

    Held devices count too, since one may come free before the pod reaches the kubelet.
    """
    resource, selector = found.resource, request.selector
    if resource.source is Source.CLAIMS:  # the claim would have the selector
        return None
    may_be_one_card = resource.time_shared and selector.nvlink and request.amount > 1
    if resource.unknown_devices or may_be_one_card:
        return ", ".join(selector.annotations)
    within_reach = [
        each.device
        for each in found.devices
        if not (each.device.lost or Reason.FAULTY in each.reasons)
        and (
            each.allocation.kubelet_can_pick
            or each.allocation.replicas
            or not each.is_withheld_from_requests
        )
    ]
    return unmet_part(state.node, selector, within_reach, as_a_set=request.amount > 1)


def could_collide(found: ResourceState) -> bool:
    """Whether the kubelet could pick a device that ordinary pods may not have."""
    return any(
        d.allocation.kubelet_can_pick and d.kubelet_must_not_pick and not d.device.lost
        for d in found.devices
    )


def is_closed(state: NodeState, found: ResourceState) -> bool:
    """Whether the node takes no requests for this resource, whatever is idle."""
    return _pins_close_it(state, found) and could_collide(found)


def would_close(state: NodeState, found: ResourceState, pins: Collection[str]) -> bool:
    newly_pinned = (each.uuid in pins and not each.kubelet_must_not_pick for each in found.devices)
    return _pins_close_it(state, found) and any(newly_pinned)


def _pins_close_it(state: NodeState, found: ResourceState) -> bool:
    return found.resource.source is Source.INFERRED and state.mixing is Mixing.FORBID


def _unlocated_pod_may_have(
    state: NodeState, found: ResourceState, uuid: str, pins: Collection[str]
) -> bool:
    """Whether a pod whose devices are not known may have this one, or be about to get it."""
    if not found.unlocated_pods:
        return False
    if found.resource.source is Source.RELAY:
        # Even if the relay's status shows it hidden. That status can be a moment old, and what the
        # device is hidden for can end at any time.
        return True
    if state.mixing is Mixing.FORBID or uuid in found.expected:
        return True
    # With `allow`, wait only if the other devices cannot be enough for those pods.
    return (
        uuid in free_replicas(found) and unclaimed_replicas(found, free_replicas(found, pins)) < 0
    )


def _bookable(found: ResourceState, demand: Demand) -> int:
    """How many devices the kubelet could book for a limit beside a pin. It books any that it sees,
    busy or not, and the pod does not use them."""
    # A relay cannot tell such a pod's containers apart, so it hides the pinned devices from all.
    hides_own = found.resource.source is Source.RELAY and demand.requested
    hidden = demand.pins if hides_own and not demand.pins_by_plugin else ()
    seen = (
        each
        for each in found.devices
        if each.allocation.kubelet_can_pick and each.uuid not in hidden
    )
    return unclaimed_replicas(
        found, {d.uuid: found.resource.replicas - d.allocation.replicas for d in seen}
    )
