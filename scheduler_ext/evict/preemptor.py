"""Decides for each waiting pod whether anyone is evicted, stores that, and carries it out.

Only the leader does so, and for one pod at a time. It acts when the scheduler calls `preempt`, and
by itself for the pods that the scheduler finds no victims for.
"""

import logging
import math
import threading
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from gpupin.background import paced
from gpupin.clock import Clock
from gpupin.errors import ApiError, GpupinError
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.plans import EvictionReason, Plan
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import Victim, as_victim, past_notice
from gpupin.model.waiting.victims import Victims, cost
from gpupin.settings import EvictionSettings
from gpupin.skipped import skipping
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.plans import PlanStore
from scheduler_ext.bind.catch_up import CatchUp
from scheduler_ext.evict import plans
from scheduler_ext.evict.attempts import Attempts, AttemptsByPod, Proposal, is_recent
from scheduler_ext.evict.candidates import Candidates
from scheduler_ext.evict.checks import Checks
from scheduler_ext.evict.evictions import end, require_current_reservations
from scheduler_ext.evict.notices import Notices
from scheduler_ext.evict.options import Option, Scope, WhyNot
from scheduler_ext.evict.reclaimer import Reclaimer
from scheduler_ext.evict.record import BRAKE, HAS_ROOM, Record
from scheduler_ext.evict.search import Search, needed_for_gpus
from scheduler_ext.leadership import Leadership

log = logging.getLogger(__name__)

# After this the waiting pods are sorted anew, so that an urgent one does not wait for all others.
ROUND_SECONDS = 1
# How long a call of the scheduler waits for its turn, or for the watch to show its pod.
PATIENCE_SECONDS = 2


class Preemptor:
    def __init__(
        self,
        kube: Kube,
        ledger: Ledger,
        settings: EvictionSettings,
        leadership: Leadership,
        catch_up: CatchUp,
        reclaimer: Reclaimer,
        publish_holds: Callable[[], None],
        wake_scheduler: Callable[[], None],
        clock: Clock,
    ) -> None:
        self._attempts = AttemptsByPod()
        self._kube, self._ledger, self._settings, self._clock = kube, ledger, settings, clock
        self._leadership, self._catch_up, self._wake = leadership, catch_up, wake_scheduler
        self._publish_holds, self._reclaimer = publish_holds, reclaimer
        self._candidates, self._store = Candidates(ledger), PlanStore(kube, ledger)
        self.record, self._turn = Record(kube, ledger), threading.Lock()
        self._notices = Notices(ledger, self.record, reclaimer, settings.exempt_namespace)

    def filter_passed(self, pod: Pod, now: float) -> None:
        self._attempts.of(pod.uid, now).filter_passed(now)

    def filter_refused(self, pod: Pod, offered: frozenset[str], now: float) -> None:
        self._attempts.of(pod.uid, now).filter_refused(offered, now)

    def answer(self, uid: str, proposed: Mapping[str, Proposal]) -> str | None:
        """The `preempt` call. Returns the node whose victims the scheduler is to delete, if any."""
        started = self._clock.time()
        self._attempts.of(uid, started).scheduler_proposed(proposed, started)
        while self._ledger.pod(uid) is None and self._clock.time() - started < PATIENCE_SECONDS:
            self._clock.sleep(0.02)
        if not self._turn.acquire(timeout=PATIENCE_SECONDS):
            return None
        try:
            pod = self._ledger.waiting_pod(uid)
            is_leader = self._leadership.is_leader() or self._leadership.leads_right_now()
            return self._attempt(pod, is_asked=True) if pod and is_leader else None
        finally:
            self._turn.release()

    def run(self) -> None:
        started = self._clock.time()
        self._attempts.forget_all_but(self._ledger.waiting_pod, started)
        self.record.forget_placed_pods()
        if not self._leadership.is_leader():
            self._store.forget()
            return
        with self._turn:
            self._review(started)
        for due in paced(self._due(started)):
            with self._turn:
                if pod := self._ledger.waiting_pod(due.uid):
                    self._attempt(pod, is_asked=False)
            if self._clock.time() - started > ROUND_SECONDS:
                break

    def _review(self, now: float) -> None:
        self._store.load()
        with self._ledger.lock:
            reviewed, failures = plans.review_plans(self._ledger, now)
        self._store.save(self._notices.review(reviewed, now))
        for failure in failures:
            self._attempts.of(failure.pod.uid, now).forget_nodes()
            self.record.failed(failure)
        with self._ledger.lock:
            for pod in plans.review_waits(self._ledger, now):
                self._attempts.of(pod.uid, now).in_doubt = True

    def _due(self, now: float) -> list[Pod]:
        """The first in line first."""
        ledger, lowest = self._ledger, self._candidates.lowest_priority()
        owners, with_news = ledger.directory.owners(), self._candidates.owners_with_news()
        lowest_overdue = min((pod.priority for pod in past_notice(ledger, now)), default=math.inf)

        def is_due(pod: Pod) -> bool:
            may_have_victims = (
                pod.priority > lowest
                or pod.priority >= lowest_overdue
                or pod.namespace in owners
                or _has_lent(ledger, pod)
            )
            # A pod is marked unschedulable only after the scheduler has looked for victims.
            could_evict = ledger.settings.preemption and pod.unschedulable and may_have_victims
            if not (could_evict or pod.uid in ledger.plans().plans):
                return False
            attempts = self._attempts.of(pod.uid, now)
            if pod.namespace in with_news:  # no call of the scheduler would tell of that
                attempts.hurry()
            return attempts.next_at <= now

        return sorted(filter(is_due, ledger.waiting_pods()), key=ledger.place_in_line, reverse=True)

    def _attempt(self, pod: Pod, *, is_asked: bool) -> str | None:
        now = self._clock.time()
        attempts = self._attempts.of(pod.uid, now)
        is_ours = attempts.offered or attempts.proposed or not pod.bypasses_extender
        if not (is_ours and pod.may_preempt) or pod.ends_at or attempts.is_being_bound(now):
            return None
        attempts.delay(now)
        with skipping("pods", pod.ref):  # a fault with one pod must not stop the others
            try:
                self._store.load()
                plan = self._ledger.plans().plans.get(pod.uid)
                hidden = self._candidates.with_hidden_pins()
                if plan and not plan.is_carried_out:
                    self._carry_on(pod, plan, now)
                elif over_quota := quota_refusal(self._ledger, pod):
                    why = WhyNot("quota", f"its namespace has {over_quota.cause}")
                    self.record.nobody_evicted(pod, why)
                elif scope := plans.scope_for(self._ledger, pod, attempts, hidden, is_asked, now):
                    return self._make_plan(pod, attempts, scope, now)
            except GpupinError as error:
                log.warning("preempting for %s: %s", pod.ref, error)
        return None

    def _make_plan(self, pod: Pod, attempts: Attempts, scope: Scope, now: float) -> str | None:
        search = self._search(pod, scope, now)
        found = search.best()
        goes_on = isinstance(found, WhyNot) and search.has_more
        attempts.passed_over = attempts.passed_over | search.checked if goes_on else set()
        if isinstance(found, WhyNot) or not found.victims:
            self._evict_nobody(pod, found, now)
            return None
        has_slow_plan = pod.uid in self._ledger.plans().plans and not scope.extends_plan
        if has_slow_plan and cost(found.victims).ends_late:
            return None  # it is no quicker than the plan that the pod has
        if found.node in scope.offered and not is_recent(attempts.offered_at, now):
            attempts.offered = frozenset()  # have the scheduler show that it is still there
            self._wake()
            return None
        limit = self._settings.max_evictions_per_minute
        if plans.is_braked(self._ledger.plans(), len(found.victims), limit, now):
            self.record.nobody_evicted(pod, BRAKE)
            return None
        return self._begin(pod, attempts, search, found, now)

    def _begin(
        self, pod: Pod, attempts: Attempts, search: Search, option: Option, now: float
    ) -> str | None:
        needed = needed_for_gpus(self._ledger, pod, option.node, option.victims, now)
        self._reclaimer.confirm(option.victims)
        term = self._catch_up.before_bind(option.node)
        if not self._leadership.leads_right_now():
            return None
        # That took time, in which the cluster has moved on.
        if pod.uid not in self._ledger.plans().plans and (room := search.room_without_evictions()):
            self._evict_nobody(pod, room, now)
        elif plan := self._commit(pod, attempts, option, needed, search):
            if option.by_scheduler:
                self.record.evicted(pod, plan, option.victims)
                return option.node
            self._evict(pod, plan, option.victims, term)
        return None

    def _commit(
        self, pod: Pod, attempts: Attempts, option: Option, needed: Victims | None, search: Search
    ) -> Plan | None:
        """Hold the devices and store the plan, if it is as right as it was before the checks."""
        wait_until, room = search.waits_until(option), search.room_after(option)
        ledger, now = self._ledger, self._clock.time()
        earlier = ledger.plans().plans.get(pod.uid)
        with ledger.lock:
            current = ledger.waiting_pod(pod.uid)
            if not current or current.ends_at or attempts.is_being_bound(now):
                return None
            still_needed = needed_for_gpus(ledger, pod, option.node, option.victims, now)
            if needed is None or still_needed is None or len(still_needed) != len(needed):
                return None
            if quota_refusal(ledger, pod):
                return None
            plans.hold_for(ledger, pod, option.node, option.victims, now, now, room)
        try:
            self._tell_the_standby()
            self._store.save(plans.with_plan(ledger, pod, option, wait_until, now))
        finally:
            stored = ledger.plans().plans.get(pod.uid)
            for node in ledger.preempted_on(pod.uid):
                if not stored or node != stored.node:
                    plans.release(ledger, pod.uid, node)
        attempts.started_at = now
        attempts.delay(now)
        return stored if stored != earlier else None

    def _tell_the_standby(self) -> None:
        """It must know of the hold from its first bind, should this extender die in mid-plan."""
        try:
            self._publish_holds()
        except ApiError as error:
            if not error.forbidden_or_absent:  # without the chart there is no such ConfigMap
                raise

    def _carry_on(self, pod: Pod, plan: Plan, now: float) -> None:
        """Finish a plan that the scheduler, a former leader or a refused eviction has left."""
        ledger, checks = self._ledger, self._checks_for(pod)
        pods = checks.pods_on(plan.node)
        present = (pods[uid] for uid in plan.victims if uid in pods)
        left = tuple(p.uid for p in present if not p.ends_at or as_victim(ledger, pod, p, now))
        if not left:
            self._evict(pod, plan, (), None)
            return
        if plan.by_scheduler and is_recent(plan.made_at, now):
            return
        spared = frozenset(other.uid for other in ledger.pods_on(plan.node)).difference(left)
        scope = Scope(frozenset([plan.node]), proposed={plan.node: Proposal(left)}, spared=spared)
        found = Search(ledger, self._candidates, checks, pod, scope, now).best()
        if isinstance(found, Option) and found.node == plan.node and not quota_refusal(ledger, pod):
            self._reclaimer.confirm(found.victims)
            term = self._catch_up.before_bind(plan.node)
            if self._leadership.leads_right_now():
                self._evict(pod, plan, found.victims, term)
        elif left == plan.victims:  # it has cost nobody anything yet
            self._store.save(plans.with_change(ledger.plans(), pod.uid, None))
            plans.release(ledger, pod.uid, plan.node)

    def _evict(self, pod: Pod, plan: Plan, victims: Victims, term: int | None) -> None:
        if any(victim.reason is not EvictionReason.PRIORITY for victim in victims):
            require_current_reservations(self._kube, self._ledger, pod, plan.node)
        evicted: list[Victim] = []
        try:
            # A budget can be used up meanwhile. Let that show before the others have gone in vain.
            for victim in sorted(victims, key=lambda each: not each.owner):
                end(self._kube, self._catch_up, victim, term)
                evicted.append(victim)
        except ApiError:
            self._catch_up.force_recheck()  # the cause may be that another extender has taken over
            raise
        finally:
            if not plan.by_scheduler:  # those were recorded when the scheduler was answered
                self.record.evicted(pod, plan, evicted)
        done = replace(plan, is_carried_out=True)
        self._store.save(plans.with_change(self._ledger.plans(), pod.uid, done))

    def _evict_nobody(self, pod: Pod, found: Option | WhyNot, now: float) -> None:
        if pod.uid in self._ledger.plans().plans:
            return
        if isinstance(found, Option):
            with self._ledger.lock:  # hold the room, so that no two pods count on the same
                plans.hold_for(self._ledger, pod, found.node, (), now, now)
            self._wake()
        self.record.nobody_evicted(pod, HAS_ROOM if isinstance(found, Option) else found)

    def _search(self, pod: Pod, scope: Scope, now: float) -> Search:
        return Search(self._ledger, self._candidates, self._checks_for(pod), pod, scope, now)

    def _checks_for(self, pod: Pod) -> Checks:
        return Checks(self._kube, self._ledger, pod, self._settings.exempt_namespace)


def _has_lent(ledger: Ledger, pod: Pod) -> bool:
    """Whether there are borrowers on the node that the line holds for it."""
    held = ledger.line().node_of(pod.uid)
    return held is not None and any(other.borrows_from_line for other in ledger.pods_on(held))
