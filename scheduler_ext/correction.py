"""The `preempt` call. The scheduler chooses victims by how many GPUs they hold, not which."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from gpupin.background import paced
from gpupin.errors import GpupinError
from gpupin.model.pods import Pod
from gpupin.model.victims import cost, ending_pods
from scheduler_ext.placement import Placement
from scheduler_ext.preemption import MAX_NODES_CHECKED, Plan, Preemption

log = logging.getLogger(__name__)

VictimsByNode = Mapping[str, Sequence[str]]  # their UIDs


class Correction:
    def __init__(self, placement: Placement, preemption: Preemption) -> None:
        self._placement, self._ledger, self._preemption = placement, placement.ledger, preemption

    def correct(self, pod: Pod, proposed: VictimsByNode, now: float) -> VictimsByNode:
        """The nodes that the scheduler may choose from, each with victims that really make room."""
        right = self._right_victims(pod, proposed, now)
        if right:
            self._preemption.searches.leave_to_scheduler(pod, now)
        else:
            self._preemption.searches.turned_down(pod, proposed, now)
        return right

    def _right_victims(self, pod: Pod, proposed: VictimsByNode, now: float) -> VictimsByNode:
        if self._ledger.quota_refusal(pod):
            return {}
        right = {
            node: uids
            for node, uids in paced(proposed.items())
            if self._placement.fits_after_evicting(uids, pod, node, now)
        }
        try:
            if self._ledger.settings.preemption:
                if self._has_room_already(pod, right, now):
                    return {}
                right |= self._swapped(
                    pod, {n: u for n, u in proposed.items() if n not in right}, now
                )
            if right and self._own_plan_is_cheaper(pod, right, now):
                return {}
        except GpupinError as error:
            log.warning("choosing victims for %s: %s", pod.ref, error)
        # While pods are ending for it on one node, none may be evicted for it on another.
        if nodes := self._ledger.holds.preempted_on(pod.uid):
            right = {node: uids for node, uids in right.items() if node in nodes}
        return right

    def _has_room_already(self, pod: Pod, nodes: Iterable[str], now: float) -> bool:
        """The scheduler can ask again before its cache shows that the last victims have gone. It
        then names the pod that the extender has just spared."""
        if not self._preemption.searches.of(pod, now).is_left_to_scheduler(now):
            return False
        with_gpus = (n for n in nodes if self._placement.fits_after_evicting((), pod, n, now))
        return any(
            self._preemption.checks.passes_other_filters(pod, node, (), ())
            for node in islice(with_gpus, MAX_NODES_CHECKED)
        )

    def _swapped(self, pod: Pod, wrong: VictimsByNode, now: float) -> VictimsByNode:
        """A spared pod may have been in the way for its CPU as well. The scheduler then chooses it
        again once the holders have gone, so nobody is evicted who need not be."""
        candidates, swapped, tried = self._preemption.candidates, {}, 0
        for _, node in paced(candidates.nodes(pod, frozenset(wrong))):
            victims = candidates.victims(pod, node, now) if node in wrong else None
            if victims is None:
                continue
            if plan := self._preemption.within_budgets(pod, Plan(node, victims), now):
                without_gpus = [uid for uid in wrong[node] if uid not in self._ledger.placed]
                swapped[node] = [*self._holders(pod, plan, now), *without_gpus]
            if (tried := tried + 1) == MAX_NODES_CHECKED:
                break
        return {node: uids for node, uids in swapped.items() if uids}

    def _holders(self, pod: Pod, plan: Plan, now: float) -> list[str]:
        """The scheduler nominates a node only with a victim, and ranks it by the first."""
        ending = (p for p in ending_pods(self._ledger, plan.node, now) if p.priority < pod.priority)
        return [p.uid for p in sorted(plan.victims or ending, key=lambda each: -each.priority)]

    def _own_plan_is_cheaper(self, pod: Pod, proposed: VictimsByNode, now: float) -> bool:
        """On a node that the scheduler cannot consider, since only gpupin refuses the pod there."""
        placed = self._ledger.placed
        # The priority of a pod without GPUs is not known here, so the scheduler's choice stands.
        are_known = all(uid in placed for uids in proposed.values() for uid in uids)
        if not (are_known and self._preemption.may_preempt(pod)):
            return False
        running = ([placed[u] for u in uids if not placed[u].ends_at] for uids in proposed.values())
        cheapest = min(map(cost, running))
        search = self._preemption.searches.of(pod, now)
        if not search.offer_is_fresh(now):
            search.offered = frozenset()
        search.hurry(now)
        plan = self._preemption.plan(pod, now)
        return plan is not None and cost(plan.victims) < cheapest
