"""The answers to the kubelet as it admits a pod: which devices to prefer, and which to refuse."""

from collections.abc import Collection, Sequence
from enum import IntEnum, auto

from msgspec import Struct

from node_agent.relay.fence import Fence
from node_agent.relay.holders import BoundPod, Replica


class Refusal(Struct, frozen=True):
    reason: str  # a label of the metric
    message: str


class _Rank(IntEnum):
    ASSIGNED = auto()
    OWN_PIN = auto()
    FREE = auto()
    JUST_RELEASED = auto()
    MAY_BE_IN_USE = auto()
    CLOSED = auto()  # but not to this pod, which was bound in time
    PREFERRED_BY_ANOTHER = auto()
    REFUSED = auto()
    IN_USE = auto()


def shortlist(
    fence: Fence, available: Collection[Replica], amount: int, pod: BoundPod | None, now: float
) -> tuple[list[Replica], list[Replica]]:
    """The replicas that a container must get, and those that the plugin may pick from."""
    kept = fence.assignments.kept(available, pod, amount)
    in_use = fence.holders.in_use_by_others(pod)

    def rank(replica: Replica) -> _Rank:
        promise = kept.get(replica)
        if replica in in_use:
            return _Rank.IN_USE
        if fence.refusal(replica, pod, now):
            return _Rank.REFUSED
        if promise and not promise.is_next:
            return _Rank.REFUSED if promise.binding else _Rank.PREFERRED_BY_ANOTHER
        if promise and (promise.binding or not fence.is_closed(replica)):
            return _Rank.ASSIGNED
        if pod and pod.has_limit_for(replica):
            return _Rank.OWN_PIN
        if fence.is_closed(replica):
            return _Rank.CLOSED
        if fence.holders.may_be_in_use(replica):
            return _Rank.MAY_BE_IN_USE
        return _Rank.JUST_RELEASED if fence.was_just_released(replica, now) else _Rank.FREE

    ranks = {replica: rank(replica) for replica in available}
    worst_needed = max(sorted(ranks.values())[:amount], default=0)
    return (
        [replica for replica in available if ranks[replica] < worst_needed],
        [replica for replica in available if ranks[replica] == worst_needed],
    )


def allocate(
    fence: Fence, replicas: Sequence[Replica], pod: BoundPod | None, now: float
) -> Refusal | None:
    """Books one container's replicas. A refusal fails the pod for good, so it is the last guard."""
    refusal = _check(fence, replicas, pod, now) if replicas else None
    if refusal is None:
        fence.holders.allocated(replicas, now, pod)
    return refusal


def _check(
    fence: Fence, replicas: Sequence[Replica], pod: BoundPod | None, now: float
) -> Refusal | None:
    if pod is None and fence.expects_assignments:
        message = "cannot tell which pod this is, and so which devices it was assigned"
        return Refusal("unknown-pod", f"{message}. Create the pod again.")
    if pod and (wrong := fence.assignments.unassigned(replicas, pod)):
        message = f"the kubelet picked {wrong[0].uuid}, which is not assigned to this container"
        return Refusal("not-assigned", f"{message}. Create the pod again.")
    if pod and (in_use := sorted(fence.holders.in_use_by_others(pod).intersection(replicas))):
        return Refusal("in-use", f"{in_use[0].uuid} is not available (another pod has it)")
    if taken := _needed_by_others(fence, replicas, pod):
        return Refusal("assigned", f"{taken[0].uuid} is not available (assigned to another pod)")
    for replica in replicas:
        if reason := fence.refusal(replica, pod, now):
            return Refusal(reason, f"{replica.uuid} is not available ({reason})")
    return None


def _needed_by_others(
    fence: Fence, replicas: Sequence[Replica], pod: BoundPod | None
) -> list[Replica]:
    """A device that another pod only prefers may go, if that pod can have a free one instead."""
    held, resource = fence.holders.held(), replicas[0].resource
    new = [replica for replica in replicas if not (pod and held.get(replica) == pod.uid)]
    rest = sorted(r for r in fence.healthy.difference(held, replicas) if r.resource == resource)
    kept = fence.assignments.kept(new + rest, pod, len(new))
    taken = [replica for replica in new if replica in kept and not kept[replica].is_next]
    free = [replica for replica in rest if replica not in kept and not fence.is_closed(replica)]
    return taken if len(taken) > len(free) else [r for r in taken if kept[r].binding]
