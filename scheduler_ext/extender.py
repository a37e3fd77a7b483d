"""The four calls of the scheduler, and the background work between them."""

import time

from gpupin.background import paced, repeat
from gpupin.errors import GpupinError
from gpupin.model.pods import Pod
from gpupin.settings import PlacementSettings
from gpupin.sources.feed import Feed
from gpupin.sources.kube import Kube
from gpupin.sources.pods import MAX_DEVICE_REQUESTS, WirePod
from gpupin.sources.tables import to_model
from scheduler_ext import protocol, wakeup
from scheduler_ext.audit import Audit
from scheduler_ext.binder import Binder
from scheduler_ext.correction import Correction
from scheduler_ext.placement import Placement
from scheduler_ext.preemptor import Preemptor

TICK_SECONDS = 0.25
PUBLISH_HOLDS_SECONDS = 0.5
RESEND_SECONDS = 1
PREEMPT_SECONDS = 0.5


class Extender:
    def __init__(self, kube: Kube, feed: Feed, settings: PlacementSettings) -> None:
        self.feed, self.audit = feed, Audit(kube, feed)
        self.placement = Placement(feed.ledger, settings)
        self.waiting = wakeup.Waiting(self.placement)
        self._kube, self._binder = kube, Binder(kube, self.placement)
        self.preemptor = Preemptor(kube, self.placement, self._binder.catch_up, self.waiting.wake)
        self._searches = self.preemptor.preemption.searches
        self._correction = Correction(self.placement, self.preemptor.preemption)

    def start(self) -> None:
        self.feed.start()
        repeat(self._warm_cache_and_wake, TICK_SECONDS)
        repeat(self.feed.published_holds.publish, PUBLISH_HOLDS_SECONDS)
        repeat(self._binder.resend_unconfirmed, RESEND_SECONDS)
        repeat(self._preempt_for_waiting_pods, PREEMPT_SECONDS)
        repeat(self.audit.run, self.feed.refresh_seconds)

    def filter(self, args: protocol.FilterArgs) -> protocol.FilterResult:
        self._require(self.feed.loading())
        pod, names, now = self._pod(args.pod), args.names(), time.time()
        passed, refused = self.placement.filter(pod, names, now)
        self.preemptor.called_at = now
        if passed:
            self.waiting.passed(pod, now)
            self._searches.leave_to_scheduler(pod, now)
        else:
            self._searches.refused(pod, self.waiting.refused(pod, refused, now), now)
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
        scores = self.placement.prioritize(self._pod(args.pod), args.names(), time.time())
        return [protocol.HostScore(host, score) for host, score in scores.items()]

    def preempt(self, args: protocol.PreemptArgs) -> dict[str, protocol.MetaVictims]:
        self._require(self.feed.not_current())
        pod, now = self._pod(args.pod), time.time()
        self.preemptor.called_at = now
        candidates = args.candidates()
        proposed = {node: victims.uids() for node, victims in candidates.items()}
        return {
            node: protocol.MetaVictims(
                list(map(protocol.MetaPod, uids)), candidates[node].violations
            )
            for node, uids in self._correction.correct(pod, proposed, now).items()
        }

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

    def _preempt_for_waiting_pods(self) -> None:
        if not self.feed.not_current():
            self.preemptor.run()

    def _warm_cache_and_wake(self) -> None:
        if self.feed.loading():
            return
        for _ in paced(self.placement.verdicts.warm_cache(time.time())):
            pass
        now = time.time()
        if self.waiting.wakeup_is_due(now):
            wakeup.wake_scheduler(self._kube, now)
            self.waiting.woken(now)
