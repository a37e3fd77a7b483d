"""All that the dashboard shows, kept in memory so that no request waits on Prometheus."""

import time

from gpupin.background import repeat
from gpupin.errors import ApiError, GpupinError
from gpupin.model.formats.period import DAY, MINUTE, Period
from gpupin.model.formats.processes import Processes
from gpupin.model.reports.queues import QueueRow
from gpupin.model.reports.usage import By, UsageReport
from gpupin.model.reports.view import View
from gpupin.settings import IdleSettings
from gpupin.sources.feed import Feed
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.watch import Watch
from gpupin.sources.objects import plans
from gpupin.sources.objects.kueue import read_queues
from gpupin.sources.objects.processes import read_processes
from gpupin.sources.prometheus.usage import read_usage
from gpupin.sources.prometheus.waste import WasteReader

USAGE_DAYS = 7
USAGE_REFRESH_SECONDS = 15 * MINUTE  # it costs Prometheus seconds of work
BEHIND = "these figures may be out of date: gpupin has lost touch with the Kubernetes API"


class DashboardState:
    def __init__(self, kube: Kube, feed: Feed, idle: IdleSettings) -> None:
        self.feed = feed
        self.queues: list[QueueRow] = []
        self.queues_note: str | None = "the queues have not been read yet"
        self.waste = WasteReader(feed.ledger, feed.telemetry.dcgm, idle)
        self.processes: Processes = {}  # not in `view()`, since few may see them
        self.usage: UsageReport | None = None
        self.usage_note = "usage has not been read yet"
        self.cluster_at = time.time()  # when the watches were last known to be current
        self.readings_at: float | None = None  # when the newest reading was sampled
        self._usage_at = 0.0
        self._kube = kube

    def start(self, refresh_seconds: float) -> None:
        self.feed.start()
        Watch(self._kube, plans.table(self.feed.ledger, self._kube.namespace)).start()
        repeat(self.note_times, refresh_seconds)
        repeat(self._read_usage, MINUTE)
        repeat(self._read_queues, refresh_seconds)
        repeat(self._read_processes, 6 * refresh_seconds)
        self.waste.follow(self.feed.loading, refresh_seconds)

    def view(self) -> View:
        if problem := self.feed.loading():
            raise GpupinError(f"gpupin is not ready: {problem}")
        return self.waste.view(self.feed.telemetry.problem)

    @property
    def is_behind(self) -> bool:
        """The log has the cause. A short loss is usual, as when an API server restarts."""
        return self.feed.is_behind()

    def notes(self) -> list[str]:
        stale, telemetry = BEHIND if self.is_behind else None, self.feed.telemetry
        notes = (stale, telemetry.problem, *telemetry.warnings, *self.feed.unreadable())
        return list(filter(None, notes))

    def note_times(self) -> None:
        if not self.feed.problem():
            self.cluster_at = time.time()
        ledger = self.feed.ledger
        sampled = (r.sampled_at for n in ledger.node_names() for r in ledger.readings(n).values())
        self.readings_at = max(sampled, default=self.readings_at)

    def _read_usage(self) -> None:
        """A failure is tried again sooner, since the dashboard may start before Prometheus."""
        dcgm, now = self.feed.telemetry.dcgm, time.time()
        if dcgm is None:
            self.usage_note = "usage is kept in Prometheus, and none is set"
        elif now - self._usage_at >= USAGE_REFRESH_SECONDS:
            try:
                self.usage = read_usage(dcgm, Period(now - USAGE_DAYS * DAY, now), By.NAMESPACE)
                self._usage_at = now
            except GpupinError as error:
                self.usage, self.usage_note = None, f"usage is not known: {error}"

    def _read_queues(self) -> None:
        try:
            self.queues, self.queues_note = read_queues(
                self._kube, self.feed.ledger.directory.is_gpu_resource
            )
        except ApiError:
            self.queues_note = "the queues may be out of date: the Kubernetes API does not answer"
        except GpupinError as error:
            self.queues, self.queues_note = [], str(error)

    def _read_processes(self) -> None:
        self.processes = read_processes(self._kube, self._kube.namespace, self.feed.ledger)
