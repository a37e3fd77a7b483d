"""The queries for dcgm-exporter's series. Their number is bounded, however large the cluster."""

import time
from collections.abc import Collection, Iterator

from gpupin.errors import PrometheusError
from gpupin.model.cluster.readings import Average, Reading
from gpupin.settings import LedgerSettings, PrometheusSettings
from gpupin.sources.prometheus.client import Prometheus
from gpupin.sources.prometheus.dcgm_health import ExportedHealth
from gpupin.sources.prometheus.dcgm_queries import (
    MAX_MEMORY_MIB,
    MAX_SERIES_AT_ONCE,
    Metrics,
    Poll,
    age,
    age_by_device,
    each_of,
    fresh,
    is_busy,
    label_matchers,
    mean_memory_percent,
    mean_percent,
    percent_used,
    promql_duration,
)
from gpupin.sources.prometheus.lowest_memory import LowestMemory
from gpupin.sources.prometheus.series import ALL_LABELS, DEVICE_LABELS

STEPS_PER_LAG = 20  # when a device turned busy is then known to about 2 s, at the default lag
DEVICES_AT_FULL_RATE = 2500


class Dcgm:
    def __init__(self, url: str, settings: PrometheusSettings) -> None:
        self.warnings: list[str] = []  # what may be missing from the last `readings`
        self.devices = 0  # in those
        self.prometheus = Prometheus(url, settings)
        self.metrics = Metrics(settings, *label_matchers(settings))
        self._health, self._lowest = ExportedHealth(self.metrics), LowestMemory()

    def pause(self, usual: float, longest: float) -> float:
        """Between queries. They cost Prometheus by the device, so a large cluster waits longer."""
        return max(usual, min(usual * self.devices / DEVICES_AT_FULL_RATE, longest))

    def readings(self, stale_seconds: float) -> Iterator[Reading]:
        """One reading per device, whatever the number of its series. They come part by part, so
        that a large cluster's new readings never stand in memory beside all the old ones."""
        poll, deadline = Poll(self.prometheus), time.monotonic() + stale_seconds
        # Counting costs Prometheus a seventh of a poll, so a cluster that was large stays so.
        is_large = self.devices > MAX_SERIES_AT_ONCE
        parts = self.metrics.in_parts() if is_large else poll.parts_of(self.metrics)
        unhealthy = self._health.read(poll, stale_seconds)
        without_reading, devices = dict(unhealthy), 0
        for metrics in parts:
            if time.monotonic() > deadline:
                raise PrometheusError("Prometheus is too slow: a poll outlasts --stale-seconds")
            readings = _readings(poll, metrics, stale_seconds)
            self._lowest.add_to(readings, poll, metrics)
            for reading in readings:
                if found := unhealthy.get(reading.gpu_uuid):
                    reading.signals = found.signals
                    without_reading.pop(reading.gpu_uuid, None)
                devices += 1
                yield reading
        # Of a GPU that has fallen off the bus, the exporter may show nothing but its XID.
        yield from without_reading.values()
        self.warnings, self.devices = list(poll.warnings.values()), devices
        if not (devices or unhealthy):
            raise PrometheusError(
                f"Prometheus has no recent {self.metrics.used} series; "
                "check that it scrapes dcgm-exporter, and --prometheus-selector"
            )

    def averages(self, seconds: float) -> Iterator[tuple[str, Average]]:
        """Use over the last `seconds`, for the devices that Prometheus has known that long."""
        poll, window = Poll(self.prometheus), promql_duration(seconds)
        for metrics in poll.parts_of(self.metrics):
            memory = poll.per_device("max", mean_memory_percent(metrics, seconds))
            use = mean_percent(metrics, seconds)
            earlier = " or ".join(f"{series} offset {window}" for series in metrics.signs_of_use)
            percents = poll.per_device("max", f"({use}) and on ({DEVICE_LABELS}) ({earlier})")
            yield from ((key, Average(p, memory.get(key))) for key, p in percents.items())

    def busy_since(self, settings: LedgerSettings) -> dict[str, float]:
        """When devices turned busy, for those that are busy now and were idle within two lags."""
        poll, step = Poll(self.prometheus), settings.max_lag_seconds / STEPS_PER_LAG
        window = f"{promql_duration(2 * settings.max_lag_seconds)}:{promql_duration(step)}"
        times: dict[str, float] = {}
        for metrics in poll.parts_of(self.metrics):
            busy, known = is_busy(metrics, settings), " or ".join(metrics.signs_of_use)
            idle = f"max by ({DEVICE_LABELS}) ({known}) unless on ({DEVICE_LABELS}) {busy}"
            last_idle = f"max_over_time(timestamp({idle})[{window}])"
            asked_at = time.time()
            ages = poll.per_device("min", f"(time() - {last_idle}) and on ({DEVICE_LABELS}) {busy}")
            times |= {key: asked_at - age + step for key, age in ages.items()}
        return times


def _readings(poll: Poll, metrics: Metrics, stale_seconds: float) -> Collection[Reading]:
    # Ages first: a scrape between the queries then makes a value newer than its date.
    asked_at = time.time()
    ages = poll.per_device("max", age_by_device(metrics.signs_of_use))
    used, percent, engine = metrics.signs_of_use
    # Leaving out stale series doubles a query's cost, and is seldom needed. The video engines'
    # series age with these.
    if max(ages.values(), default=0) >= stale_seconds:
        used, percent, engine = (fresh(each, stale_seconds) for each in metrics.signs_of_use)
        recent = (f"{age(each)} < {stale_seconds}" for each in metrics.signs_of_use)
        ages = poll.per_device("max", each_of(recent))
    dates = {each: asked_at - max(0, each) for each in ages.values()}  # one for a node's GPUs
    readings: dict[str, Reading] = {}

    def values(expression: str) -> Iterator[tuple[Reading, float]]:
        for series in poll.series(f"max by ({ALL_LABELS}) ({expression})"):
            if (key := series.key) in ages:
                if key not in readings:
                    readings[key] = Reading(series.gpu_uuid, series.gpu_instance, dates[ages[key]])
                series.describe(readings[key])
                yield readings[key], series.value

    for reading, mib in values(f"{used} < {MAX_MEMORY_MIB}"):
        reading.memory_mib = max(mib, reading.memory_mib or 0)
    for reading, use in values(percent_used(percent, engine, metrics.video)):
        reading.percent = max(use, reading.percent or 0)
    return readings.values()
