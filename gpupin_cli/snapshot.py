"""Reads the cluster into a ledger once.

What the user may not list, and the readings of the installed Prometheus, come from the dashboard.
"""

import re
import time
from functools import cached_property
from typing import Any, TypeVar

from gpupin.errors import ApiError, GpupinError, PrometheusError
from gpupin.explain.cluster import Cluster
from gpupin.model.reports import redacted_snapshot
from gpupin.model.reports.view import View
from gpupin.model.state.ledger import Ledger
from gpupin.settings import IdleSettings, LedgerSettings, PrometheusSettings
from gpupin.sources import tables
from gpupin.sources.dra import taint_rules
from gpupin.sources.feed import Telemetry
from gpupin.sources.kube.aliases import readable_names
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects import plans, reservations
from gpupin.sources.objects.holds import PublishedHolds
from gpupin.sources.objects.pods import pods_in
from gpupin.sources.objects.processes import read_processes
from gpupin.sources.objects.workloads import Workload, list_workloads
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.waste import WasteReader
from gpupin.text import quoted
from gpupin_cli.installed import Installation, chooses_prometheus
from gpupin_cli.options import Flags, settings

T = TypeVar("T")

READINGS, OBJECTS = "/internal/readings", "/internal/objects"
NO_HOLDS = "you may not read the extender's holds, so GPUs that look free may be kept for a pod"
NO_RESERVATIONS = "you may not list GPUReservations, so GPUs that look free may be reserved"
PORT_FORWARD = "; from outside the cluster, port-forward it and pass --prometheus-url"


class Snapshot:
    def __init__(self, flags: Flags, *, in_full: bool = False) -> None:
        """`in_full` also reads what the scheduler's own filters go by, into `cluster`."""
        self.kube = kube = Kube(flags["kubeconfig"], flags["context"])
        self.namespace: str = flags["namespace"] or kube.namespace
        self.installation = Installation(kube, flags["install_namespace"])
        self.flags = self.installation.with_installed_defaults(flags)
        self.ledger = ledger = Ledger(settings(LedgerSettings, self.flags))
        self.cluster = Cluster(ledger)
        self.telemetry = Telemetry(ledger, settings(PrometheusSettings, self.flags))
        self.notes: list[str] = []
        self.dashboard_problem: str | None = None  # once a call to it has failed
        # The installed address of Prometheus is rarely one that the user's machine can reach.
        self._has_installed_url = self.flags["prometheus_url"] != flags["prometheus_url"]
        self._readings: redacted_snapshot.Readings | None = None

        self.may_list_nodes = self._load(
            self.cluster.nodes() if in_full else tables.nodes(ledger.directory)
        )
        if not self.may_list_nodes:
            self._take_nodes_from_dashboard()
        self.may_list_pods = self._load(self.cluster.pods() if in_full else tables.pods(ledger))
        if not self.may_list_pods:
            self._take_pods_from_dashboard()
        self._load_claims()
        holds = PublishedHolds(kube, ledger, self.installation.namespace)
        if not holds.table().try_load(kube) and self.installation.exists:
            self.notes.append(NO_HOLDS)
        self._load_reservations()
        plans.table(ledger, self.installation.namespace).try_load(kube)

        self._by_dashboard = self._has_installed_url and not chooses_prometheus(flags)
        self.refresh_readings()
        ledger.release_expired_holds(self.view.now)

    @cached_property
    def kubernetes_version(self) -> tuple[int, ...]:
        """Major, minor and patch."""
        return tuple(map(int, re.findall(r"\d+", self.kube.get("/version")["gitVersion"])[:3]))

    @cached_property
    def workloads(self) -> list[Workload]:
        """Of all namespaces, which takes an admin's rights."""
        return list_workloads(self.kube, self.ledger.directory.is_gpu_resource)

    @property
    def has_dashboards_readings(self) -> bool:
        return self._readings is not None

    def prometheus_retention(self) -> float | None:
        """In seconds, where Prometheus says."""
        if self._readings:
            return self._readings.retention_seconds
        dcgm = None if self.telemetry.problem else self.telemetry.dcgm
        return dcgm.prometheus.retention_seconds() if dcgm else None

    def dashboard_answers(self) -> bool:
        return bool(self._readings or self._ask_dashboard(READINGS, redacted_snapshot.Readings))

    def require_node(self, name: str | None) -> None:
        nodes = self.ledger.directory.nodes
        if name and nodes and name not in nodes:
            raise GpupinError(f"there is no node {quoted(name)}. List them with: gpupin nodes")

    def read_averages(self, idle: IdleSettings) -> None:
        """Add to the view what is idle and since when, and what is behind outside use."""
        view = self.view
        view.idle = idle
        if self._readings and self._readings.idle_seconds == idle.idle_seconds:
            view.averages, view.since = self._readings.averages, self._readings.since
        elif not self.telemetry.problem:
            reader = WasteReader(self.ledger, self.telemetry.dcgm, idle)
            reader.refresh()
            view.averages, view.since = reader.averages, reader.since
            self.notes += [self.with_advice(reader.problem)] if reader.problem else []
        if self.may_list_pods:
            view.processes = read_processes(self.kube, self.installation.namespace, self.ledger)

    def _load(self, table: Table[Any]) -> bool:
        may_list = table.try_load(self.kube)
        self.notes += filter(None, [table.problem])
        return may_list

    def _ask_dashboard(self, route: str, kind: type[T]) -> T | None:
        if self.installation.dashboard and not self.dashboard_problem:
            try:
                return self.installation.dashboard.get(route, kind)
            except GpupinError as error:
                self.dashboard_problem = str(error)
        return None

    @cached_property
    def _objects(self) -> redacted_snapshot.Objects | None:
        found = self._ask_dashboard(OBJECTS, redacted_snapshot.Objects)
        self.notes += [found.problem] if found and found.problem else []
        return found

    def _take_nodes_from_dashboard(self) -> None:
        if self._objects:
            redacted_snapshot.put_nodes(self.ledger, self._objects, self._names)
        else:
            note = "you may not list nodes, so no node or device is known"
            self.notes.append("; ".join(filter(None, [note, self.dashboard_problem])))

    def _take_pods_from_dashboard(self) -> None:
        own = self._load(self.cluster.pods(pods_in(self.namespace)))
        if self._objects:
            redacted_snapshot.put_other_pods(self.ledger, self._objects)
        else:
            self.notes.append(
                f"you may not list pods{f' outside namespace {self.namespace}' if own else ''}, "
                "so GPUs that look free or in outside use may be held"
            )

    def _load_claims(self) -> None:
        directory = self.ledger.directory
        has_dra = self._load(tables.slices(directory)) and directory.slices
        self._load(tables.device_classes(directory))
        if has_dra:
            any(map(self._load, taint_rules.tables(directory)))  # the first version that is served
        if (has_dra or not self.may_list_nodes) and not self._load(tables.claims(self.ledger)):
            for claim in self._objects.claims if self._objects else ():
                self.ledger.put_claim(claim.uid, claim, time.time())
            if has_dra and not self._objects:
                self.notes.append("you may not list resource claims, so DRA devices may be held")

    def _load_reservations(self) -> None:
        directory = self.ledger.directory
        try:
            reservations.table(directory).load(self.kube)
            if directory.reservations.by_name or self.ledger.line().by_node:
                reservations.borrowing_namespaces(directory).load(self.kube)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            if error.status == 404 or not self.installation.exists:
                return
            if self._objects:
                redacted_snapshot.put_reservations(self.ledger, self._objects, self._names)
            elif self.may_list_nodes:  # otherwise a note says already that nothing is known
                self.notes.append(NO_RESERVATIONS)

    @cached_property
    def _names(self) -> dict[str, str]:
        return readable_names(self.kube, self.namespace)

    def refresh_readings(self) -> None:
        telemetry = self.telemetry
        if self._by_dashboard:
            self._readings = self._ask_dashboard(READINGS, redacted_snapshot.Readings)
        if self._readings:
            redacted_snapshot.put_readings(self.ledger, self._readings)
            telemetry.problem, telemetry.warnings = self._readings.problem, self._readings.warnings
        else:
            telemetry.refresh()
        now = self._readings.now if self._readings else time.time()
        self.view = View(self.ledger, now, telemetry.problem, may_see=redacted_snapshot.is_named)
        self.view.pins, self.view.injection = self.installation.pins_and_injection()
        self.notes += telemetry.warnings
        if problem := telemetry.problem:
            self.notes.append(problem if self._readings else self.with_advice(problem))
        elif telemetry.dcgm and not self._readings:
            self._look_back(telemetry.dcgm)

    def with_advice(self, prometheus_problem: str) -> str:
        if not self._has_installed_url:
            return prometheus_problem
        other_way = f" ({self.dashboard_problem})" if self.dashboard_problem else ""
        return prometheus_problem + PORT_FORWARD + other_way

    def _look_back(self, dcgm: Dcgm) -> None:
        """From one reading alone, a new pod's load looks like outside use."""
        in_doubt = (state for state in self.view.states() if state.outside_use)
        if any(found.unlocated_pods for state in in_doubt for found in state.resources.values()):
            try:
                self.ledger.backdate(dcgm.busy_since(self.ledger.settings))
            except PrometheusError as error:
                self.notes.append(f"the GPUs of new pods may show as in outside use: {error}")
