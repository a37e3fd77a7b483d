"""All that the dashboard shows, kept in memory so that no request waits on Prometheus."""

import time

from gpupin.background import repeat
from gpupin.errors import GpupinError
from gpupin.model.readings import Average
from gpupin.model.reports.queues import QueueRow
from gpupin.model.reports.view import View
from gpupin.settings import IdleSettings
from gpupin.sources.feed import Feed
from gpupin.sources.kube import Kube
from gpupin.sources.kueue import read_queues

BEHIND_SECONDS = 10


class DashboardState:
    def __init__(self, kube: Kube, feed: Feed, idle: IdleSettings) -> None:
        self.feed = feed
        self.queues: list[QueueRow] = []
        self.queues_note: str | None = "the queues have not been read yet"
        self.averages_note: str | None = None
        self._kube, self._idle = kube, idle
        self._averages: dict[str, Average] = {}

    def start(self, refresh_seconds: float) -> None:
        self.feed.start()
        repeat(self._read_queues, refresh_seconds)
        # A long average moves slowly, and costs Prometheus more than a reading does.
        repeat(self._read_averages, max(refresh_seconds, self._idle.idle_seconds / 20))

    def view(self) -> View:
        if problem := self.feed.loading():
            raise GpupinError(f"gpupin is not ready: {problem}")
        problem = self.feed.telemetry.problem
        return View(self.feed.ledger, time.time(), problem, self._averages, self._idle)

    def notes(self) -> list[str]:
        behind = self.feed.problem(BEHIND_SECONDS)
        stale = behind and f"these figures may be out of date: {behind}"
        telemetry = self.feed.telemetry
        notes = (stale, telemetry.problem, *telemetry.warnings, *self.feed.unreadable())
        return list(filter(None, notes))

    def _read_queues(self) -> None:
        try:
            self.queues, self.queues_note = read_queues(self._kube)
        except GpupinError as error:
            self.queues, self.queues_note = [], str(error)

    def _read_averages(self) -> None:
        dcgm = self.feed.telemetry.dcgm
        try:
            self._averages = dcgm.averages(self._idle.idle_seconds) if dcgm else {}
            self.averages_note = None
        except GpupinError as error:
            self._averages, self.averages_note = {}, f"idle jobs are not known: {error}"
