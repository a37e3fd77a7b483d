"""Reports the ledger's figures as metrics, and what is wrong in it as Events too."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpupin.background import paced
from gpupin.errors import ApiError
from gpupin.model.findings import Finding, Trouble, findings_of_waiting_pods, findings_on
from gpupin.model.free_count import free_count
from gpupin.model.pods import Pod
from gpupin.skipped import skipping
from gpupin.sources.feed import Feed
from gpupin.sources.kube import Kube

log = logging.getLogger(__name__)


class Audit(Collector):
    def __init__(self, kube: Kube, feed: Feed) -> None:
        self._kube, self._feed = kube, feed
        self._findings: list[Finding] = []
        self._seen_before: set[str] = set()
        self._reported: set[str] = set()
        self._free: Counter[str] = Counter()
        self._outside_use: Counter[str] = Counter()
        self._unmeasured = 0

    def run(self) -> None:
        if self._feed.loading():
            return
        findings = list(findings_of_waiting_pods(self._feed.ledger))
        free: Counter[str] = Counter()
        outside_use: Counter[str] = Counter()
        unmeasured = 0
        ledger = self._feed.ledger
        for name in paced(list(ledger.facts)):
            with skipping("nodes", name):
                if (state := ledger.state(name)) is None:
                    continue
                findings += findings_on(ledger, name)
                for resource in state.resources:
                    free[resource] += 0 if state.node.unavailable else free_count(state, resource)
                outside_use[name] = state.outside_use
                unmeasured += not state.measured
        self._findings, self._free, self._outside_use = findings, free, +outside_use
        self._unmeasured = unmeasured
        self._report({_event_name(f, pod): (f, pod) for f in findings for pod in f.pods})

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def on_nodes(trouble: Trouble) -> Counter[str]:
            return Counter(f.node for f in self._findings if f.trouble is trouble)

        telemetry, ledger = self._feed.telemetry, self._feed.ledger
        for name, text, label, values in (
            ("free_gpus", "Devices that an ordinary pod could get", "resource", self._free),
            ("foreign_gpus", "Busy devices that no pod accounts for", "node", self._outside_use),
            ("collisions", "Pinned devices with two holders", "node", on_nodes(Trouble.COLLISION)),
            ("missing_pinned_gpus", "Pinned devices that are gone", "node", on_nodes(Trouble.GONE)),
        ):
            family = GaugeMetricFamily(f"gpupin_{name}", text, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family
        for name, text, number in (
            ("unmeasured_nodes", "GPU nodes with a device that has no reading", self._unmeasured),
            ("duplicate_uuids", "Devices that two nodes claim", len(ledger.directory.duplicates())),
            ("bookings", "Binds that the watch has not confirmed", len(ledger.booked)),
            ("prometheus_success_timestamp_seconds", "The last good poll", telemetry.succeeded_at),
        ):
            yield GaugeMetricFamily(f"gpupin_{name}", text, value=number)

    def _report(self, current: dict[str, tuple[Finding, Pod]]) -> None:
        # Two watches can disagree for a moment, so a finding must be seen twice.
        due = current.keys() & self._seen_before - self._reported
        self._seen_before = set(current)
        self._reported &= self._seen_before
        for name in due:
            try:
                self._create_event(name, *current[name])
            except ApiError as error:
                if error.status != 409:
                    log.warning("cannot record an event: %s", error)
                    continue
            self._reported.add(name)

    def _create_event(self, name: str, finding: Finding, pod: Pod) -> None:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        subject = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        event = {
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **subject},
            "type": "Warning",
            "reason": finding.trouble,
            "message": finding.summary,
            "source": {"component": "gpupin"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._kube.create(f"/api/v1/namespaces/{pod.namespace}/events", event)


def _event_name(finding: Finding, pod: Pod) -> str:
    """The same in every replica and after a restart, so the API server refuses a repeat."""
    digest = hashlib.sha256(f"{finding.trouble} {finding.uuid} {pod.uid}".encode()).hexdigest()
    return f"gpupin.{digest[:32]}"
