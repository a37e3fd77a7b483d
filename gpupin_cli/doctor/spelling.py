"""Checks for labels and annotations that look like gpupin's, but have no effect."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches

import msgspec

from gpupin.model.formats import keys
from gpupin.sources.kube.meta import Object
from gpupin.sources.kube.nesting import decode
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.pods import PODS, UNFINISHED
from gpupin.sources.objects.workloads import Workload
from gpupin.text import quoted, some_of
from gpupin_cli.doctor.result import Result, warn
from gpupin_cli.snapshot import Snapshot
from webhook.spelling import NAMESPACE_LABELS, PREFIX, misplaced, namespace_typos, pod_typos


def typos(snapshot: Snapshot) -> Iterator[Result]:
    """One finding for each mistake, however many objects have it."""
    places: dict[str, set[str]] = {}

    def note(place: str, found: Iterable[str]) -> None:
        for typo in found:
            places.setdefault(typo, set()).add(place)

    for each in _objects(snapshot, "/api/v1/namespaces"):
        note(f"namespace {each.key}", _of_namespace(each))
    for each in _objects(snapshot, NODES):
        note(f"node {each.key}", _of_node(each))
    for workload in snapshot.workloads:
        note(workload.ref, _of_workload(workload))
    of_workloads = set(places)
    for pod in _objects(snapshot, PODS, fieldSelector=UNFINISHED):
        inherited = of_workloads if pod.metadata.owner_references else ()
        found = (typo for typo in pod_typos(pod.labels, pod.annotations) if typo not in inherited)
        note(f"pod {pod.metadata.namespace}/{pod.key}", found)
    for typo, names in places.items():
        yield warn(f"{some_of(names)}: {typo}", "Correct it with kubectl edit, and in its source.")


def _objects(snapshot: Snapshot, path: str, **query: str) -> Iterator[Object]:
    for page in snapshot.kube.pages(path, query):
        yield from (decode(raw, Object) for raw in page.items or ())


def _of_namespace(namespace: Object) -> Iterator[str]:
    yield from namespace_typos(namespace.labels)
    for key in NAMESPACE_LABELS:
        if key in namespace.annotations and key not in namespace.labels:
            yield f"annotation {key} has no effect; it must be a label"


def _of_node(node: Object) -> Iterator[str]:
    """The agent and the commands write all other keys, so only these are typed by people."""
    for key in node.labels:
        name = key.removeprefix(PREFIX)
        if name == key or key == keys.RELAY_LABEL:
            continue
        if key in (keys.CORDONED, keys.RESERVED):
            yield f"label {key} has no effect; use gpupin cordon or gpupin reserve"
        elif key in NAMESPACE_LABELS:
            yield f"label {key} has no effect on a node; it is for namespaces"
        elif get_close_matches(name.lower(), [keys.RELAY_LABEL.removeprefix(PREFIX)]):
            yield f"label {quoted(key)} has no effect; did you mean {keys.RELAY_LABEL}?"
        elif name.upper().startswith(("GPU-", "MIG-")):
            yield f"label {quoted(key)} has no effect; did you mean {keys.UUID_LABEL}{name}?"
    if keys.RELAY_LABEL in node.annotations:
        yield f"annotation {keys.RELAY_LABEL} has no effect; it must be a label"


def _of_workload(workload: Workload) -> Iterator[str]:
    outer, template = (msgspec.convert(m, Object) for m in (workload.manifest, workload.template))
    yield from pod_typos(template.labels, template.annotations)
    yield from misplaced(outer.annotations, template.annotations)
