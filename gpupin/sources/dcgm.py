"""dcgm-exporter's series, in a fixed number of queries however large the cluster."""

import math
import re
import sys
import time
from collections.abc import Iterator, Mapping

from gpupin.errors import GpupinError, PrometheusError
from gpupin.model import uuids
from gpupin.model.nodes import series_key
from gpupin.model.readings import Average, Reading
from gpupin.model.text import quoted
from gpupin.settings import LedgerSettings, PrometheusSettings
from gpupin.sources.prometheus import Prometheus

DEVICE_LABELS = "UUID, uuid, GPU_I_ID"
# With `honor_labels` off, the workload moves to `exported_*`, and `pod` is the exporter.
POD_LABELS = (
    ("exported_namespace", "exported_pod"),
    ("namespace", "exported_pod"),
    ("pod_namespace", "pod_name"),
    ("namespace", "pod"),
)
_DETAILS = ("GPU_I_PROFILE", "modelName", "Hostname", "hostname")
ALL_LABELS = ", ".join([DEVICE_LABELS, *_DETAILS, *sorted(set(sum(POD_LABELS, ())))])
# DCGM's blank values are 0x7ffffff0 and above. NaN fails the comparison too.
MAX_MEMORY_MIB = 2**24
STEPS_PER_LAG = 20  # an onset is then known to about 2 s, at the default lag

_MATCHER = r"""\s*[a-zA-Z_]\w*\s*(=|!=|=~|!~)\s*("([^"\\\n]|\\.)*"|'([^'\\\n]|\\.)*')\s*"""
_SELECTOR = re.compile(rf"({_MATCHER}(,{_MATCHER})*,?\s*)?", re.ASCII)
_METRIC = re.compile(r"[a-zA-Z_:][\w:]*", re.ASCII)


class Dcgm:
    def __init__(self, url: str, settings: PrometheusSettings) -> None:
        self._prometheus = Prometheus(url, settings)
        selector = settings.prometheus_selector
        self._used = _series(settings.metric_memory_used, selector)
        self._free = _series(settings.metric_memory_free, selector)
        self._percent = _series(settings.metric_gpu_percent, selector)
        self._engine = _series(settings.metric_engine_ratio, selector)

    def readings(self, stale_seconds: float) -> dict[str, Reading]:
        """One reading per device, whatever the number of its series."""

        def age(series: str) -> str:
            # By Prometheus' own clock, so that skew against ours does not matter.
            return f"(time() - timestamp({series}) < {stale_seconds})"

        def fresh(series: str) -> str:
            return f"({series} and {age(series)})"

        # Ages first: a scrape between the queries then makes a value newer than its date.
        asked_at = time.time()
        ages = " or ".join(map(age, (self._used, self._percent, self._engine)))
        sampled = {key: asked_at - seconds for key, seconds in self._per_device("min", ages)}

        readings: dict[str, Reading] = {}
        memory = f"{fresh(self._used)} < {MAX_MEMORY_MIB}"
        for reading, value in self._fill(readings, sampled, memory):
            reading.memory_mib = max(value, reading.memory_mib or 0)
        use = _use(fresh(self._percent), fresh(self._engine))
        for reading, value in self._fill(readings, sampled, use):
            reading.percent = max(value, reading.percent or 0)
        if not readings:
            raise PrometheusError(
                f"Prometheus has no recent {self._used} series; "
                "check that it scrapes dcgm-exporter, and --prometheus-selector"
            )
        return readings

    def averages(self, seconds: float) -> dict[str, Average]:
        """Use over the last `seconds`, for the devices that Prometheus has known that long."""
        window = _duration(seconds)

        def mean(series: str) -> str:
            return f"avg_over_time({series}[{window}])"

        used, free = mean(self._used), mean(self._free)
        known = f"and on ({DEVICE_LABELS}) ({self._used} offset {window})"
        memory = f"100 * ({used} < {MAX_MEMORY_MIB}) / ({used} + ({free} < {MAX_MEMORY_MIB})) >= 0"
        memory_percent = dict(self._per_device("max", f"({memory}) {known}"))
        percent = self._per_device("max", _use(mean(self._percent), mean(self._engine)))
        return {key: Average(p, memory_percent[key]) for key, p in percent if key in memory_percent}

    def onsets(self, settings: LedgerSettings) -> dict[str, float]:
        """When devices turned busy, for those that are busy now and were idle within two lags."""
        step = settings.max_lag_seconds / STEPS_PER_LAG
        memory = f"{self._used} < {MAX_MEMORY_MIB} > {settings.busy_memory_mib}"
        busy = f"({memory} or ({_use(self._percent, self._engine)}) > {settings.busy_percent})"
        idle = f"max by ({DEVICE_LABELS}) ({self._used}) unless on ({DEVICE_LABELS}) {busy}"
        window = f"{_duration(2 * settings.max_lag_seconds)}:{_duration(step)}"
        last_idle = f"max_over_time(timestamp({idle})[{window}])"
        asked_at = time.time()
        ages = self._per_device("min", f"time() - {last_idle} and on ({DEVICE_LABELS}) {busy}")
        return {key: asked_at - age + step for key, age in ages}

    def _per_device(self, how: str, expression: str) -> Iterator[tuple[str, float]]:
        for sample in self._prometheus.query(f"{how} by ({DEVICE_LABELS}) ({expression})"):
            if device := _device(sample.metric):
                yield series_key(*device), float(sample.value[1])

    def _fill(
        self, readings: dict[str, Reading], sampled: Mapping[str, float], expression: str
    ) -> Iterator[tuple[Reading, float]]:
        for sample in self._prometheus.query(f"max by ({ALL_LABELS}) ({expression})"):
            labels = sample.metric
            device = _device(labels)
            if device is None or (key := series_key(*device)) not in sampled:
                continue
            if key not in readings:
                readings[key] = Reading(*device, sampled[key])
            _describe(readings[key], labels)
            yield readings[key], float(sample.value[1])


def _use(percent: str, engine: str) -> str:
    """Both measures of use, as MIG has only the one, and vGPU and old cards only the other."""
    return f'{percent} <= 100 or label_replace(100 * ({engine} <= 1), "measure", "engine", "", "")'


def _duration(seconds: float) -> str:
    return f"{math.ceil(seconds * 1000)}ms"


def _device(labels: Mapping[str, str]) -> tuple[str, int | None] | None:
    uuid = uuids.canonical(labels.get("UUID") or labels.get("uuid") or "")
    instance = labels.get("GPU_I_ID", "")
    return (uuid, int(instance) if instance.isdecimal() else None) if uuid else None


def _describe(reading: Reading, labels: Mapping[str, str]) -> None:
    def label(name: str) -> str | None:
        return sys.intern(labels[name]) if name in labels else None

    reading.host = reading.host or label("Hostname") or label("hostname")
    reading.model = reading.model or label("modelName")
    reading.profile = reading.profile or label("GPU_I_PROFILE")
    for namespace, pod in POD_LABELS:
        if namespace in labels and pod in labels:
            if (ref := f"{labels[namespace]}/{labels[pod]}") not in reading.pods:
                reading.pods += (ref,)
            break


def _series(metric: str, selector: str) -> str:
    matchers = selector.strip().removeprefix("{").removesuffix("}")
    if not _METRIC.fullmatch(metric):
        raise GpupinError(f"{quoted(metric)} is not a metric name")
    if not _SELECTOR.fullmatch(matchers):
        raise GpupinError(
            f"--prometheus-selector {quoted(selector)} is not a list of label matchers, "
            'such as cluster="prod",region=~"eu-.*"'
        )
    return f"{metric}{{{matchers}}}" if matchers else metric
