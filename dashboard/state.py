"""All that the dashboard shows, kept in memory so that no request waits on Prometheus."""

import time

from dashboard.sharing import Answers
from gpupin.background import repeat
from gpupin.errors import ApiError, GpupinError
from gpupin.explain.cluster import Cluster
from gpupin.explain.refused import FailedCreate, RefusedRow, failures_table, refused_workloads
from gpupin.model.formats.period import DAY, MINUTE, Period
from gpupin.model.formats.processes import Processes
from gpupin.model.reports.queues import QueueRow
from gpupin.model.reports.usage import UsageReport
from gpupin.model.reports.view import View
from gpupin.settings import AdmissionSettings, IdleSettings
from gpupin.sources.feed import Feed
from gpupin.sources.kube.aliases import aliases
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.watch import Watch
from gpupin.sources.objects import plans
from gpupin.sources.objects.kueue import read_queues
from gpupin.sources.objects.processes import read_processes
from gpupin.sources.prometheus.usage import read_usage
from gpupin.sources.prometheus.waste import WasteReader

USAGE_DAYS = 7
USAGE_BY = "namespace,user,model"
USAGE_REFRESH_SECONDS = 15 * MINUTE  # it costs Prometheus seconds of work
BEHIND = "these figures may be out of date: gpupin has lost touch with the Kubernetes API"


class DashboardState:
    def __init__(
        self,
        kube: Kube,
        feed: Feed,
        cluster: Cluster,
        idle: IdleSettings,
        admission: AdmissionSettings,
    ) -> None:
        self.feed, self.cluster, self._admission = feed, cluster, admission
        # Apart, so that those who ask for many periods cannot push the page's answers out.
        self.answers, self.usage_answers = Answers(), Answers()
        self.refused: list[RefusedRow] = []
        self._failures: dict[str, FailedCreate] = {}
        self.retention_seconds: float | None = None
        self.queues: list[QueueRow] = []
        self.queues_note: str | None = "the queues have not been read yet"
        self.waste = WasteReader(feed.ledger, feed.telemetry.dcgm, idle)
        self.processes: Processes = {}
        self.usage: UsageReport | None = None  # by namespace, user and model
        self.usage_note = "usage has not been read yet"
        self.cluster_at = time.time()  # when the watches were last known to be current
        self.readings_at: float | None = None  # when the newest reading was sampled
        self._usage_at = 0.0
        self._kube = kube

    def start(self, refresh_seconds: float) -> None:
        self.feed.start()
        Watch(self._kube, plans.table(self.feed.ledger, self._kube.namespace)).start()
        repeat(self.note_times, refresh_seconds)
        Watch(self._kube, failures_table(self._failures)).start()
        repeat(self._read_refused, 2 * refresh_seconds)
        repeat(self._read_usage, MINUTE)
        repeat(self._read_queues, refresh_seconds)
        repeat(self._read_processes, 6 * refresh_seconds)
        self.waste.follow(self.feed.loading, refresh_seconds)

    def view(self) -> View:
        if problem := self.feed.loading():
            raise GpupinError(f"gpupin is not ready: {problem}")
        view = self.waste.view(self.feed.telemetry.problem)
        view.processes = self.processes
        view.pins, view.injection = self._admission.pins, self._admission.injection
        return view

    def aliases(self) -> dict[str, str]:
        return self.answers.get("aliases", lambda: aliases(self._kube))

    def namespaces_in_use(self) -> set[str]:
        """All that a report could name."""
        ledger = self.feed.ledger
        pods = [*ledger.pods(), *(each.pod for each in list(ledger.suspects().values()))]
        rows = [*self.refused, *(self.usage.usage if self.usage else ())]
        reserved = (n.reserved.values() for n in list(ledger.directory.reserved_nodes.values()))
        owners = [each.spec.namespaces for each in ledger.directory.reservations.by_name.values()]
        owners += [namespaces for of_node in reserved for namespaces in of_node]
        named = {each.namespace for each in (*pods, *rows) if isinstance(each.namespace, str)}
        return named.union(*owners)

    @property
    def knows_idle_jobs(self) -> bool:
        return bool(self.waste.averages) and not self.feed.telemetry.problem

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
        """A failure, or a week with no record, is tried again sooner: after an install, Prometheus
        may not be up yet, or not have scraped the extender."""
        dcgm, now = self.feed.telemetry.dcgm, time.time()
        if dcgm is None:
            self.usage_note = "usage is kept in Prometheus, and none is set"
        elif now - self._usage_at >= USAGE_REFRESH_SECONDS:
            try:
                self.usage = read_usage(dcgm, Period(now - USAGE_DAYS * DAY, now), USAGE_BY)
                self.retention_seconds = dcgm.prometheus.retention_seconds()
                self._usage_at = now if self.usage.has_record else 0
            except GpupinError as error:
                self.usage, self.usage_note = None, f"usage is not known: {error}"

    def _read_refused(self) -> None:
        is_gpu = self.feed.ledger.directory.is_gpu_resource
        self.refused = list(refused_workloads(self._kube, list(self._failures.values()), is_gpu))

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
