"""A pod allocates GPU memory. How long do the agent and Prometheus take to show that?"""

import math
import time
from collections.abc import Callable, Iterator

from gpupin.model.cluster.readings import NOISE_MIB, Reading
from gpupin.model.formats.processes import Processes
from gpupin.sources.objects.processes import reported_processes
from gpupin_cli.verify.devices import requested
from gpupin_cli.verify.probes import Probes, Seen
from gpupin_cli.verify.results import Ended, Result, Verdict, failed, skipped
from gpupin_cli.verify.workspace import wait

ALLOCATE_MIB = 256
POLL_SECONDS = 0.5
# One measurement falls anywhere in the exporter's interval, so the advice leaves room.
LAG_MARGIN = 1.5


def load(probes: Probes) -> Iterator[Result]:
    with requested(probes, "load", ALLOCATE_MIB) as seen:
        if problem := seen.probe.problem:
            remedy = (
                "NVIDIA's runtime must give pods the `compute` capability. See its config.toml."
            )
            raise failed("no GPU memory could be allocated", problem, remedy)
        trial = _Trial(probes, seen)
        trial.watch_it_rise()
    trial.watch_it_fall()
    for name, judge in trial.judges().items():
        try:
            yield Result(f"load: {name}", Verdict.PASSED, judge())
        except Ended as ended:
            yield ended.result(f"load: {name}")


class _Trial:
    def __init__(self, probes: Probes, seen: Seen) -> None:
        self._snapshot, self._timeout = probes.site.snapshot, probes.timeout
        self._settings, self._node, self._pod = (
            self._snapshot.ledger.settings,
            probes.site.node,
            seen.pod,
        )
        ((self._uuid, self._empty),) = seen.probe.devices.items()
        state = self._snapshot.ledger.state(self._node.name)
        self._series = state.devices[self._uuid].device.series if state else self._uuid
        self._has_prometheus = bool(self._snapshot.flags["prometheus_url"])
        self._agent_lists_processes = self._processes() is not None
        self._changed_at = time.monotonic()
        self._seconds: dict[str, float] = {}  # until each thing was first seen
        self._lag = 0.0  # the longest that a new scrape has shown the old state
        self._loaded: Reading | None = None
        self._idle: Reading | None = None

    def watch_it_rise(self) -> None:
        def has_seen_all() -> bool:
            if self._agent_lists_processes and self._uuid in (self._processes() or ()):
                self._note("agent")
            if reading := self._poll(expect_load=True):
                self._loaded = reading
                self._note("shown")
                if self._pod in reading.pods:
                    self._note("named")
            # The exporter learns of the pod with the load, or one collection later.
            is_overdue = (
                self._elapsed()
                > self._seconds.get("shown", math.inf) + self._settings.max_lag_seconds
            )
            return ("agent" in self._seconds or not self._agent_lists_processes) and (
                "named" in self._seconds or is_overdue or not self._has_prometheus
            )

        wait(has_seen_all, self._timeout, POLL_SECONDS)

    def watch_it_fall(self) -> None:
        self._changed_at = time.monotonic()
        if self._loaded:
            self._idle = wait(lambda: self._poll(expect_load=False), self._timeout, POLL_SECONDS)
            self._note("gone")

    def judges(self) -> dict[str, Callable[[], str]]:
        return {
            "agent": self._agent,
            "prometheus": self._prometheus,
            "pod name": self._pod_name,
            "lag": self._fits_max_lag,
            "thresholds": self._fits_thresholds,
        }

    def _agent(self) -> str:
        if not self._agent_lists_processes:
            raise skipped("the node has no privileged agent, which alone lists processes")
        if "agent" not in self._seconds:
            remedy = "Read the agent's log, and keep agent.intervalSeconds below --timeout-seconds."
            raise failed("the agent shows no process", self._uuid, remedy)
        return f"it shows the process after {self._seconds['agent']:.0f} s"

    def _prometheus(self) -> str:
        if not self._has_prometheus:
            raise skipped("prometheus.url is not set")
        remedy = "Check prometheus.url, prometheus.selector, and that it scrapes dcgm-exporter."
        if not self._loaded:
            raise failed(
                "it does not show the load", self._snapshot.telemetry.problem or self._uuid, remedy
            )
        if not self._idle:
            raise failed("it still shows the load after the pod has gone", self._uuid, remedy)
        shown, gone = self._seconds["shown"], self._seconds["gone"]
        return f"it shows the load after {shown:.0f} s, and its end after {gone:.0f} s"

    def _pod_name(self) -> str:
        self._require_readings()
        if "named" in self._seconds:
            return f"Prometheus names the pod after {self._seconds['named']:.0f} s"
        if self._node.relay or self._node.devices[self._uuid].claim_name:
            raise skipped("Prometheus does not name the pod, but gpupin knows it without that here")
        remedy = f"Set DCGM_EXPORTER_KUBERNETES=true, or run: gpupin relay enable {self._node.name}"
        raise failed("Prometheus does not name the pod", self._pod, remedy)

    def _fits_max_lag(self) -> str:
        self._require_readings()
        allowed = self._settings.max_lag_seconds
        summary = f"readings ran {self._lag:.0f} s behind, and maxLagSeconds is {allowed:g}"
        if self._lag > allowed:
            enough = math.ceil(self._lag * LAG_MARGIN)
            remedy = f"Set maxLagSeconds={enough}, or dcgm-exporter's interval lower."
            raise failed(summary, "an ended pod's load would pass for outside use", remedy)
        return summary

    def _fits_thresholds(self) -> str:
        """By Prometheus where there is one, since the extender goes by that."""
        settings, empty = self._settings, self._idle or self._empty
        limit = empty.idle_memory_mib(settings)
        summary = (
            f"an empty GPU shows {empty.memory_mib or 0:.0f} MiB and {empty.percent or 0:.0f}%, "
            f"and is busy above {limit:.0f} MiB or {settings.busy_percent:g}%"
        )
        if empty.is_busy(settings):
            enough = math.ceil((empty.memory_mib or 0) + NOISE_MIB)
            remedy = f"Set busyMemoryMib={enough} or more, and busyPercent above its use."
            raise failed(summary, "it would count as in outside use", remedy)
        if self._loaded and not self._loaded.is_busy(settings):
            detail = f"with {self._loaded.memory_mib:.0f} MiB in use it would count as free"
            raise failed(summary, detail, "Lower busyMemoryMib.")
        return summary

    def _require_readings(self) -> None:
        if not self._loaded:
            raise skipped("Prometheus showed no load")

    def _poll(self, *, expect_load: bool) -> Reading | None:
        """The GPU's reading, once it shows what is expected. That goes by the memory that the pod
        took, since the thresholds are themselves on trial."""
        if not self._has_prometheus:
            return None
        asked_after = self._elapsed()
        self._snapshot.refresh_readings()
        reading = self._snapshot.ledger.readings(self._node.name).get(self._series)
        if reading is None or reading.memory_mib is None:
            return None
        if (reading.memory_mib > (self._empty.memory_mib or 0) + ALLOCATE_MIB / 2) == expect_load:
            return reading
        self._lag = max(self._lag, asked_after - (self._snapshot.view.now - reading.sampled_at))
        return None

    def _processes(self) -> Processes | None:
        return reported_processes(
            self._snapshot.kube, self._snapshot.installation.namespace, self._node.name
        )

    def _note(self, what: str) -> None:
        self._seconds.setdefault(what, self._elapsed())

    def _elapsed(self) -> float:
        return time.monotonic() - self._changed_at
