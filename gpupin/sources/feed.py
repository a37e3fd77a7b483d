"""Keeps a ledger current, from watches and a Prometheus poll."""

import logging
import time
from collections.abc import Collection
from typing import Any

from gpupin.background import paced, repeat
from gpupin.errors import PrometheusError
from gpupin.model.cluster.devices import Device
from gpupin.model.state.ledger import Ledger
from gpupin.settings import PrometheusSettings
from gpupin.skipped import skipping
from gpupin.sources import tables
from gpupin.sources.dra import taint_rules
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.watch import Table, Watch
from gpupin.sources.objects import quotas, reservations
from gpupin.sources.objects.holds import PublishedHolds
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.unused import find_unused

log = logging.getLogger(__name__)

EXPIRE_HOLDS_SECONDS = 0.25
BEHIND_SECONDS = 10
MIN_POLLS_UNTIL_STALE = 6  # one in 15 s, by default
NO_PROMETHEUS = "no Prometheus is set; pass --prometheus-url"
NOT_ASKED = "Prometheus has not answered yet"


class Telemetry:
    """Reads Prometheus into a ledger, and remembers why that failed."""

    def __init__(self, ledger: Ledger, settings: PrometheusSettings) -> None:
        url = settings.prometheus_url
        self.dcgm = Dcgm(url, settings) if url else None
        self.problem: str | None = NOT_ASKED if url else NO_PROMETHEUS
        self.warnings: list[str] = []  # why the last readings may be incomplete
        self.succeeded_at = 0.0
        self._ledger = ledger

    def refresh(self) -> None:
        """Never raises. After a failed poll the last readings stand, and go on aging."""
        problem = None
        try:
            self._poll()
            self.succeeded_at = time.time()
        except PrometheusError as error:
            problem = str(error)
        except Exception as error:
            log.exception("the poll of Prometheus failed")
            problem = f"cannot read the answer of Prometheus: {error!r}"
        for node in paced(self._ledger.node_names()):
            with skipping("prometheus", f"the readings of node {node}"):
                self._ledger.observe(node, {}, time.time())
        self.problem = problem
        self.warnings = self.dcgm.warnings if self.dcgm else []

    def find_unused(self, devices: Collection[Device], seconds: float) -> set[str]:
        if self.dcgm is None:
            raise PrometheusError(NO_PROMETHEUS)
        return find_unused(self.dcgm, self._ledger.settings, devices, seconds)

    def _poll(self) -> None:
        if self.dcgm is None:
            raise PrometheusError(NO_PROMETHEUS)
        for reading in paced(self.dcgm.readings(self._ledger.settings.stale_seconds)):
            self._ledger.record(reading)


class Feed:
    def __init__(
        self,
        kube: Kube,
        ledger: Ledger,
        settings: PrometheusSettings,
        nodes_and_pods: Collection[Table[Any]] = (),
    ) -> None:
        """`nodes_and_pods` replace the usual two tables, for a caller that needs more fields."""
        self.ledger = ledger
        nodes_and_pods = nodes_and_pods or (tables.nodes(ledger.directory), tables.pods(ledger))
        self.telemetry = Telemetry(ledger, settings)
        self._refresh_seconds = settings.refresh_seconds
        self._loaded = False
        self._watches: list[Watch[Any]] = [
            *(Watch(kube, table) for table in nodes_and_pods),
            Watch(kube, tables.slices(ledger.directory), optional=True),
            Watch(kube, tables.claims(ledger), optional=True),
        ]
        # The rest does not count towards `problem`. Without holds, waiting pods only lose their
        # place in line. During an upgrade a new replica may not have the right to list the others.
        self.published_holds = PublishedHolds(kube, ledger, kube.namespace)
        self._kube, self._quotas = kube, quotas.table(ledger.quotas)

    def start(self) -> None:
        for watch in self._watches:
            watch.start()
        repeat(self._refresh, self.refresh_seconds)
        repeat(lambda: self.ledger.release_expired_holds(time.time()), EXPIRE_HOLDS_SECONDS)

    def refresh_seconds(self) -> float:
        """The pause between two polls. At most the time in which dcgm-exporter is scraped once."""
        dcgm, usual = self.telemetry.dcgm, self._refresh_seconds
        longest = self.ledger.settings.stale_seconds / MIN_POLLS_UNTIL_STALE
        return dcgm.pause(usual, longest) if dcgm else usual

    def loading(self) -> str | None:
        """Why the ledger is not complete yet. The first poll counts, so that a restart does not
        open a window in which busy GPUs look free."""
        return None if self._loaded else self.problem() or NOT_ASKED

    def not_current(self) -> str | None:
        """Why the ledger cannot be trusted enough to bind or evict a pod."""
        return self.loading() or self.problem()

    def problem(self, grace_seconds: float = 0) -> str | None:
        """Why the ledger may be behind the cluster."""
        return next(filter(None, (watch.problem(grace_seconds) for watch in self._watches)), None)

    def is_behind(self) -> bool:
        """For those who only report, and so can sit out a watch that reconnects."""
        return self.problem(BEHIND_SECONDS) is not None

    def unreadable(self) -> list[str]:
        """A sentence for each collection in which objects are being skipped."""
        return list(filter(None, (watch.unreadable() for watch in self._watches)))

    def _refresh(self) -> None:
        while not self._loaded and self.problem():
            time.sleep(0.05)
        if not self._loaded:
            self._follow_the_rest()
        for scope in self.ledger.quotas.scopes():  # so that no filter call has to count every node
            self.ledger.quota_usage(scope)
        telemetry = self.telemetry
        before = (telemetry.problem, telemetry.warnings)
        telemetry.refresh()
        self._loaded = True
        if (telemetry.problem, telemetry.warnings) != before:
            if trouble := telemetry.problem or "; ".join(telemetry.warnings):
                log.warning("%s", trouble)
            else:
                log.info("Prometheus answers")

    def _follow_the_rest(self) -> None:
        """Lists them first, so that a restart opens no window in which they are ignored."""
        if not self._quotas.try_load(self._kube):
            log.warning("pins are not held to any quota until gpupin may list resourcequotas")
        Watch(self._kube, self._quotas).start()
        directory = self.ledger.directory
        others: list[tuple[Table[Any], bool]] = [
            (self.published_holds.table(), False),
            (reservations.borrowing_namespaces(directory), False),
            (reservations.table(directory), True),
            (tables.device_classes(directory), True),
            *((table, True) for table in taint_rules.tables(directory)),
        ]
        for table, optional in others:
            table.try_load(self._kube)
            Watch(self._kube, table, optional=optional).start()
