"""Finds the pods that are past their namespace's limits, and looks again before one is evicted."""

import logging
from collections.abc import Collection, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpupin.clock import Clock
from gpupin.errors import GpupinError, PrometheusError
from gpupin.model.formats.period import MINUTE
from gpupin.model.formats.plans import RECLAIM_REASONS, EvictionReason, notice_key
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import Victim
from gpupin.model.waiting.reclaim import (
    FindUnused,
    Overdue,
    has_run_for,
    overtime_pods,
    unused_for,
    unused_pods,
)
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.reclaim import limits_by_namespace, limits_in

log = logging.getLogger(__name__)

# A long look back costs Prometheus much, and its answer changes slowly.
RUNS_PER_LIMIT, MAX_PAUSE_SECONDS = 20, MINUTE


class Reclaimer(Collector):
    def __init__(
        self,
        kube: Kube,
        ledger: Ledger,
        find_unused: FindUnused,
        exempt_namespaces: Collection[str],
        clock: Clock,
    ) -> None:
        self._kube, self._ledger, self._find_unused = kube, ledger, find_unused
        self._exempt, self._clock = exempt_namespaces, clock
        # By `notice_key`. None until this leader has looked, so that a failover cancels no notice.
        self.overdue: dict[str, Overdue] | None = None
        self.pause_seconds = 0.0

    def run(self) -> None:
        ledger, now = self._ledger, self._clock.time()
        labelled = limits_by_namespace(self._kube, evicting_only=True)
        is_on = ledger.settings.preemption
        limits = {
            name: each for name, each in labelled.items() if is_on and name not in self._exempt
        }
        shortest = min(filter(None, (each.unused_after for each in limits.values())), default=0)
        self.pause_seconds = min(shortest / RUNS_PER_LIMIT, MAX_PAUSE_SECONDS)
        try:
            unused = list(unused_pods(ledger, limits, now, self._find_unused))
        except PrometheusError as error:
            # One query that times out must not start every notice anew. `confirm` must still pass.
            log.warning("cannot tell which pods leave their GPUs unused: %s", error)
            unused = [
                each
                for each in (self.overdue or {}).values()
                if each.reason is EvictionReason.UNUSED
                and each.pod.namespace in limits
                and each.key in ledger.plans().reclaim_notices
            ]
        self.overdue = {each.key: each for each in (*unused, *overtime_pods(ledger, limits, now))}

    def confirm(self, victims: Collection[Victim]) -> None:
        """Raises unless the labels and the readings still say so. That ends the pod's notice."""
        for victim in (each for each in victims if each.reason in RECLAIM_REASONS):
            if cause := self._why_spared(victim):
                key = notice_key(victim.uid, victim.reason)
                self.overdue = self.overdue and {k: v for k, v in self.overdue.items() if k != key}
                raise GpupinError(f"pod {victim.ref} is spared, since {cause}")

    def collect(self) -> Iterator[GaugeMetricFamily]:
        names_pods = bool(self._ledger.settings.user_label)
        earliest: dict[tuple[str, ...], float] = {}
        for key, (pod, reason, _) in (self.overdue or {}).items():
            if notice := self._ledger.plans().reclaim_notices.get(key):
                labels = (
                    pod.namespace,
                    reason,
                    *([pod.name, pod.user or ""] if names_pods else []),
                )
                earliest[labels] = min(notice.until, earliest.get(labels, notice.until))
        family = GaugeMetricFamily(
            "gpupin_reclaim_notice_timestamp_seconds",
            "From when a pod that has notice may be evicted",
            labels=["namespace", "reason", "pod", "user"],
        )
        for values, until in earliest.items():
            family.add_metric(values, until)
        yield family

    def _why_spared(self, victim: Victim) -> str | None:
        ledger, now = self._ledger, self._clock.time()
        limits = limits_in(self._kube, victim.namespace)
        notice = ledger.plans().reclaim_notices_of(victim.uid).get(victim.reason)
        is_unused = victim.reason is EvictionReason.UNUSED
        limit = limits.unused_after if is_unused else limits.after
        if not (notice and limits.evicts and limit and has_run_for(victim, limit, now)):
            return "the labels of its namespace have changed"
        if not is_unused:
            return None
        try:  # all the way back to the notice, in case no extender was looking meanwhile
            seconds = max(limit, now - notice.since)
            found = unused_for(ledger, [victim], seconds, now, self._find_unused)
        except PrometheusError as error:
            return f"its readings cannot be checked: {error}"
        return None if found else "it may have used its GPUs"
