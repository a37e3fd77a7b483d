"""Step 3, for the line: who may have the devices that are held for a large pod."""

from gpupin.model.allocate import refusals
from gpupin.model.allocate.availability import (
    Available,
    free_replicas,
    reasons_against_requests,
    requestable,
)
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.reserved import kept_from
from gpupin.model.allocate.select import select
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Ends
from gpupin.model.cluster.requests import DeviceRequest
from gpupin.model.state.line import HeldForLine
from gpupin.model.state.node_state import NodeState


def respect_line(
    state: NodeState, pod: Pod, request: DeviceRequest, available: Available
) -> Available | Refusal:
    """The available devices, less those that are held for a pod in the line."""
    held = held_against(state, pod)
    if held is None or (pod.is_borrowing and line_lends_to(state, pod)):
        return available
    uuids = held_devices(state)
    left = {uuid: replicas for uuid, replicas in available.items() if uuid not in uuids}
    if request.resource is None:
        is_enough = left == available
    else:
        found, needed = state.resources[request.resource], dict(pod.demand.requested)
        # Devices that gpupin cannot tell apart are held all together.
        is_wanted = found.resource.unknown_devices and found.resource.name in _wanted(held)
        is_enough = not is_wanted and requestable(found, left) >= needed[request.resource]
    return left if is_enough else refusals.HELD_FOR_LINE


def standing_towards_line(state: NodeState, pod: Pod) -> tuple[bool, ...]:
    """All that the two functions below read of the pod."""
    if (held := state.line) is None or pod.uid == held.pod.uid or _goes_first(state, pod, held.pod):
        return ()
    return _ends_in_time(pod, held), pod.consents_to_borrow(held.borrowing_namespaces)


def held_against(state: NodeState, pod: Pod) -> HeldForLine | None:
    """The node's hold, if the pod must respect it."""
    if (held := state.line) is None or pod.uid == held.pod.uid or _goes_first(state, pod, held.pod):
        return None
    return None if _ends_in_time(pod, held) and not _is_due(state, held) else held


def line_lends_to(state: NodeState, pod: Pod) -> bool:
    held = held_against(state, pod)
    if not (held and held.may_lend and pod.consents_to_borrow(held.borrowing_namespaces)):
        return False
    return not _is_due(state, held)


def held_devices(state: NodeState) -> set[str]:
    return usable_devices(state, state.line.pod) if state.line else set()


def usable_devices(state: NodeState, pod: Pod) -> set[str]:
    """Those that its requests could have, once the pods on them have ended."""
    uuids = set[str]()
    for request in pod.demand.device_requests:
        found = state.resources.get(request.resource or "")
        if found and not isinstance(selected := select(state, request), Refusal):
            reasons = {each.uuid: reasons_against_requests(found, each) for each in selected}
            lasting = (
                u for u, rs in reasons.items() for r in rs if r.meaning.ends is not Ends.BY_ITSELF
            )
            uuids |= reasons.keys() - {*lasting, *kept_from(state, pod, found)}
    return uuids


def _goes_first(state: NodeState, pod: Pod, holder: Pod) -> bool:
    """Age counts only within a namespace, since namespaces take turns. It counts for any pin,
    which has no other node to go to. And evictions must never be in vain."""
    has_preempted = any(w.pod.uid == pod.uid and w.hold.preempted for w in state.waiters)
    goes_by_age = bool(pod.demand.pins) or pod.namespace == holder.namespace
    is_older = goes_by_age and pod.place_in_line() > holder.place_in_line()
    return has_preempted or is_older or pod.priority > holder.priority


def _ends_in_time(pod: Pod, held: HeldForLine) -> bool:
    return held.hold.starts_by is not None and pod.deadline <= held.hold.starts_by


def _is_due(state: NodeState, held: HeldForLine) -> bool:
    """Whether its pod could start now, if need be by evicting those who have borrowed from it."""
    uuids = held_devices(state)

    def has_enough(name: str, amount: int) -> bool:
        if (found := state.resources.get(name)) is None:
            return True
        free = {uuid: replicas for uuid, replicas in free_replicas(found).items() if uuid in uuids}
        on_devices = (p for each in found.devices if each.uuid in uuids for p in each.holders)
        lent = sum(pod.borrows_from_line for pod in on_devices)
        lent += sum(count for pod, count in found.unlocated_pods if pod.borrows_from_line)
        return requestable(found, free) + lent >= amount

    return all(has_enough(name, amount) for name, amount in held.pod.demand.requested)


def _wanted(held: HeldForLine) -> set[str]:
    return {name for name, _ in held.pod.demand.requested}
