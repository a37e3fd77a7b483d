"""One dcgm-exporter series, and the labels that say which device and pod it is about."""

import math
import sys
from functools import lru_cache

import msgspec

from gpupin.model.cluster.devices import series_key
from gpupin.model.cluster.readings import Reading
from gpupin.model.formats import uuids
from gpupin.sources.kube.nesting import decode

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

MAX_INSTANCE_DIGITS = 10  # NVML's instance ids have 32 bits
MAX_LABEL_CHARACTERS = 253  # the longest name of a pod or a node
MAX_PODS_PER_DEVICE = 256  # time-slicing gives a series per pod, and a node runs 110 by default

Samples = list[tuple[float, float]]  # times and values, in order


class Sample(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str]


class _Past(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]]


class Series(msgspec.Struct, gc=False):
    key: str  # the same for all series of one device
    gpu_uuid: str
    gpu_instance: int | None
    labels: dict[str, str]
    value: float

    def describe(self, reading: Reading) -> None:
        """Add what the labels say to the device's reading."""
        reading.host = reading.host or self._label("Hostname") or self._label("hostname")
        reading.model = reading.model or self._label("modelName")
        reading.profile = reading.profile or self._label("GPU_I_PROFILE")
        pod = self._pod()
        if pod and len(reading.pods) < MAX_PODS_PER_DEVICE and pod not in reading.pods:
            reading.pods += (pod,)

    def _label(self, name: str) -> str | None:
        value = self.labels.get(name)
        return sys.intern(value[:MAX_LABEL_CHARACTERS]) if value else None

    def _pod(self) -> str | None:
        labels, limit = self.labels, MAX_LABEL_CHARACTERS
        for namespace, pod in POD_LABELS:
            if namespace in labels and pod in labels:
                return f"{labels[namespace][:limit]}/{labels[pod][:limit]}"
        return None


def parse_series(found: msgspec.Raw) -> Series:
    """Raises a ValueError that says what is wrong with it."""
    sample = decode(found, Sample)
    labels, value = sample.metric, _number(sample.value[1])
    uuid, digits = _gpu_uuid(labels), labels.get("GPU_I_ID")
    if digits and not (digits.isdecimal() and len(digits) <= MAX_INSTANCE_DIGITS):
        raise ValueError("its GPU_I_ID label is not the number of a MIG instance")
    if not math.isfinite(value):
        raise ValueError(f"its value is {value}")
    instance = int(digits) if digits else None
    return Series(series_key(uuid, instance), uuid, instance, labels, value)


def parse_past(found: msgspec.Raw) -> tuple[str, Samples]:
    """The GPU's UUID and the samples, for one series of the answer to a subquery."""
    past = decode(found, _Past)
    samples = ((at, float(value)) for at, value in past.values)
    return _gpu_uuid(past.metric), [sample for sample in samples if math.isfinite(sample[1])]


@lru_cache(maxsize=256)
def _number(text: str) -> float:
    """Many devices show the same percentage, and then have one object between them."""
    return float(text)


def _gpu_uuid(labels: dict[str, str]) -> str:
    uuid = uuids.canonical(labels.get("UUID") or labels.get("uuid") or "")
    if uuid is None:
        raise ValueError("its UUID label is missing or is not a GPU's UUID")
    return uuid
