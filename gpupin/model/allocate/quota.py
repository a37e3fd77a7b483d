"""Whether a pod's namespace has room for it. That is the same for all nodes, so it is asked once.

A namespace is charged for its pods that have a node, and for its holds. A hold counts only against
the pods that it goes before, so no two pods can each wait for the other.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from gpupin.model.allocate.holds import is_in_force
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.quota import Item, Quota, charge_for, most_charged_for, total
from gpupin.model.cluster.quota_scopes import covers
from gpupin.model.cluster.requests import Demand
from gpupin.model.state.holds import Waiter
from gpupin.model.state.ledger import Ledger

Arrival = tuple[str, Demand]  # a waiting pod's node, or "" if that is open, and what it asks for


def quota_refusal(
    ledger: Ledger, pod: Pod, quotas: Collection[Quota] | None = None
) -> Refusal | None:
    """Why its namespace has no room for the pod. As in Kubernetes, no eviction makes any."""
    with ledger.lock:
        quotas = ledger.quotas.of(pod.namespace) if quotas is None else quotas
        if not quotas or ledger.placed_pod(pod.uid):
            return None
        tight = [q for q in quotas if covers(q.scope, pod.traits) and _is_tight(ledger, pod, q)]
        ahead = list(_waiters_that_go_first(ledger, pod)) if tight else []
        return next(filter(None, (_check(ledger, pod, quota, ahead) for quota in tight)), None)


def has_room_for_all_holds(ledger: Ledger, namespace: str) -> bool:
    """If so, `quota_refusal` passes each pod that has one, and need not be asked hold by hold."""
    with ledger.lock:
        for quota in ledger.quotas.of(namespace):
            holders = ((each.node, ledger.pod(each.pod)) for each in ledger.holds_in(namespace))
            kept = [
                (n, pod.demand) for n, pod in holders if pod and covers(quota.scope, pod.traits)
            ]
            charged, held = ledger.quota_usage(quota.scope), _added_by(ledger, quota, kept)
            for resource, hard in quota.hard.items():
                if total(charged, namespace, resource) + total(held, namespace, resource) > hard:
                    return False
        return True


def refusal_by_kubernetes(ledger: Ledger, pod: Pod, quotas: Iterable[Quota]) -> str | None:
    """Why the API server would not create the pod. It charges limits, those of waiting pods too."""
    others = [each for each in ledger.pods() if each.namespace == pod.namespace]
    for quota in (each for each in quotas if covers(each.scope, pod.traits)):
        charged = [dict(each.demand.limits) for each in others if covers(quota.scope, each.traits)]
        for resource, amount in pod.demand.limits:
            used, hard = sum(each.get(resource, 0) for each in charged), quota.hard.get(resource)
            if hard is not None and used + amount > hard:
                return (
                    f"it would exceed ResourceQuota {quota.name}: the namespace's pods request "
                    f"{used} of its {hard} {resource}, and the pod asks for {amount} more"
                )
    return None


def _is_tight(ledger: Ledger, pod: Pod, quota: Quota) -> bool:
    """Whether it could fall short at all. That is quickly told, however many holds there are."""
    at_most = ledger.most_charged_for_holds(pod.namespace) + most_charged_for(pod.demand)
    charged = ledger.quota_usage(quota.scope)
    return any(total(charged, pod.namespace, r) + at_most > hard for r, hard in quota.hard.items())


def _waiters_that_go_first(ledger: Ledger, pod: Pod) -> Iterator[Waiter]:
    """A pod that others were evicted for keeps its quota even from pods of higher priority. Those
    could run on another node, and the evictions would have been in vain."""
    own_place = ledger.place_in_line(pod)
    has_preempted = bool(ledger.preempted_on(pod.uid))
    for hold in ledger.holds_in(pod.namespace):
        other, state = ledger.waiting_pod(hold.pod), ledger.state(hold.node)
        if other and state and other.uid != pod.uid:
            waiter = Waiter(other, hold)
            goes_first = (hold.preempted, waiter.place_in_line) > (has_preempted, own_place)
            if goes_first and is_in_force(state, waiter):
                yield waiter


def _check(ledger: Ledger, pod: Pod, quota: Quota, ahead: list[Waiter]) -> Refusal | None:
    namespace, node = pod.namespace, ledger.directory.node_with_pins(pod)
    kept = [(w.hold.node, w.pod.demand) for w in ahead if covers(quota.scope, w.pod.traits)]
    charged, held = ledger.quota_usage(quota.scope), _added_by(ledger, quota, kept)
    with_pod = _added_by(ledger, quota, [*kept, (node.name if node else "", pod.demand)])
    for resource, hard in quota.hard.items():
        in_use, on_hold = (total(each, namespace, resource) for each in (charged, held))
        needed = total(with_pod, namespace, resource) - on_hold
        # Where no pin is involved, Kubernetes alone judges. It lets pods that it has admitted
        # start even if the quota has since been lowered.
        pins = Item(namespace, resource, is_pin=True)
        if needed > 0 and in_use + on_hold + needed > hard and (charged[pins] or with_pod[pins]):
            return _over_quota(quota, resource, in_use, on_hold, needed)
    return None


def _added_by(ledger: Ledger, quota: Quota, arrivals: Iterable[Arrival]) -> Counter[Item]:
    """A pin adds nothing if another pod of the namespace pins the same device already."""
    by_node: dict[str, list[tuple[str, Demand]]] = {}
    for name, demand in arrivals:
        by_node.setdefault(name, []).append((quota.namespace, demand))
    added: Counter[Item] = Counter()
    for name, arriving in by_node.items():
        node = ledger.directory.nodes.get(name)
        present = [d for d in ledger.demands_on(name, quota.scope) if d[0] == quota.namespace]
        added.update(charge_for([*present, *arriving], node))
        added.subtract(charge_for(present, node))
    return added


def _over_quota(quota: Quota, resource: str, in_use: int, on_hold: int, needed: int) -> Refusal:
    waiting = f"{on_hold} more are kept for its pods that wait, " if on_hold else ""
    return Refusal(
        Code.OVER_QUOTA,
        f"no room in ResourceQuota {quota.name} (pins and requests use {in_use} of its "
        f"{quota.hard[resource]} {resource}, {waiting}and the pod needs {needed} more)",
        "The pod starts when others of its namespace end, or an admin raises the quota.",
    )
