"""Tells of evictions, and of why there were none: in Events, in the log and in metrics.

An Event names no other pod, since that may be another team's. The log does.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpupin.errors import ApiError
from gpupin.logs import about
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats import keys
from gpupin.model.formats.period import duration, timestamp
from gpupin.model.formats.plans import EvictionReason, Notice, Plan, ReclaimNotice
from gpupin.model.reports.pauses import why_paused
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import Victim
from gpupin.model.waiting.notices import Stranger
from gpupin.model.waiting.reclaim import Overdue
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.events import record_event
from scheduler_ext.evict.options import WhyNot
from scheduler_ext.evict.plans import Failure

log = logging.getLogger(__name__)

BRAKE = WhyNot("brake", "the cluster has had as many evictions as maxEvictionsPerMinute allows")
HAS_ROOM = WhyNot("has-room", "a node has room for it, or will once its terminating pods have gone")
# Something that an admin or the pod's author could change keeps the pod from preempting.
_BLOCKED = ("protected", "filter", "brake")
_WHOM = {
    EvictionReason.BORROWED: "that had borrowed its GPUs",
    EvictionReason.UNUSED: "that had left their GPUs unused",
    EvictionReason.RESERVED: "that were on its reserved GPUs",
    EvictionReason.PRIORITY: "of lower priority",
    EvictionReason.OVERTIME: "that had run past their time limit",
}


class Record(Collector):
    def __init__(self, kube: Kube, ledger: Ledger) -> None:
        self._kube, self._ledger = kube, ledger
        self._evictions = Counter[str](dict.fromkeys(EvictionReason, 0))  # by reason
        self._last_told: dict[str, str] = {}  # for each waiting pod, the kind of its last WhyNot

    def collect(self) -> Iterator[Metric]:
        text = "Pods evicted for a waiting pod, by the extender or with its consent"
        evictions = CounterMetricFamily("gpupin_evictions", text, labels=["reason"])
        for reason, number in self._evictions.items():
            evictions.add_metric([reason], number)
        yield evictions
        braked = list(self._last_told.values()).count(BRAKE.kind)
        yield GaugeMetricFamily("gpupin_braked_pods", "Pods that wait for the brake", braked)

    def forget_placed_pods(self) -> None:
        told = self._last_told.items()
        self._last_told = {uid: kind for uid, kind in told if self._ledger.waiting_pod(uid)}

    def evicted(self, pod: Pod, plan: Plan, victims: Sequence[Victim]) -> None:
        if not victims:
            return
        self._last_told.pop(pod.uid, None)
        self._evictions.update(victim.reason for victim in victims)
        who = "kube-scheduler evicts" if plan.by_scheduler else "evicted"
        for victim in victims:
            devices = self._devices_of(victim, plan.node)
            what = f"{victim.ref} ({', '.join(devices)})" if devices else victim.ref
            words = (who, what, plan.node, pod.ref, victim.reason)
            log.info(
                "%s %s from %s for %s (%s)", *words, extra=about(victim.ref, plan.node, devices)
            )
        for victim in () if plan.by_scheduler else victims:  # the scheduler tells its own victims
            message = f"Preempted on node {plan.node} by pod {pod.uid}, which {_why(pod, victim)}."
            self._tell(victim, "Preempted", message, "", "Normal")
        whom = " or ".join(
            _WHOM[reason] for reason in _WHOM if any(v.reason is reason for v in victims)
        )
        message = (
            f"Evicted {len(victims)} pod(s) {whom} from node {plan.node}. "
            "Their GPUs are kept for this pod while they end."
        )
        self._tell(pod, "Preempting", message, victims[0].uid, "Normal")

    def notice(self, stranger: Stranger, notice: Notice) -> bool:
        """Returns whether the pod has been told."""
        pod, name, until = stranger.pod, stranger.reservation.name, timestamp(notice.until)
        message = (
            f"This pod is on a GPU of reservation {name}, which is for other namespaces. From "
            f"{until} it is evicted if an owner needs that GPU. Save its work before then."
        )
        log.info(
            "%s has notice until %s, for reservation %s", pod.ref, until, name, extra=_about(pod)
        )
        return self._tell(pod, "GPUReserved", message, f"{name} {until}", "Warning")

    def reclaim_notice(self, overdue: Overdue, notice: ReclaimNotice) -> bool:
        """Returns whether the pod has been told."""
        (pod, reason, limit), until = overdue, timestamp(notice.until)
        what, remedy = (
            ("left its GPUs unused", "Any use of them cancels this notice.")
            if reason is EvictionReason.UNUSED
            else ("run", f"Save its work, or ask an admin to raise {keys.RECLAIM_AFTER}.")
        )
        message = (
            f"This pod has {what} for {duration(limit)}, which is its namespace's limit. From "
            f"{until} it is evicted if another pod waits for its GPUs. {remedy}"
        )
        log.info("%s has notice until %s (%s)", pod.ref, until, reason, extra=_about(pod))
        return self._tell(pod, "ReclaimNotice", message, f"{reason} {until}", "Warning")

    def notice_cancelled(self, pod: Pod, notice: ReclaimNotice) -> None:
        since = timestamp(notice.since)
        log.info(
            "the notice that %s has had since %s is cancelled", pod.ref, since, extra=_about(pod)
        )
        self._tell(pod, "ReclaimCancelled", f"The notice of {since} is cancelled.", since, "Normal")

    def nobody_evicted(self, pod: Pod, why: WhyNot) -> None:
        if self._last_told.get(pod.uid) == why.kind:
            return
        self._last_told[pod.uid] = why.kind
        log.debug("nobody is evicted for %s: %s", pod.ref, why.message, extra=_about(pod))
        is_blocked = why.kind in _BLOCKED
        reason, kind = (
            ("PreemptionBlocked", "Warning") if is_blocked else ("NotPreempting", "Normal")
        )
        self._tell(pod, reason, f"Nobody is evicted for this pod: {why.message}.", why.kind, kind)

    def failed(self, failure: Failure) -> None:
        pod, node, pause = failure
        cause = why_paused(self._ledger, pause, may_see=lambda namespace: True)
        log.warning(
            "evictions from %s for %s were in vain: %s",
            node,
            pod.ref,
            cause,
            extra=about(pod.ref, node),
        )
        message = f"Nobody else is evicted for this pod for now: {cause}."
        self._tell(pod, "PreemptionFailed", message, str(pause.failures), "Warning")

    def _devices_of(self, victim: Victim, node: str) -> list[str]:
        state = self._ledger.state(node)
        devices = state.devices.values() if state else ()
        held = [each.uuid for each in devices if any(p.uid == victim.uid for p in each.holders)]
        return held or list(victim.known_devices)

    def _tell(self, pod: Pod, reason: str, message: str, subject: str, kind: str) -> bool:
        try:
            record_event(self._kube, pod, reason, message, subject=subject, kind=kind)
        except ApiError as error:
            log.warning("cannot record an event: %s", error)
            return False
        return True


def _about(pod: Pod) -> dict[str, object]:
    return about(pod.ref, pod.node, pod.known_devices)


def _why(pod: Pod, victim: Victim) -> str:
    match victim.reason:
        case EvictionReason.UNUSED:
            return "waited for GPUs that this pod had left unused. This pod's notice had run out"
        case EvictionReason.OVERTIME:
            return "waited for GPUs. This pod was past its time limit, and its notice had run out"
        case EvictionReason.BORROWED if victim.borrows_from_line:
            return "had a hold on the GPU that this pod had borrowed"
        case EvictionReason.BORROWED:
            return "owns the reserved GPU that this pod had borrowed"
        case EvictionReason.RESERVED:
            return "owns the reserved GPU that this pod was on. This pod's notice had run out"
        case EvictionReason.PRIORITY:
            return (
                f"needs room there and has priority {pod.priority}. This pod has {victim.priority}"
            )
