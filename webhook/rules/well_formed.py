"""A device list must mean to the runtime what its author meant by it."""

from collections.abc import Iterator

from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.formats import keys
from gpupin.model.formats.device_list import DeviceList, Kind
from gpupin.sources.objects.pods import STRATEGIES
from gpupin.text import quoted
from webhook.admission import Admission, Objection, container, refuse, warn
from webhook.rules.hints import did_you_mean
from webhook.spelling import pod_typos


def lists_of(gpus: ContainerGpus) -> Iterator[tuple[str, DeviceList]]:
    yield keys.VISIBLE_DEVICES, gpus.variable
    if gpus.annotation_key:
        yield f"annotation {gpus.annotation_key}", gpus.annotation


def lists_parse(admission: Admission) -> Iterator[Objection]:
    for gpus in admission.container_gpus:
        for name, devices in lists_of(gpus):
            if devices.kind is Kind.INVALID:
                hint = did_you_mean(admission, devices.attempts)
                yield refuse(f"{container(gpus)}: {name} {devices.cause}", hint)
        variable, annotation = set(gpus.variable.uuids), set(gpus.annotation.uuids)
        if variable and annotation and variable != annotation:
            yield refuse(
                f"{container(gpus)} pins different devices in {keys.VISIBLE_DEVICES} and in "
                f"annotation {gpus.annotation_key}",
                "Remove one of the two.",
            )


def annotations_parse(admission: Admission) -> Iterator[Objection]:
    switch = ("true", "false")
    for key, allowed in ((keys.SHARE, switch), (keys.BORROW, switch), (keys.STRATEGY, STRATEGIES)):
        value = admission.pod.annotations.get(key)
        if value is not None and value not in allowed:
            choices = " or ".join(map(quoted, allowed))
            yield warn(f"annotation {key} is {quoted(value)} and has no effect; use {choices}")


def keys_are_known(admission: Admission) -> Iterator[Objection]:
    yield from map(warn, pod_typos(admission.pod.labels, admission.pod.annotations))
    for typo in admission.namespace.typos:
        yield warn(f"namespace {admission.namespace.name}: {typo}")
