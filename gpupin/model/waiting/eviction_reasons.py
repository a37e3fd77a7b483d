"""Why one pod may be evicted for another. No other module decides that."""

from collections.abc import Collection

from msgspec.structs import astuple, replace

from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Reserved
from gpupin.model.formats.plans import EvictionReason, notice_key
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState

_PREFERENCE = {reason: at for at, reason in enumerate(EvictionReason)}


class Victim(Pod, frozen=True, gc=False):
    """A pod that may be evicted for a certain other one, with the grace period that it gets."""

    reason: EvictionReason = EvictionReason.PRIORITY
    is_protected: bool = True  # by its disruption budget, if it has one

    @classmethod
    def of(cls, pod: Pod) -> "Victim":
        return cls(*astuple(pod))

    @property
    def rank(self) -> tuple[int, int]:
        """The lowest goes first."""
        return _PREFERENCE[self.reason], self.priority


def as_victim(ledger: Ledger, pod: Pod, other: Pod, now: float) -> Victim | None:
    """None if the other may not be evicted for this pod. One that is terminating already is a
    victim only if that would shorten its grace period."""
    if (state := ledger.state(other.node or "")) is None:
        return None
    found: list[Victim] = []
    for reserved in state.node.reservations:
        if reserved.is_for(other.namespace):
            if not reserved.is_for(pod.namespace) and may_be_on(state, other, reserved.devices):
                return None
        elif reserved.is_for(pod.namespace) and is_on(state, other, reserved.devices):
            found += filter(None, [_as_stranger(ledger, reserved, other, now)])
    if found:
        return min(found, key=lambda victim: victim.rank)
    return Victim.of(other) if other.priority < pod.priority and not other.ends_at else None


def is_on(state: NodeState, pod: Pod, uuids: Collection[str]) -> bool:
    """Whether the pod is sure to have one of these devices."""
    return _holds_any(state, pod, uuids) or any(
        found.devices and all(each.uuid in uuids for each in found.devices)
        for found in state.resources.values()
        if any(other.uid == pod.uid for other, _ in found.unlocated_pods)
    )


def may_be_on(state: NodeState, pod: Pod, uuids: Collection[str]) -> bool:
    return _holds_any(state, pod, uuids) or any(
        any(each.uuid in uuids for each in found.devices)
        for found in state.resources.values()
        if any(other.uid == pod.uid for other, _ in found.unlocated_pods)
    )


def _holds_any(state: NodeState, pod: Pod, uuids: Collection[str]) -> bool:
    devices = (each for uuid, each in state.devices.items() if uuid in uuids)
    return any(holder.uid == pod.uid for each in devices for holder in each.holders)


def _as_stranger(ledger: Ledger, reserved: Reserved, other: Pod, now: float) -> Victim | None:
    longest = ledger.settings.max_grace_seconds
    # After a failover the status may still say Active.
    is_over = reserved.ends_at is not None and now >= reserved.ends_at
    ends_in_time = other.ends_at is not None and other.ends_at - now <= longest
    if is_over or ends_in_time or not ledger.settings.preemption:
        return None
    victim = replace(Victim.of(other), grace_seconds=min(other.grace_seconds, longest))
    if reserved.has_lent_to(other):
        return replace(victim, reason=EvictionReason.BORROWED, is_protected=False)
    notice = ledger.plans().notices.get(notice_key(other.uid, reserved.name or ""))
    if notice and now >= notice.until and reserved.starts_at is None:
        is_protected = now < notice.protected_until
        return replace(victim, reason=EvictionReason.RESERVED, is_protected=is_protected)
    return None
