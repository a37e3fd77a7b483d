"""Workloads whose next pod is refused. They have no pod that could be seen to wait."""

import re
from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

import msgspec
from msgspec import field

from gpupin.model.reports.view import Row, View
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.meta import NamespacedObject, Object, Wire
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.manifests import pod_of
from gpupin.sources.objects.pods import MAX_MESSAGE_CHARACTERS, IsGpuResource, WirePod
from gpupin.sources.objects.workloads import KINDS, lacks_pods

REFUSED = "Its next pod is refused"
MAX_WORKLOADS = 100  # each costs a call to the API server
_PREAMBLE = re.compile(r".*?(?:is forbidden|denied the request): |Error creating: ", re.DOTALL)


class _Subject(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""


class FailedCreate(NamespacedObject):
    """The Event that a controller leaves when the API server refuses its pod."""

    involved_object: _Subject = field(default_factory=_Subject)
    message: str = ""
    first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None


class RefusedRow(Row):
    namespace: str | None  # these two are null where the viewer may not see the namespace's pods
    workload: str | None  # as a pod's `owner`
    since: float | None
    resources: dict[str, int]
    pins: list[str]
    summary: str


def failures_table(rows: dict[str, FailedCreate], namespace: str = "") -> Table[FailedCreate]:
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    query = {"fieldSelector": "reason=FailedCreate"}
    return Table.of_dict(f"/api/v1{scope}/events", FailedCreate, rows, query)


def refused_workloads(
    kube: Kube, events: list[FailedCreate], is_gpu: IsGpuResource
) -> Iterator[RefusedRow]:
    """An Event outlives its cause, so each workload is read to see that it still lacks a pod."""
    by_time = sorted(events, key=lambda e: e.last_timestamp.timestamp() if e.last_timestamp else 0)
    latest = {event.involved_object.uid: event for event in by_time}
    for event in list(latest.values())[-MAX_WORKLOADS:]:
        manifest = _subject_of(kube, event)
        template = msgspec.convert(pod_of(manifest) or {}, WirePod)
        if (demand := template.demand(is_gpu)).devices and lacks_pods(manifest):
            cause = _PREAMBLE.sub("", event.message, 1)[:MAX_MESSAGE_CHARACTERS]
            yield RefusedRow(
                namespace=event.metadata.namespace,
                workload=_name_of(manifest),
                since=event.first_timestamp.timestamp() if event.first_timestamp else None,
                resources=dict(demand.requested),
                pins=list(demand.pins),
                summary=refused_because(cause),
            )


def refused_because(cause: str) -> str:
    return f"{REFUSED}: {' '.join(cause.split()).removesuffix('.')}."


def as_seen(view: View, row: RefusedRow) -> RefusedRow:
    if view.may_see(row.namespace or ""):
        return row
    summary = f"{REFUSED}{' by a quota' * ('quota' in row.summary.lower())}."
    return msgspec.structs.replace(row, namespace=None, workload=None, summary=summary)


def _subject_of(kube: Kube, event: FailedCreate) -> Json:
    """Empty if it is gone, or no workload that gpupin knows."""
    subject = event.involved_object
    namespace, name = (quote(each, safe="") for each in (event.metadata.namespace, subject.name))
    for kind in (each for each in KINDS if each.name == subject.kind and each.creates_pods):
        found = kube.find(f"{kind.api}/namespaces/{namespace}/{kind.plural}/{name}")
        if found and found["metadata"].get("uid") == subject.uid:
            return found | {"kind": kind.name}
    return {}


def _name_of(manifest: Json) -> str:
    metadata = msgspec.convert(manifest, Object).metadata
    owners = (each for each in metadata.owner_references or () if each.kind == "Deployment")
    return next(
        (f"Deployment/{each.name}" for each in owners), f"{manifest['kind']}/{metadata.name}"
    )
