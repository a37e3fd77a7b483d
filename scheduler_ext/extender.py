"""The four calls of the scheduler, and the background work between them."""

import logging
from collections.abc import Callable

from gpupin.background import paced, repeat
from gpupin.clock import Clock
from gpupin.errors import GpupinError
from gpupin.model.cluster.pods import Pod
from gpupin.model.waiting.hold_review import review_holds
from gpupin.settings import EvictionSettings, PlacementSettings
from gpupin.sources.feed import Feed
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.pods import MAX_DEVICE_REQUESTS, WirePod
from gpupin.sources.tables import to_model
from scheduler_ext import protocol
from scheduler_ext.bind.binder import Binder
from scheduler_ext.evict.attempts import Proposal
from scheduler_ext.evict.preemptor import Preemptor
from scheduler_ext.evict.reclaimer import Reclaimer
from scheduler_ext.filter.placement import Placement
from scheduler_ext.leadership import Leadership
from scheduler_ext.line import LineKeeper
from scheduler_ext.metrics.audit import Audit
from scheduler_ext.reservations import ReservationKeeper
from scheduler_ext.wakeup.waiting import Waiting, wake_scheduler

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
HOLDS_SECONDS = 0.5
LEASE_SECONDS = 1
RESEND_SECONDS = 1
PREEMPT_SECONDS = 0.5
RESERVATIONS_SECONDS = 0.5
LINE_SECONDS = 1


class Extender:
    def __init__(
        self,
        kube: Kube,
        feed: Feed,
        settings: PlacementSettings,
        eviction: EvictionSettings,
        leadership: Leadership,
        clock: Clock,
    ) -> None:
        self._leadership, self._clock = leadership, clock
        self.feed, self.audit = feed, Audit(kube, feed, leadership.is_leader)
        self.placement = Placement(feed.ledger, settings)
        self.waiting = Waiting(self.placement)
        self.reservations = ReservationKeeper(kube, feed.ledger, clock)
        self.line = LineKeeper(kube, feed.ledger, clock)
        self.reclaimer = Reclaimer(
            kube, feed.ledger, feed.telemetry.find_unused, eviction.exempt_namespace, clock
        )
        self._kube, self._binder = kube, Binder(kube, feed.ledger, clock)
        self.preemptor = Preemptor(
            kube,
            feed.ledger,
            eviction,
            leadership,
            self._binder.catch_up,
            self.reclaimer,
            feed.published_holds.publish,
            self.waiting.wake,
            clock,
        )

    def start(self) -> None:
        self.feed.start()
        for work, seconds in self.background_work():
            repeat(work, seconds)
        repeat(self.audit.run, self.feed.refresh_seconds)
        repeat(self.find_overdue_pods, self._reclaim_pause)

    def background_work(self) -> list[tuple[Callable[[], None], float]]:
        """Each with the pause between two runs."""
        has_line = self.feed.ledger.settings.line_after_seconds
        return [
            (self._warm_cache_and_wake, TICK_SECONDS),
            (self._leadership.refresh, LEASE_SECONDS),
            (self._keep_holds, HOLDS_SECONDS),
            (self._binder.resend_unconfirmed, RESEND_SECONDS),
            (self._preempt_for_waiting_pods, PREEMPT_SECONDS),
            (self._keep_reservations, RESERVATIONS_SECONDS),
            *([(self._keep_line, LINE_SECONDS)] if has_line else []),
        ]

    def is_leading(self) -> bool:
        return self._leadership.is_leader() and not self.feed.not_current()

    def find_overdue_pods(self) -> None:
        if not self._leadership.is_leader():
            self.reclaimer.overdue = None
        elif not self.feed.not_current():
            self.reclaimer.run()

    def filter(self, args: protocol.FilterArgs) -> protocol.FilterResult:
        self._require(self.feed.loading())
        pod, names, now = self._pod(args.pod), args.names(), self._clock.time()
        passed, refused = self.placement.filter(pod, names, now)
        log.debug("%s may go to %d of %d nodes", pod.ref, len(passed), len(names))
        if passed:
            self.waiting.passed(pod, now)
            self.preemptor.filter_passed(pod, now)
        else:
            self.preemptor.filter_refused(pod, self.waiting.refused(pod, refused, now), now)
        result = protocol.FilterResult(failed_and_unresolvable_nodes=refused)
        if args.node_names is None and args.nodes:
            # The scheduler goes on with these objects in place of its own, so they go back whole.
            by_name = dict(zip(names, args.nodes.items or (), strict=True))
            result.nodes = protocol.NodeList([by_name[name] for name in passed])
        else:
            result.node_names = passed
        return result

    def prioritize(self, args: protocol.FilterArgs) -> list[protocol.HostScore]:
        self._require(self.feed.loading())
        scores = self.placement.prioritize(self._pod(args.pod), args.names(), self._clock.time())
        return [protocol.HostScore(host, score) for host, score in scores.items()]

    def preempt(self, args: protocol.PreemptArgs) -> dict[str, protocol.MetaVictims]:
        self._require(self.feed.not_current())
        candidates = args.candidates()
        proposed = {
            node: Proposal(tuple(victims.uids()), breaks_budget=victims.violations > 0)
            for node, victims in candidates.items()
        }
        node = self.preemptor.answer(self._pod(args.pod).uid, proposed)
        return {node: candidates[node]} if node else {}

    def bind(self, args: protocol.BindArgs) -> None:
        self._require(self.feed.not_current())
        self._binder.bind(args.pod_namespace, args.pod_name, args.pod_uid, args.node)

    def _pod(self, found: WirePod) -> Pod:
        pod = to_model(found, self.feed.ledger)
        if len(pod.demand.device_requests) > MAX_DEVICE_REQUESTS:  # it has bypassed the webhook
            raise GpupinError(
                f"the pod's containers make over {MAX_DEVICE_REQUESTS} pins and requests; split it"
            )
        return pod

    def _require(self, problem: str | None) -> None:
        if problem:
            raise GpupinError(f"gpupin's ledger is not current: {problem}")

    def _keep_holds(self) -> None:
        if self._leadership.is_leader() and not self.feed.loading():
            review_holds(self.feed.ledger, self._clock.time(), paced)
            self.feed.published_holds.publish()
        else:
            self.feed.published_holds.follow()

    def _keep_reservations(self) -> None:
        if self._leadership.is_leader() and not self.feed.not_current():
            self.reservations.run()

    def _keep_line(self) -> None:
        if self._leadership.is_leader() and not self.feed.not_current():
            self.line.run()

    def _reclaim_pause(self) -> float:
        return max(self.feed.refresh_seconds(), self.reclaimer.pause_seconds)

    def _preempt_for_waiting_pods(self) -> None:
        if not self.feed.not_current():
            self.preemptor.run()

    def _warm_cache_and_wake(self) -> None:
        if self.feed.loading():
            return
        for _ in paced(self.placement.results.warm_cache(self._clock.time())):
            pass
        now = self._clock.time()
        if self.waiting.wakeup_is_due(now):
            wake_scheduler(self._kube, now)
            self.waiting.woken(now)
