"""One word for each device. A device is called free only if a new pod can have it."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from gpupin.model.allocate.availability import free_replicas, unclaimed_replicas
from gpupin.model.allocate.free_count import free_count, refusal_of
from gpupin.model.allocate.line import held_against, held_devices
from gpupin.model.allocate.reserved import kept_from
from gpupin.model.cluster import dra
from gpupin.model.cluster.pods import new_pod
from gpupin.model.cluster.reasons import Reason, State, main_reason
from gpupin.model.cluster.requests import Demand, DeviceRequest
from gpupin.model.cluster.selectors import Selector
from gpupin.model.reports.nodes import why_closed
from gpupin.model.state.device_state import DeviceState, Load
from gpupin.model.state.node_state import NodeState, ResourceState


class Caveat(StrEnum):
    """Takes the place of a state that would mislead someone who looks for a GPU."""

    UNAVAILABLE = "unavailable"
    TAINTED = "tainted"
    SHARED = "shared"
    UNMEASURED = "unmeasured"
    PIN_ONLY = "pin-only"
    UNSURE = "unsure"
    HELD = "held"


CAN_BE_HAD = {State.FREE, *Caveat} - {Caveat.UNAVAILABLE, Caveat.HELD}

_NOT_OFFERED = "the node does not offer it to requests"


class DeviceStatus(NamedTuple):
    device: DeviceState
    resource: ResourceState | None
    state: State
    caveat: Caveat | None = None
    because: str | None = None
    is_held: bool = False  # for a pod in the line, now or once it comes free


def statuses(node: NodeState) -> Iterator[DeviceStatus]:
    resource_of = {each.uuid: found for found in node.resources.values() for each in found.devices}
    states = {
        uuid: _state(node, each, resource_of.get(uuid)) for uuid, each in node.devices.items()
    }
    offers = {name: _offer(node, found, states) for name, found in node.resources.items()}
    held = held_devices(node)
    for uuid, each in node.devices.items():
        found = resource_of.get(uuid)
        status = DeviceStatus(each, found, states[uuid], is_held=uuid in held)
        if caveat := _caveat(node, status, offers[found.resource.name] if found else _NO_OFFER):
            status = status._replace(caveat=caveat[0], because=caveat[1])
        yield status


def _state(node: NodeState, each: DeviceState, found: ResourceState | None) -> State:
    if reason := main_reason(each.reasons):
        return reason.meaning.state
    if node.has_unreadable_pod:
        return State.MAYBE_COUNTED
    if found and found.unlocated_pods:
        explained = sum(other.load is Load.REQUEST for other in found.devices)
        if sum(count for _, count in found.unlocated_pods) > explained:
            some_are_free = unclaimed_replicas(found, free_replicas(found)) > 0
            return State.MAYBE_COUNTED if some_are_free else State.COUNTED
    return State.FREE


class _Offer(NamedTuple):
    """What a request for one resource can have of a node."""

    uuids: frozenset[str] = frozenset()  # it may get any of these
    free: int = 0  # but no more than so many
    idle: int = 0  # of them, those whose state is free


_NO_OFFER = _Offer()


def _offer(node: NodeState, found: ResourceState, states: dict[str, State]) -> _Offer:
    free = 0 if node.node.out_of_service else free_count(node, found.resource.name)
    kept = kept_from(node, new_pod(Demand()), found)
    uuids = frozenset(free_replicas(found) if free else ()) - kept
    if held_against(node, new_pod(Demand())):
        uuids -= held_devices(node)
    return _Offer(uuids, free, sum(states[uuid] is State.FREE for uuid in uuids))


def _caveat(node: NodeState, status: DeviceStatus, offer: _Offer) -> tuple[Caveat, str] | None:
    each, found = status.device, status.resource
    is_offered = each.uuid in offer.uuids
    has_free_replica = is_offered and found is not None and found.resource.time_shared
    if not (status.state is State.FREE or has_free_replica):
        return None
    if node.node.out_of_service:
        return Caveat.UNAVAILABLE, f"its node is {node.node.out_of_service}"
    if status.is_held and not is_offered:
        return Caveat.HELD, "for a pod that has waited long for several GPUs"
    if not is_offered and (why_not := _why_not_pinnable(node, each)):
        return Caveat.UNAVAILABLE, why_not
    if taint := node.node.blocking_taint:
        return Caveat.TAINTED, f"only for pods that tolerate {taint}"
    if has_free_replica:
        return Caveat.SHARED, "time-sliced: a pod gets a replica, not the GPU"
    if each.load is Load.UNKNOWN:
        return Caveat.UNMEASURED, "it has no recent reading, so it may be busy"
    if not is_offered:
        closed = why_closed(node, found) if found else None
        return Caveat.PIN_ONLY, f"its node takes no requests ({closed})" if closed else _NOT_OFFERED
    if offer.free < offer.idle:
        return Caveat.UNSURE, f"requests get only {offer.free} of {offer.idle} such devices"
    return None


def can_be_pinned_now(node: NodeState, each: DeviceState) -> bool:
    """Under MPS a pinned pod would start, but CUDA would refuse it."""
    is_usable = not (node.node.out_of_service or (node.node.uses_mps and not each.device.is_slice))
    return is_usable and set(each.reasons) <= {Reason.HIDDEN} and not _why_not_pinnable(node, each)


def _why_not_pinnable(node: NodeState, each: DeviceState) -> str | None:
    if not (each.device.labelled or dra.can_claim(each.device)):
        return "a request cannot get it, and its node has no label for a pin"
    pins = (each.uuid,)
    refusal = refusal_of(node, Demand((DeviceRequest(None, 1, Selector(uuids=pins)),), pins))
    return f"its node has {refusal.summary}" if refusal else None
