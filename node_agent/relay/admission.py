"""The answers to the kubelet as it admits a pod: which devices to prefer, and which to refuse."""

from collections.abc import Collection, Sequence
from enum import IntEnum, auto

from msgspec import Struct

from node_agent.relay.fence import Fence
from node_agent.relay.holders import BoundPod, Replica


class Denial(Struct, frozen=True):
    reason: str  # a label of the metric
    message: str


class _Rank(IntEnum):
    """How suitable a replica is for the container that is being served, the best first."""

    ASSIGNED = auto()
    OWN_PIN = auto()
    FREE = auto()
    JUST_RELEASED = auto()
    MAY_BE_IN_USE = auto()
    CLOSED = auto()  # it is about to be hidden, but this pod was bound before that
    WINDING_DOWN = auto()  # it is refused if its last pod turns out to have left a process there
    RESERVED = auto()  # it is not refused, since that would fail a workload's pods for ever
    PREFERRED_BY_ANOTHER = auto()
    REFUSED = auto()
    IN_USE = auto()


def shortlist(
    fence: Fence, available: Collection[Replica], amount: int, pod: BoundPod | None, now: float
) -> tuple[list[Replica], list[Replica]]:
    """The replicas that a container must get, and those that the plugin may pick from."""
    if fence.has_too_many_replicas:
        return [], list(available)
    kept = fence.assignments.kept(available, pod, amount)
    in_use, just_released = fence.holders.in_use_by_others(pod), fence.just_released(available, now)

    def rank(replica: Replica) -> _Rank:
        promise = kept.get(replica)
        if replica in in_use:
            return _Rank.IN_USE
        if fence.why_closed_to(replica, pod, now):
            return _Rank.REFUSED
        if promise and not promise.is_next:
            return _Rank.REFUSED if promise.binding else _Rank.PREFERRED_BY_ANOTHER
        if (
            not promise
            and fence.is_reserved_against(replica, pod)
            and not (pod and pod.has_limit_for(replica))
        ):
            return _Rank.RESERVED
        if fence.is_winding_down(replica) and not (promise and promise.binding):
            return _Rank.WINDING_DOWN
        if promise and (promise.binding or not fence.is_closed(replica)):
            return _Rank.ASSIGNED
        if pod and pod.has_limit_for(replica):
            return _Rank.OWN_PIN
        if fence.is_closed(replica):
            return _Rank.CLOSED
        if fence.holders.may_be_in_use(replica):
            return _Rank.MAY_BE_IN_USE
        return _Rank.JUST_RELEASED if replica in just_released else _Rank.FREE

    ranks = {replica: rank(replica) for replica in available}
    worst_needed = max(sorted(ranks.values())[:amount], default=0)
    return (
        [replica for replica in available if ranks[replica] < worst_needed],
        [replica for replica in available if ranks[replica] == worst_needed],
    )


def allocate(
    fence: Fence, replicas: Sequence[Replica], pod: BoundPod | None, now: float
) -> Denial | None:
    """Books one container's replicas. A denial fails the pod for good, so it is the last guard."""
    if fence.has_too_many_replicas:
        return None
    denial = _check(fence, replicas, pod, now) if replicas else None
    if denial is None:
        fence.holders.allocated(replicas, now, pod)
    return denial


def _check(
    fence: Fence, replicas: Sequence[Replica], pod: BoundPod | None, now: float
) -> Denial | None:
    if pod is None and fence.expects_assignments:
        message = "cannot tell which pod this is, and so which devices it was assigned"
        return Denial("unknown-pod", f"{message}. Create the pod again.")
    if pod and (wrong := fence.assignments.unassigned(replicas, pod)):
        message = f"the kubelet picked {wrong[0].uuid}, which is not assigned to this container"
        return Denial("not-assigned", f"{message}. Create the pod again.")
    if pod and (in_use := sorted(fence.holders.in_use_by_others(pod).intersection(replicas))):
        return Denial("in-use", f"{in_use[0].uuid} is not available (another pod has it)")
    if taken := _needed_by_others(fence, replicas, pod):
        return Denial("assigned", f"{taken[0].uuid} is not available (assigned to another pod)")
    for replica in replicas:
        if reason := fence.why_closed_to(replica, pod, now):
            return Denial(reason, f"{replica.uuid} is not available ({reason})")
    return None


def _needed_by_others(
    fence: Fence, replicas: Sequence[Replica], pod: BoundPod | None
) -> list[Replica]:
    """Those of the replicas that other pods are assigned and cannot do without. A pod whose
    assignment is only a preference can do without, if there is a free replica left for it."""
    held, resource = fence.holders.held(), replicas[0].resource
    new = [replica for replica in replicas if not (pod and held.get(replica) == pod.uid)]
    rest = sorted(r for r in fence.healthy.difference(held, replicas) if r.resource == resource)
    kept = fence.assignments.kept(new + rest, pod, len(new))
    taken = [replica for replica in new if replica in kept and not kept[replica].is_next]
    free = [replica for replica in rest if replica not in kept and not fence.is_closed(replica)]
    # The extender has counted a device for every assigned pod, so among those there are enough.
    are_enough = len(taken) <= len(free) or bool(pod and pod.assigned)
    return [replica for replica in taken if kept[replica].binding] if are_enough else taken
