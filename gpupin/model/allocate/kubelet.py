"""Where pins and ordinary pods meet.

The kubelet picks an ordinary pod's devices, and knows nothing of pins, cordons or reservations. So
a request fits only if every device that the kubelet could pick would do, and a pin only if no
ordinary pod may have been given its device. A relay settles both within seconds. Without one the
wait can be long, and `mixing: allow` takes the risk instead.
"""

from collections.abc import Collection

from gpupin.model.allocate import refusals
from gpupin.model.allocate.availability import free_replicas, spare
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.node_state import NodeState, ResourceState
from gpupin.model.pods import Pod
from gpupin.model.resources import Source
from gpupin.settings import Mixing


def check_kubelet(state: NodeState, pod: Pod) -> Refusal | None:
    demand, relay = pod.demand, state.node.relay
    if demand.pins and relay and not relay.devices:  # it has just started, and knows no holders
        return refusals.RELAY_NOT_DONE
    for uuid in demand.pins:
        for found in state.resources_with(uuid):
            if _may_have_been_picked(state, found, uuid, demand.pins):
                return refusals.may_be_in_use(found.resource.name, uuid)
    limits = [(state.resources[n], amount) for n, amount in demand.limits if n in state.resources]
    for found, amount in limits:
        name = found.resource.name
        if name in dict(demand.requested) and is_closed(state, found):
            return refusals.closed(name)
        if demand.pins and _bookable(found) < amount:
            return refusals.too_few(name, outside_use=False)
    # Last, so that this refusal means that nothing else is in the way.
    if any(found.resource.source is Source.RELAY and could_collide(found) for found, _ in limits):
        return refusals.RELAY_NOT_DONE
    return None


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
    if not (found.unlocated_pods and state.devices[uuid].holding.exposed):
        return False
    if found.resource.source is Source.RELAY or state.mixing is Mixing.FORBID:
        return True
    # With `allow`, wait only if the other devices cannot be enough for those pods.
    return uuid in free_replicas(found) and spare(found, free_replicas(found, pins)) < 0


def _bookable(found: ResourceState) -> int:
    """For a limit beside a pin the kubelet books any device that it sees, used or not."""
    replicas = found.resource.replicas
    seen = {d.uuid: replicas - d.holding.replicas for d in found.devices if d.holding.exposed}
    return spare(found, seen)
