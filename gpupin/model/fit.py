"""Whether a node has the GPUs for a pod, and if not, why.

The scheduler adds up equal reasons ("3 node(s) had ..."), and shows them to the pod's author.
So a reason holds nothing that differs from node to node, and names no other pod.
"""

from msgspec import Struct

from gpupin.model.account import Account, Load, Tally, Use
from gpupin.model.pods import Pod
from gpupin.settings import Mixing


class Refusal(Struct, frozen=True, gc=False):
    reason: str  # reads on from "node(s)"
    passing: bool = False  # it ends when other work ends, so a pin may keep its turn


UNKNOWN_NODE = Refusal("had not been seen by gpupin yet")
DRA_ONLY = Refusal("had only DRA devices, which take such requests from Kubernetes 1.36 on")
KEPT = Refusal("had a pod that has waited longer for its pinned GPU")
PROMISED = Refusal("had GPUs promised to a pod that others are evicted for")


def refusal(account: Account | None, pod: Pod, mixing: Mixing) -> Refusal | None:
    if account is None:
        return UNKNOWN_NODE
    if not pod.demand.pins and not account.node.offers and account.node.uses_dra:
        return DRA_ONLY
    for uuid in pod.demand.pins:
        if refused := _refuse_pin(account, pod, uuid, mixing):
            return refused
    for resource, amount in pod.demand.counts:
        if refused := _refuse_count(account, pod, resource, amount):
            return refused
    return None


def resources_at_risk(account: Account, waiter: Pod) -> set[str]:
    """The resources whose counts could take a device that this pod waits to pin."""
    found = filter(None, map(account.find, waiter.demand.pins))
    return {tally.pool.resource for tally, use in found if not use.pins}


def crowds_out(account: Account, pod: Pod, waiter: Pod, mixing: Mixing) -> bool:
    """Whether the pod would take what the waiter's counts need, or close the node to them."""
    for resource, amount in waiter.demand.counts:
        if tally := account.tallies.get(resource):
            blocked = _newly_blocked(tally, pod)
            taken = blocked + dict(pod.demand.booked).get(resource, 0)
            if (blocked and mixing is Mixing.FORBID) or (taken and tally.spare - taken < amount):
                return True
    return False


def _refuse_pin(account: Account, pod: Pod, uuid: str, mixing: Mixing) -> Refusal | None:
    device = account.node.devices.get(uuid)
    if device and (bar := account.node.bar_to_pinning(device, pod.namespace)):
        return Refusal(f"had {uuid} {bar}")
    found = account.find(uuid)
    if device is None or found is None:
        return Refusal(f"had no {uuid}")
    tally, use = found
    if use.pins and not (pod.demand.shared and all(other.demand.shared for other in use.pins)):
        return Refusal(f"had {uuid} pinned by another pod", passing=True)
    if use.counted or use.load is Load.COUNT:
        return Refusal(f"had {uuid} in use by a pod that asked for any GPU", passing=True)
    if use.load is Load.FOREIGN:
        return Refusal(f"had {uuid} busy outside Kubernetes", passing=True)
    if tally.unlocated and (mixing is Mixing.FORBID or tally.spare < _newly_blocked(tally, pod)):
        reason = f"had pods that asked for any {tally.pool.resource} and may hold {uuid}"
        return Refusal(reason, passing=True)
    return None


def _refuse_count(account: Account, pod: Pod, resource: str, amount: int) -> Refusal | None:
    tally = account.tallies.get(resource)
    if tally is None:
        return Refusal(f"had no {resource}")
    if tally.closed:
        return Refusal(f"had a pinned, reserved or cordoned GPU (closed to {resource} requests)")
    if tally.spare - _newly_blocked(tally, pod) >= amount:
        return None
    if tally.foreign and not tally.pool.time_shared:
        return Refusal(f"had too few free {resource} (some are busy outside Kubernetes)")
    return Refusal(f"had too few free {resource}")


def _newly_blocked(tally: Tally, pod: Pod) -> int:
    """How much the pod's own pins would take from the tally."""

    def is_new(use: Use) -> bool:
        return use.device.uuid in pod.demand.pins and not (use.pins or use.withheld)

    return sum(map(is_new, tally.uses)) * tally.pool.replicas if pod.demand.pins else 0
