"""Why one pod may be evicted for another. No other module decides that."""

import hashlib
import math
from collections.abc import Collection, Iterator

from msgspec.structs import astuple, replace

from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Reserved
from gpupin.model.formats.plans import EvictionReason, Notice, notice_key, pod_of_notice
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
    found = list(_as_reclaimed(ledger, pod, other, now))
    if other.borrows_from_line and state.line and state.line.pod.uid == pod.uid:
        found += _with_capped_grace(ledger, other, EvictionReason.BORROWED, now)
    for reserved in state.node.reservations:
        if reserved.is_for(other.namespace):
            if not reserved.is_for(pod.namespace) and may_be_on(state, other, reserved.devices):
                return None
        elif reserved.is_for(pod.namespace) and is_on(state, other, reserved.devices):
            found += _as_stranger(ledger, reserved, other, now)
    if other.priority < pod.priority and not other.ends_at:
        found.append(Victim.of(other))
    return min(found, key=lambda victim: victim.rank, default=None)


def nodes_with_other_victims(ledger: Ledger, pod: Pod, now: float) -> set[str]:
    """Where the pod may have victims that are no lower in priority. No scheduler sees those."""
    nodes = ledger.directory.nodes_reserved_for(pod.namespace)
    reclaimable = (each.node for each in past_notice(ledger, now) if each.priority <= pod.priority)
    return nodes.union(filter(None, [ledger.line().node_of(pod.uid), *reclaimable]))


def past_notice(ledger: Ledger, now: float) -> Iterator[Pod]:
    """The pods whose notice of reclaim has run out."""
    for key, notice in ledger.plans().reclaim_notices.items():
        if now >= notice.until and (pod := ledger.placed_pod(pod_of_notice(key))):
            yield pod


def controller_of(pod: Pod) -> str | None:
    """As a hash, since it is stored where every user may read it."""
    name = pod.job or pod.owner
    return hashlib.sha256(f"{pod.namespace}/{name}".encode()).hexdigest()[:16] if name else None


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


def _as_stranger(ledger: Ledger, reserved: Reserved, other: Pod, now: float) -> Iterator[Victim]:
    # After a failover the status may still say Active.
    if reserved.ends_at is not None and now >= reserved.ends_at:
        return
    notice = ledger.plans().notices.get(notice_key(other.uid, reserved.name or ""))
    if reserved.has_lent_to(other):
        yield from _with_capped_grace(ledger, other, EvictionReason.BORROWED, now)
    elif notice and now >= notice.until and reserved.starts_at is None:
        yield from _with_capped_grace(ledger, other, EvictionReason.RESERVED, now, notice)


def _as_reclaimed(ledger: Ledger, pod: Pod, other: Pod, now: float) -> Iterator[Victim]:
    plans = ledger.plans()
    if not plans.reclaim_notices or pod.priority < other.priority:
        return
    # Otherwise one waiting pod would make every Deployment's replacement evict the next.
    if controller := controller_of(pod):
        has_lost_one = now < plans.reclaimed_from.get(controller, -math.inf)
        if has_lost_one or controller == controller_of(other):
            return
    for reason, notice in plans.reclaim_notices_of(other.uid).items():
        if now >= notice.until:
            yield from _with_capped_grace(ledger, other, reason, now, notice)


def _with_capped_grace(
    ledger: Ledger, other: Pod, reason: EvictionReason, now: float, notice: Notice | None = None
) -> Iterator[Victim]:
    """Nothing, if it ends as soon as that in any case. Only a notice lets a budget protect it."""
    longest = ledger.settings.max_grace_seconds
    if ledger.settings.preemption and (other.ends_at is None or other.ends_at - now > longest):
        yield replace(
            Victim.of(other),
            grace_seconds=min(other.grace_seconds, longest),
            reason=reason,
            is_protected=notice is not None and now < notice.protected_until,
        )
