"""Reports the ledger's figures as metrics, and what is wrong in it as Events and in the log."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpupin.background import paced
from gpupin.errors import ApiError
from gpupin.logs import Changes, Condition
from gpupin.model.allocate.free_count import free_count
from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.pods import Pod
from gpupin.model.reports.findings import (
    Finding,
    Trouble,
    UnhealthyGpu,
    findings_of_sick,
    findings_of_waiting_pods,
    findings_on,
    unhealthy_gpus,
)
from gpupin.skipped import skipping
from gpupin.sources.feed import Feed
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.events import record_event
from scheduler_ext.metrics import conditions
from scheduler_ext.metrics.health import health_metric

log = logging.getLogger(__name__)

EventKey = tuple[Trouble, str, str]  # with the device's UUID and the pod's UID


class Audit(Collector):
    def __init__(self, kube: Kube, feed: Feed, is_leader: Callable[[], bool]) -> None:
        self._kube, self._feed = kube, feed
        self._changes = Changes(log, is_leader)
        self._waiting_since: dict[str, float] = {}  # of each namespace's oldest waiting pod
        self._findings: list[Finding] = []
        self._unhealthy: list[UnhealthyGpu] = []
        self._seen_before: set[EventKey] = set()
        self._reported: set[EventKey] = set()
        self._free: Counter[tuple[str, Kind]] = Counter()  # by resource and kind
        self._outside_use: Counter[str] = Counter()
        self._unmeasured = 0

    def run(self) -> None:
        if self._feed.loading():
            return
        findings = list(findings_of_waiting_pods(self._feed.ledger))
        unhealthy: list[UnhealthyGpu] = []
        free: Counter[tuple[str, Kind]] = Counter()
        outside_use: Counter[str] = Counter()
        unmeasured = 0
        lasting: dict[Hashable, Condition] = {}
        ledger = self._feed.ledger
        for name in paced(ledger.node_names()):
            with skipping("nodes", name):
                if (state := ledger.state(name)) is None:
                    continue
                findings += findings_on(ledger, name)
                unhealthy += unhealthy_gpus(state)
                lasting.update(conditions.of_node(state))
                for resource, found in state.resources.items():
                    amount = 0 if state.node.unavailable else free_count(state, resource)
                    free[resource, found.resource.kind] += amount
                outside_use[name] = state.outside_use
                unmeasured += not state.measured
        findings += findings_of_sick(unhealthy)
        self._findings, self._free, self._outside_use = findings, free, +outside_use
        self._unmeasured, self._unhealthy = unmeasured, unhealthy
        self._waiting_since = _waiting_since(ledger.waiting_pods())
        lasting.update((*conditions.of_unhealthy(unhealthy), *conditions.of_findings(findings)))
        self._changes.update(lasting)
        self._report({(f.trouble, f.uuid, pod.uid): (f, pod) for f in findings for pod in f.pods})

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def on_nodes(trouble: Trouble) -> Counter[str]:
            return Counter(f.node for f in self._findings if f.trouble is trouble)

        telemetry, ledger = self._feed.telemetry, self._feed.ledger
        by_kind = GaugeMetricFamily(
            "gpupin_free_devices", "Free GPUs, slices and replicas", labels=["resource", "kind"]
        )
        free: Counter[str] = Counter()
        for (resource, kind), amount in self._free.items():
            by_kind.add_metric([resource, kind], amount)
            free[resource] += amount
        yield by_kind
        waits = {name: time.time() - since for name, since in self._waiting_since.items()}
        for name, text, label, values in (
            ("free_gpus", "Devices that an ordinary pod could get", "resource", free),
            ("foreign_gpus", "Busy devices that no pod accounts for", "node", self._outside_use),
            (
                "longest_wait_seconds",
                "The age of the oldest GPU pod that waits",
                "namespace",
                waits,
            ),
            ("collisions", "Pinned devices with two holders", "node", on_nodes(Trouble.COLLISION)),
            ("missing_pinned_gpus", "Pinned devices that are gone", "node", on_nodes(Trouble.GONE)),
        ):
            family = GaugeMetricFamily(f"gpupin_{name}", text, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family
        yield health_metric(self._unhealthy)
        for name, text, number in (
            ("unmeasured_nodes", "GPU nodes with a device that has no reading", self._unmeasured),
            ("duplicate_uuids", "Devices that two nodes claim", len(ledger.directory.duplicates())),
            ("bookings", "Binds that the watch has not confirmed", ledger.number_of_bookings()),
            ("prometheus_success_timestamp_seconds", "The last good poll", telemetry.succeeded_at),
        ):
            yield GaugeMetricFamily(f"gpupin_{name}", text, value=number)

    def _report(self, current: dict[EventKey, tuple[Finding, Pod]]) -> None:
        # Two watches can disagree for a moment, so a finding must be seen twice.
        due = current.keys() & self._seen_before - self._reported
        self._seen_before = set(current)
        self._reported &= self._seen_before
        for key in due:
            finding, pod = current[key]
            try:
                record_event(
                    self._kube, pod, finding.trouble, finding.summary, subject=finding.uuid
                )
                self._reported.add(key)
            except ApiError as error:
                log.warning("cannot record an event: %s", error)


def _waiting_since(pods: list[Pod]) -> dict[str, float]:
    """A pod with a scheduling gate waits for whoever set that, such as Kueue."""
    newest_first = sorted(pods, key=lambda pod: pod.created_at, reverse=True)
    return {pod.namespace: pod.created_at for pod in newest_first if not (pod.gates or pod.ends_at)}
