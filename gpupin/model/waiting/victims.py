"""Which pods of one node must end so that another fits. It finds that out by asking `allocate`."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpupin.model.allocate.booking import allocate_on
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.allocate.reserved import kept_from
from gpupin.model.cluster.pods import SOON_SECONDS, Pod
from gpupin.model.cluster.reasons import Ends, Reason
from gpupin.model.cluster.resources import Source
from gpupin.model.state.holds import HOLD_SECONDS
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState, ResourceState
from gpupin.model.waiting.eviction_reasons import Victim, as_victim

Victims = tuple[Victim, ...]


class Budget(NamedTuple):
    """Of these pods, by UID, at most so many may be evicted."""

    pods: frozenset[str]
    allowed: int
    cause: str = "a PodDisruptionBudget"  # completes "they are protected by ..."
    # kube-scheduler breaks a PodDisruptionBudget if it finds no other way. This it may not break.
    binds_scheduler: bool = False
    is_disruption_budget: bool = False  # so it does not protect every victim

    def allows(self, victims: Iterable[Victim]) -> bool:
        covered = [victim for victim in victims if victim.uid in self.pods]
        is_waived = self.is_disruption_budget and not any(each.is_protected for each in covered)
        return is_waived or len(covered) <= self.allowed


class Cost(NamedTuple):
    """Of a set of victims. The lower the better, field by field, much as kube-scheduler has it."""

    ends_late: bool
    top_rank: tuple[int, int]  # by the reason, and then by priority
    pods: int
    sum_of_priorities: int
    devices: int  # so that a small pod does not end a large one


def cost(victims: Collection[Victim]) -> Cost:
    priorities = [victim.priority for victim in victims]
    return Cost(
        any(map(_ends_late, victims)),
        max((victim.rank for victim in victims), default=(-1, 0)),
        len(victims),
        sum(priorities),
        sum(victim.demand.devices for victim in victims),
    )


def ends_soon(pod: Pod, now: float) -> bool:
    """Whether it is terminating, and can be counted on to go. One that has outstayed its grace
    period for as long as a hold lasts is stuck, and may never go."""
    return pod.ends_at is not None and -HOLD_SECONDS < pod.ends_at - now <= SOON_SECONDS


def devices_after(
    ledger: Ledger, pod: Pod, node: str, victims: Iterable[Pod], now: float
) -> tuple[str, ...] | None:
    """What the pod's requests would get once the victims, and the pods that end soon, have gone.
    None if the pod would not fit even then."""
    ending = (other for other in ledger.pods_on(node) if ends_soon(other, now))
    gone = {each.uid for each in ending if not as_victim(ledger, pod, each, now)}
    # Nobody is evicted so that a pod can borrow, or can use the time before a reservation starts.
    pod = replace(pod, may_borrow=False, runs_at_most=None)
    outcome = allocate_on(ledger, pod, node, now, gone.union(each.uid for each in victims))
    if isinstance(outcome, Refusal):
        return () if clears_by_itself(outcome, ledger.state(node)) else None
    return outcome.requested_devices()


def clears_by_itself(refusal: Refusal, state: NodeState | None) -> bool:
    """Whether a live relay will clear the refusal in seconds, as by hiding a cordoned device."""
    relay = state and state.node.relay
    return refusal.code is Code.RELAY_NOT_DONE and bool(relay and relay.devices)


def choose_victims(
    ledger: Ledger, pod: Pod, node: str, now: float, budgets: Sequence[Budget] = ()
) -> Victims | None:
    """The cheapest set to evict: empty if none is needed, and None if none would do."""

    def make_room(victims: Iterable[Pod]) -> bool:
        return devices_after(ledger, pod, node, victims, now) is not None

    def spare(pods: Victims, victims: Victims) -> Victims:
        """The victims less those of the pods that can stay, the first ones first."""
        rest = tuple(each for each in victims if each not in pods)
        if make_room(rest):
            return rest
        if len(pods) == 1:
            return victims
        half = len(pods) // 2  # by halves, since a node can have a hundred pods
        return spare(pods[half:], spare(pods[:half], victims))

    candidates = [each for each in evictable(ledger, pod, node, now) if within(budgets, [each])]
    if not make_room(candidates):
        return None
    if not candidates or make_room(()):
        return ()
    ranks = sorted({each.rank for each in candidates})
    for may_end_late in sorted({False, *map(_ends_late, candidates)}):
        allowed = [each for each in candidates if may_end_late or not _ends_late(each)]
        for ceiling in ranks:
            low_enough = [each for each in allowed if each.rank <= ceiling]
            if make_room(low_enough):
                found = (spare(order, order) for order in _orders(low_enough, budgets))
                if enough := [victims for victims in found if within(budgets, victims)]:
                    return min(enough, key=cost)
    return None


def within(budgets: Iterable[Budget], victims: Collection[Victim]) -> bool:
    return all(budget.allows(victims) for budget in budgets)


def evictable(ledger: Ledger, pod: Pod, node: str, now: float) -> list[Victim]:
    """The node's GPU pods that may be evicted for this pod, as far as the ledger can tell."""
    state = ledger.state(node)
    if state is None:
        return []
    unknown = set[str]()
    for found in state.resources.values():
        if found.unlocated_pods and not _any_device_would_do(state, pod, found):
            # The relay is about to say which devices they have, and that may leave one free.
            if found.resource.source is Source.RELAY and _needs(pod, found):
                return []
            unknown.update(other.uid for other, _ in found.unlocated_pods)
    settled = (p for p in ledger.pods_on(node) if not (p.uid in unknown or ledger.is_booked(p.uid)))
    return list(filter(None, (as_victim(ledger, pod, other, now) for other in settled)))


def _any_device_would_do(state: NodeState, pod: Pod, found: ResourceState) -> bool:
    """Whether it is of no matter to the pod which of these devices a victim frees."""
    demand, selector = pod.demand, pod.demand.selector
    if not _needs(pod, found):
        return True
    reasons = {reason for each in found.devices for reason in each.reasons} - {
        Reason.KEPT_FOR_OWNERS
    }
    if kept_from(state, pod, found) or any(r.meaning.ends is not Ends.BY_ITSELF for r in reasons):
        return False
    if demand.pins:
        return all(each.uuid in demand.pins for each in found.devices)
    needs_a_set = selector.nvlink or selector.one_numa_node
    takes_all = dict(demand.requested)[found.resource.name] == found.resource.total
    all_match = all(rule.accepts(d.device) for rule in selector.rules for d in found.devices)
    return all_match and (takes_all or not needs_a_set)


def _needs(pod: Pod, found: ResourceState) -> bool:
    is_pinned = any(each.uuid in pod.demand.pins for each in found.devices)
    return is_pinned or found.resource.name in dict(pod.demand.requested)


def _orders(pods: list[Victim], budgets: Sequence[Budget]) -> Iterator[Victims]:
    """The orders in which to try sparing the pods. Whoever comes first is the likeliest to stay."""
    # Sparing the small ones leaves the fewest victims, and sparing the important ones the lowest.
    small_first = sorted(pods, key=lambda p: (p.demand.devices, by_importance(p), *_age(p)))
    important_first = sorted(pods, key=lambda p: (by_importance(p), -p.demand.devices, *_age(p)))
    for order in dict.fromkeys(map(tuple, (small_first, important_first))):
        in_budget: list[Victim] = []
        for pod in reversed(order):
            if within(budgets, [*in_budget, pod]):
                in_budget.insert(0, pod)
        yield (*(pod for pod in order if pod not in in_budget), *in_budget)


def by_importance(victim: Victim) -> tuple[int, ...]:
    """Sorts first the pod that should rather stay."""
    return tuple(-part for part in victim.rank)


def _ends_late(pod: Pod) -> bool:
    return pod.grace_seconds > SOON_SECONDS


def _age(pod: Pod) -> tuple[float, str]:
    return pod.bound_at, pod.uid
