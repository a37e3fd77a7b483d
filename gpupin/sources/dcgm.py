"""The queries for dcgm-exporter's series. Their number is bounded, however large the cluster."""

import math
import re
import time
from collections.abc import Iterator

from gpupin.background import paced
from gpupin.errors import GpupinError, PrometheusError
from gpupin.model.readings import SLICE_SIZES, Average, Reading, idle_memory_mib, profile_pattern
from gpupin.model.text import quoted
from gpupin.settings import LedgerSettings, PrometheusSettings
from gpupin.skipped import report_skipped
from gpupin.sources.prometheus import Prometheus
from gpupin.sources.series import ALL_LABELS, DEVICE_LABELS, Series, parse_series

# DCGM's blank values are 0x7ffffff0 and above. NaN fails the comparison too.
MAX_MEMORY_MIB = 2**24
STEPS_PER_LAG = 20  # when a device turned busy is then known to about 2 s, at the default lag
# An answer is parsed in one go, while no request is served: 2,500 series take about 5 ms. A larger
# cluster is read in 16 parts, by the first digit of the UUID. The last part takes all the rest.
MAX_SERIES_AT_ONCE = 2500
PARTS = (*(f'UUID=~"GPU-{digit}.*"' for digit in "0123456789abcde"), 'UUID!~"GPU-[0-9a-e].*"')

_MATCHER = r"""\s*[a-zA-Z_]\w*\s*(=|!=|=~|!~)\s*("([^"\\\n]|\\.)*"|'([^'\\\n]|\\.)*')\s*"""
_SELECTOR = re.compile(rf"({_MATCHER}(,{_MATCHER})*,?\s*)?", re.ASCII)
_METRIC = re.compile(r"[a-zA-Z_:][\w:]*", re.ASCII)


class _Metrics:
    """The four metrics as PromQL selectors, for the devices that the label matchers choose."""

    def __init__(self, settings: PrometheusSettings, *matchers: str) -> None:
        self._settings, self._matchers = settings, matchers
        self.used = self._selector(settings.metric_memory_used)
        self.free = self._selector(settings.metric_memory_free)
        self.percent = self._selector(settings.metric_gpu_percent)
        self.engine = self._selector(settings.metric_engine_ratio)
        self.signs_of_use = (self.used, self.percent, self.engine)  # a device may lack any two

    def where(self, matcher: str) -> "_Metrics":
        return _Metrics(self._settings, matcher, *self._matchers)

    def _selector(self, name: str) -> str:
        if not _METRIC.fullmatch(name):
            raise GpupinError(f"{quoted(name)} is not a metric name")
        return f"{name}{{{','.join(self._matchers)}}}" if self._matchers else name


class Dcgm:
    def __init__(self, url: str, settings: PrometheusSettings) -> None:
        self.warnings: list[str] = []  # what may be missing from the last `readings`
        self._prometheus = Prometheus(url, settings)
        self._all = _Metrics(settings, *_matchers(settings))

    def readings(self, stale_seconds: float) -> dict[str, Reading]:
        """One reading per device, whatever the number of its series."""
        poll, deadline = _Poll(self._prometheus), time.monotonic() + stale_seconds
        readings: dict[str, Reading] = {}
        for metrics in poll.parts_of(self._all):
            if time.monotonic() > deadline:
                raise PrometheusError("Prometheus is too slow: a poll outlasts --stale-seconds")
            readings |= _readings(poll, metrics, stale_seconds)
        self.warnings = list(poll.warnings.values())
        if not readings:
            raise PrometheusError(
                f"Prometheus has no recent {self._all.used} series; "
                "check that it scrapes dcgm-exporter, and --prometheus-selector"
            )
        return readings

    def averages(self, seconds: float) -> dict[str, Average]:
        """Use over the last `seconds`, for the devices that Prometheus has known that long."""
        poll, window = _Poll(self._prometheus), _duration(seconds)

        def mean(series: str) -> str:
            return f"avg_over_time({series}[{window}])"

        averages: dict[str, Average] = {}
        for metrics in poll.parts_of(self._all):
            used, free = mean(metrics.used), mean(metrics.free)
            share = f"({used} < {MAX_MEMORY_MIB}) / ({used} + ({free} < {MAX_MEMORY_MIB}))"
            memory = poll.per_device("max", f"100 * {share} >= 0")
            use = _use(mean(metrics.percent), mean(metrics.engine))
            earlier = " or ".join(f"{series} offset {window}" for series in metrics.signs_of_use)
            percents = poll.per_device("max", f"({use}) and on ({DEVICE_LABELS}) ({earlier})")
            averages |= {key: Average(p, memory.get(key)) for key, p in percents.items()}
        return averages

    def busy_since(self, settings: LedgerSettings) -> dict[str, float]:
        """When devices turned busy, for those that are busy now and were idle within two lags."""
        poll, step = _Poll(self._prometheus), settings.max_lag_seconds / STEPS_PER_LAG
        window = f"{_duration(2 * settings.max_lag_seconds)}:{_duration(step)}"
        times: dict[str, float] = {}
        for metrics in poll.parts_of(self._all):
            busy, known = _busy(metrics, settings), " or ".join(metrics.signs_of_use)
            idle = f"max by ({DEVICE_LABELS}) ({known}) unless on ({DEVICE_LABELS}) {busy}"
            last_idle = f"max_over_time(timestamp({idle})[{window}])"
            asked_at = time.time()
            ages = poll.per_device("min", f"(time() - {last_idle}) and on ({DEVICE_LABELS}) {busy}")
            times |= {key: asked_at - age + step for key, age in ages.items()}
        return times


class _Poll:
    """Runs queries that belong together, and notes what their answers lack."""

    def __init__(self, prometheus: Prometheus) -> None:
        self.warnings: dict[str, str] = {}  # one sentence for each kind of gap
        self._prometheus = prometheus

    def parts_of(self, metrics: _Metrics) -> list[_Metrics]:
        count = f"count({' or '.join(metrics.signs_of_use)}) > {MAX_SERIES_AT_ONCE}"
        is_large = bool(self._prometheus.query(count).series)
        return [metrics.where(part) for part in PARTS] if is_large else [metrics]

    def per_device(self, how: str, expression: str) -> dict[str, float]:
        found = self.series(f"{how} by ({DEVICE_LABELS}) ({expression})")
        return {series.key: series.value for series in found}

    def series(self, promql: str) -> Iterator[Series]:
        answer = self._prometheus.query(promql)
        if answer.warnings:
            self.warnings["partial"] = (
                "Prometheus gave a partial answer, so some GPUs may have no reading: "
                + quoted(answer.warnings[0], 200)
            )
        for found in paced(answer.series):
            try:
                yield parse_series(found)
            except ValueError as error:
                report_skipped("prometheus", "a series", error)
                self.warnings["skipped"] = f"a series from Prometheus was skipped: {error}"


def _readings(poll: _Poll, metrics: _Metrics, stale_seconds: float) -> dict[str, Reading]:
    def age(series: str) -> str:
        # By Prometheus' own clock, so that skew against ours does not matter.
        return f"(time() - timestamp({series}) < {stale_seconds})"

    def fresh(series: str) -> str:
        return f"({series} and {age(series)})"

    # Ages first: a scrape between the queries then makes a value newer than its date.
    asked_at = time.time()
    ages = poll.per_device("min", " or ".join(map(age, metrics.signs_of_use)))
    readings: dict[str, Reading] = {}

    def values(expression: str) -> Iterator[tuple[Reading, float]]:
        for series in poll.series(f"max by ({ALL_LABELS}) ({expression})"):
            if (key := series.key) in ages:
                if key not in readings:
                    sampled_at = asked_at - max(0, ages[key])
                    readings[key] = Reading(series.gpu_uuid, series.gpu_instance, sampled_at)
                series.describe(readings[key])
                yield readings[key], series.value

    for reading, mib in values(f"{fresh(metrics.used)} < {MAX_MEMORY_MIB}"):
        reading.memory_mib = max(mib, reading.memory_mib or 0)
    for reading, percent in values(_use(fresh(metrics.percent), fresh(metrics.engine))):
        reading.percent = max(percent, reading.percent or 0)
    return readings


def _busy(metrics: _Metrics, settings: LedgerSettings) -> str:
    """`Reading.is_busy` in PromQL."""
    memory = f"{metrics.used} < {MAX_MEMORY_MIB} > {idle_memory_mib(settings)}"
    for size in SLICE_SIZES[1:]:
        slices = metrics.where(f'GPU_I_PROFILE=~"{profile_pattern(size)}"')
        memory += f" unless {slices.used} <= {idle_memory_mib(settings, size)}"
    return f"(({memory}) or ({_use(metrics.percent, metrics.engine)}) > {settings.busy_percent})"


def _use(percent: str, engine: str) -> str:
    """Both measures of use, as MIG has only the one, and vGPU and old cards only the other."""
    return f'{percent} <= 100 or label_replace(100 * ({engine} <= 1), "measure", "engine", "", "")'


def _duration(seconds: float) -> str:
    return f"{math.ceil(seconds * 1000)}ms"


def _matchers(settings: PrometheusSettings) -> tuple[str, ...]:
    selector = settings.prometheus_selector
    matchers = selector.strip().removeprefix("{").removesuffix("}")
    if not _SELECTOR.fullmatch(matchers):
        raise GpupinError(
            f"--prometheus-selector {quoted(selector)} is not a list of label matchers, "
            'such as cluster="prod",region=~"eu-.*"'
        )
    return (matchers,) if matchers else ()
