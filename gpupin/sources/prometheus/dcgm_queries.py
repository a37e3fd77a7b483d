"""PromQL for dcgm-exporter's series, and a way to run it however large the cluster is."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from msgspec import Raw

from gpupin.background import paced
from gpupin.errors import GpupinError
from gpupin.model.cluster.readings import SLICE_SIZES, most_when_empty, profile_pattern
from gpupin.settings import LedgerSettings, PrometheusSettings
from gpupin.skipped import report_skipped
from gpupin.sources.prometheus.client import Answer, Prometheus
from gpupin.sources.prometheus.series import (
    DEVICE_LABELS,
    Samples,
    Series,
    parse_past,
    parse_series,
)
from gpupin.text import quoted

T = TypeVar("T")

# DCGM's blank values are 0x7ffffff0 and above. NaN fails the comparison too.
MAX_MEMORY_MIB = 2**24
# An answer is held in memory whole, and scanned while no request is served. So a larger cluster is
# read in 16 parts, by the first digit of the UUID. The last part takes all the rest.
MAX_SERIES_AT_ONCE = 2500
PARTS = (*(f'UUID=~"GPU-{digit}.*"' for digit in "0123456789abcde"), 'UUID!~"GPU-[0-9a-e].*"')

VIDEO_ENGINES = ("DCGM_FI_DEV_ENC_UTIL", "DCGM_FI_DEV_DEC_UTIL")

_MATCHER = r"""\s*[a-zA-Z_]\w*\s*(=|!=|=~|!~)\s*("([^"\\\n]|\\.)*"|'([^'\\\n]|\\.)*')\s*"""
_SELECTOR = re.compile(rf"({_MATCHER}(,{_MATCHER})*,?\s*)?", re.ASCII)
_METRIC = re.compile(r"[a-zA-Z_:][\w:]*", re.ASCII)


class Metrics:
    """The metrics as PromQL selectors, for the devices that the label matchers choose."""

    def __init__(self, settings: PrometheusSettings, *matchers: str) -> None:
        self._settings, self._matchers = settings, matchers
        self.used = self.selector(settings.metric_memory_used)
        self.free = self.selector(settings.metric_memory_free)
        self.percent = self.selector(settings.metric_gpu_percent)
        self.engine = self.selector(settings.metric_engine_ratio)
        self.video = [self.selector(name) for name in VIDEO_ENGINES]
        self.signs_of_use = (self.used, self.percent, self.engine)  # a device may lack any two

    def where(self, matcher: str) -> "Metrics":
        return Metrics(self._settings, matcher, *self._matchers)

    def in_parts(self) -> list["Metrics"]:
        return [self.where(part) for part in PARTS]

    def selector(self, name: str) -> str:
        if not _METRIC.fullmatch(name):
            raise GpupinError(f"{quoted(name)} is not a metric name")
        return f"{name}{{{','.join(self._matchers)}}}" if self._matchers else name


class Poll:
    """Runs queries that belong together, and notes what their answers lack."""

    def __init__(self, prometheus: Prometheus) -> None:
        self.warnings: dict[str, str] = {}  # one sentence for each kind of gap
        self.prometheus = prometheus

    def parts_of(self, metrics: Metrics) -> list[Metrics]:
        count = f"count({' or '.join(metrics.signs_of_use)}) > {MAX_SERIES_AT_ONCE}"
        is_large = bool(self.prometheus.query(count).series)
        return metrics.in_parts() if is_large else [metrics]

    def per_device(self, how: str, expression: str) -> dict[str, float]:
        found = self.series(f"{how} by ({DEVICE_LABELS}) ({expression})")
        return {series.key: series.value for series in found}

    def series(self, promql: str, at: float | None = None) -> Iterator[Series]:
        return self._parsed(self.prometheus.query(promql, at), parse_series)

    def past(self, subquery: str) -> dict[str, Samples]:
        """By the UUID of the whole GPU."""
        return dict(self._parsed(self.prometheus.query(subquery), parse_past))

    def _parsed(self, answer: Answer, parse: Callable[[Raw], T]) -> Iterator[T]:
        if answer.warnings:
            self.warnings["partial"] = (
                "Prometheus gave a partial answer, so some GPUs may have no reading: "
                + quoted(answer.warnings[0], 200)
            )
        for found in paced(answer.series):
            try:
                yield parse(found)
            except ValueError as error:
                report_skipped("prometheus", "a series", error)
                self.warnings["skipped"] = f"a series from Prometheus was skipped: {error}"


def age(series: str) -> str:
    """By Prometheus' own clock, so that skew against ours does not matter."""
    return f"(time() - timestamp({series}))"


def age_by_device(selectors: Iterable[str]) -> str:
    """Of each device's oldest series. Each step costs by the label, so the others go first."""
    oldest = (f"min by ({DEVICE_LABELS}) (timestamp({each}))" for each in selectors)
    return f"time() - ({each_of(oldest)})"


def fresh(series: str, stale_seconds: float) -> str:
    return f"({series} unless {age(series)} >= {stale_seconds})"


def is_busy(metrics: Metrics, settings: LedgerSettings) -> str:
    """`Reading.is_busy` in PromQL, for a device whose memory when empty is not known. It only
    dates a load that the readings have found."""
    memory = f"{metrics.used} < {MAX_MEMORY_MIB} > {settings.busy_memory_mib}"
    for size in SLICE_SIZES:
        slices = metrics.where(f'GPU_I_PROFILE=~"{profile_pattern(size)}"')
        memory += f" unless {slices.used} <= {most_when_empty(size)}"
    percent = percent_used(metrics.percent, metrics.engine, metrics.video)
    return f"(({memory}) or ({percent}) > {settings.busy_percent})"


def percent_used(percent: str, engine: str, video: Sequence[str]) -> str:
    """A series for each measure of use. MIG has only the graphics engine's, vGPU and old cards lack
    that, and a video job keeps little but the encoder or the decoder busy."""
    others = [f"100 * ({engine} <= 1)", *(f"0 < {each} <= 100" for each in video)]
    return each_of([f"{percent} <= 100", *others])


def each_of(expressions: Iterable[str]) -> str:
    """The series of all. A plain `or` would drop those that have an earlier one's labels."""
    first, *others = expressions
    labelled = (f'label_replace({e}, "measure", "{n}", "", "")' for n, e in enumerate(others))
    return " or ".join([first, *labelled])


def mean_percent(metrics: Metrics, seconds: float) -> str:
    video = [_mean(each, seconds) for each in metrics.video]
    return percent_used(_mean(metrics.percent, seconds), _mean(metrics.engine, seconds), video)


def mean_memory_percent(metrics: Metrics, seconds: float) -> str:
    used, free = _mean(metrics.used, seconds), _mean(metrics.free, seconds)
    return f"100 * ({used} < {MAX_MEMORY_MIB}) / ({used} + ({free} < {MAX_MEMORY_MIB})) >= 0"


def _mean(series: str, seconds: float) -> str:
    return f"avg_over_time({series}[{promql_duration(seconds)}])"


def promql_duration(seconds: float) -> str:
    return f"{math.ceil(seconds * 1000)}ms"


def label_matchers(settings: PrometheusSettings) -> tuple[str, ...]:
    selector = settings.prometheus_selector
    matchers = selector.strip().removeprefix("{").removesuffix("}")
    if not _SELECTOR.fullmatch(matchers):
        raise GpupinError(
            f"--prometheus-selector {quoted(selector)} is not a list of label matchers, "
            'such as cluster="prod",region=~"eu-.*"'
        )
    return (matchers,) if matchers else ()
