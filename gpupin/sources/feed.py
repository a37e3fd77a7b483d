"""Keeps a ledger current, from watches and a Prometheus poll."""

import logging
import time
from typing import Any

from gpupin.background import paced, repeat
from gpupin.errors import PrometheusError
from gpupin.model.ledger import Ledger
from gpupin.model.readings import Reading
from gpupin.settings import PrometheusSettings
from gpupin.sources import tables
from gpupin.sources.dcgm import Dcgm
from gpupin.sources.kube import Kube
from gpupin.sources.watch import Watch

log = logging.getLogger(__name__)

NO_PROMETHEUS = "no Prometheus is set; pass --prometheus-url"
NOT_ASKED = "Prometheus has not answered yet"


class Telemetry:
    """Reads Prometheus into a ledger, and remembers why that failed."""

    def __init__(self, ledger: Ledger, settings: PrometheusSettings) -> None:
        url = settings.prometheus_url
        self.dcgm = Dcgm(url, settings) if url else None
        self.problem: str | None = NOT_ASKED if url else NO_PROMETHEUS
        self.warnings: list[str] = []  # why the last readings may be partial or older than dated
        self.succeeded_at = 0.0
        self._ledger = ledger

    def refresh(self) -> None:
        ledger, problem = self._ledger, None
        by_node: dict[str, dict[str, Reading]] = {}
        try:
            if self.dcgm is None:
                raise PrometheusError(NO_PROMETHEUS)
            for series, reading in paced(self.dcgm.readings(ledger.settings.stale_seconds).items()):
                for node in ledger.nodes_showing(reading):
                    by_node.setdefault(node, {})[series] = reading
            self.succeeded_at = time.time()
        except PrometheusError as error:
            problem = str(error)
        for node in paced(list(ledger.books)):
            ledger.observe(node, by_node.pop(node, {}), time.time())
        self.problem = problem


class Feed:
    def __init__(self, kube: Kube, ledger: Ledger, settings: PrometheusSettings) -> None:
        self.ledger = ledger
        self.telemetry = Telemetry(ledger, settings)
        self._refresh_seconds = settings.refresh_seconds
        self._loaded = False
        self._watches: list[Watch[Any]] = [
            Watch(kube, tables.nodes(ledger.directory)),
            Watch(kube, tables.pods(ledger)),
            Watch(kube, tables.slices(ledger.directory), optional=True),
            Watch(kube, tables.claims(ledger), optional=True),
        ]

    def start(self) -> None:
        for watch in self._watches:
            watch.start()
        repeat(self._refresh, self._refresh_seconds)

    def loading(self) -> str | None:
        """Why the ledger is not complete yet. The first poll counts, so that a restart does not
        open a window in which busy GPUs look free."""
        return None if self._loaded else self.problem() or NOT_ASKED

    def not_current(self) -> str | None:
        """Why nothing may be bound or evicted on the ledger's word."""
        return self.loading() or self.problem()

    def problem(self, grace_seconds: float = 0) -> str | None:
        """Why the ledger may be behind the cluster."""
        return next(filter(None, (watch.problem(grace_seconds) for watch in self._watches)), None)

    def _refresh(self) -> None:
        while not self._loaded and self.problem():
            time.sleep(0.05)
        before = self.telemetry.problem
        self.telemetry.refresh()
        self._loaded = True
        if self.telemetry.problem != before:
            level = logging.WARNING if self.telemetry.problem else logging.INFO
            log.log(level, "%s", self.telemetry.problem or "Prometheus answers")
