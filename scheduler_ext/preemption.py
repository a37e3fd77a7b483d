"""Whom to evict for a pod, and on which node. Time is an argument, and `Checks` does the I/O."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gpupin.background import paced
from gpupin.model.allocate.quota import check_quota
from gpupin.model.holds import HOLD_SECONDS, Hold
from gpupin.model.pods import Pod
from gpupin.model.quota import charge_for
from gpupin.model.victims import (
    Budget,
    Victims,
    choose_victims,
    cost,
    devices_after,
    ending_pods,
    within,
)
from scheduler_ext.candidates import Candidates
from scheduler_ext.placement import Placement
from scheduler_ext.ranking import Rank
from scheduler_ext.searches import Search, Searches

MAX_NODES_COMPARED = 100  # as kube-scheduler does at the least
# Each costs calls to the API server. The next attempt goes on with the other nodes.
MAX_NODES_CHECKED = 10


class Plan(NamedTuple):
    node: str
    victims: Victims  # empty if it is enough to wait


class Checks(Protocol):
    """What the ledger does not know."""

    def budgets(self, victims: Victims) -> Sequence[Budget]: ...

    def passes_other_filters(
        self, pod: Pod, node: str, leaving: Victims, arriving: Sequence[Pod]
    ) -> bool: ...


class Preemption:
    def __init__(self, placement: Placement, checks: Checks) -> None:
        self.searches = Searches()
        self._placement, self._ledger, self.checks = placement, placement.ledger, checks
        self.candidates = Candidates(placement.ledger)

    def due(self, now: float) -> list[Pod]:
        """The pods to make a plan for, the first in line first."""
        pending, lowest = self._ledger.pending, self.candidates.lowest_priority()
        self.searches.forget_all_but(pending, now)
        self.candidates.forget_old_answers(now)
        hopeful = (pod for pod in pending.values() if pod.unschedulable and pod.priority > lowest)
        due = (p for p in hopeful if self.searches.of(p, now).is_due(now) and self.may_preempt(p))
        return sorted(due, key=lambda pod: pod.precedence, reverse=True)

    def plan(self, pod: Pod, now: float) -> Plan | None:
        """The cheapest victims on any node."""
        search, checked, compared = self.searches.of(pod, now), set[str](), 0
        search.met_a_budget = False
        best: Plan | None = None
        nodes = self.candidates.nodes(pod, search.offered | search.turned_down)
        for good_enough, node in paced(nodes):
            is_enough = len(checked) == MAX_NODES_CHECKED or compared == MAX_NODES_COMPARED
            if is_enough or (best and cost(best.victims) <= good_enough):
                break
            if node in search.passed_over:
                continue
            victims = self.candidates.victims(pod, node, now)
            compared += victims is not None
            if victims is not None and _beats(Plan(node, victims), best):
                checked.add(node)
                allowed = self._checked(pod, Plan(node, victims), search, now)
                best = allowed if allowed and _beats(allowed, best) else best
        if best is None:
            has_more = len(checked) == MAX_NODES_CHECKED
            search.passed_over = search.passed_over | checked if has_more else set()
        return best

    def commit(self, pod: Pod, plan: Plan, now: float) -> bool:
        """Keep the devices for the pod, if the plan is as right as it was before the checks."""
        ledger, search = self._ledger, self.searches.of(pod, now)
        verdicts = self._placement.verdicts.of(pod, list(search.offered), now)
        with ledger.lock:
            is_settled = search.is_left_to_scheduler(now) or Rank in map(type, verdicts)
            if is_settled or plan.node not in ledger.facts or not self.may_preempt(pod):
                return False
            chosen = {victim.uid for victim in plan.victims}
            others = Budget(frozenset(ledger.facts[plan.node].pods.keys() - chosen), allowed=0)
            needed = choose_victims(ledger, pod, plan.node, now, [others])
            if needed is None or len(needed) != len(chosen) or self._overruns_quota(pod, plan.node):
                return False
            if gone := (*ending_pods(ledger, plan.node, now), *needed):
                devices = devices_after(ledger, pod, plan.node, gone, now) or ()
                until = now + HOLD_SECONDS
                ledger.hold(Hold(pod.uid, plan.node, until, preempted=True, devices=devices))
            return bool(gone)

    def may_preempt(self, pod: Pod) -> bool:
        ledger, uid = self._ledger, pod.uid
        current = ledger.pending.get(uid)
        if not (ledger.settings.preemption and current and pod.may_preempt):
            return False
        is_busy = current.nominated or ledger.holds.preempted_on(uid) or uid in ledger.placed
        return not (is_busy or current.ends_at or ledger.quota_refusal(pod))

    def within_budgets(self, pod: Pod, plan: Plan, now: float) -> Plan | None:
        """Budgets are looked up only for pods that are chosen, so it may take several choices."""
        budgets: list[Budget] = []
        victims: Victims | None = plan.victims
        while victims:
            budgets += self.checks.budgets(victims)
            if within(budgets, victims):
                break
            with self._ledger.lock:
                victims = choose_victims(self._ledger, pod, plan.node, now, budgets)
        return None if victims is None else Plan(plan.node, victims)

    def _checked(self, pod: Pod, plan: Plan, search: Search, now: float) -> Plan | None:
        """The plan as the budgets allow it, if the pod could then run there."""
        ledger, node, is_offered = self._ledger, plan.node, plan.node in search.offered
        if not is_offered and self._placement.fits(pod, node, now):  # so GPUs are not the trouble
            return None
        arriving = [each for each, on in self._preemptors() if on == node]
        ending = ending_pods(ledger, node, now)

        def could_run(victims: Victims) -> bool:
            if is_offered and not arriving:
                return True
            return self.checks.passes_other_filters(pod, node, (*ending, *victims), arriving)

        if not could_run(plan.victims):
            return None
        allowed = self.within_budgets(pod, plan, now)
        search.met_a_budget |= allowed is None
        return allowed if allowed and (allowed == plan or could_run(allowed.victims)) else None

    def _overruns_quota(self, pod: Pod, node: str) -> bool:
        """With the other pods of its namespace that victims are making way for."""
        ledger, quotas = self._ledger, self._ledger.quotas.of(pod.namespace)
        charged = ledger.charges.current().copy()
        for other, on in self._preemptors() if quotas else ():
            charged += charge_for([(other.namespace, other.demand)], ledger.directory.nodes.get(on))
        return check_quota(pod, quotas, charged, ledger.facts[node]) is not None

    def _preemptors(self) -> list[tuple[Pod, str]]:
        pending, placed = self._ledger.pending, self._ledger.placed
        holds = (hold for hold in self._ledger.holds if hold.preempted)
        return [(pending[h.pod], h.node) for h in holds if h.pod in pending and h.pod not in placed]


def _beats(plan: Plan, best: Plan | None) -> bool:
    return best is None or cost(plan.victims) < cost(best.victims)
