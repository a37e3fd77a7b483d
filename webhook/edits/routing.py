"""Routes GPU pods to the extender."""

from collections.abc import Iterator

from gpupin.model.formats import keys
from gpupin.model.formats.keys import DEFAULT_SCHEDULER
from gpupin.settings import Routing
from gpupin.sources.kube.client import Json
from gpupin.text import quoted
from webhook.admission import Admission, Objection, warn
from webhook.edits import manifest


def route(admission: Admission) -> None:
    if _needs_a_scheduler(admission) and (node := admission.spec.pop("nodeName", None)):
        manifest.require_of_node(admission.spec, "matchFields", [by_name(node)])

    if admission.routing is Routing.DEDICATED:
        admission.spec["schedulerName"] = keys.SCHEDULER_NAME
    elif admission.gets_claims and admission.spec.get("schedulerName") == keys.SCHEDULER_NAME:
        admission.spec["schedulerName"] = DEFAULT_SCHEDULER

    containers = admission.spec.get("containers") or []
    limit = ("resources", "limits", keys.MANAGED_RESOURCE)
    if admission.routing is not Routing.DEFAULT_SCHEDULER:
        for container in containers:
            manifest.erase(container, limit)
            manifest.erase(container, ("resources", "requests", keys.MANAGED_RESOURCE))
    elif not any(manifest.read(container, limit) for container in containers):
        manifest.write(containers[0], limit, "1")


def by_name(node: str) -> Json:
    return {"key": "metadata.name", "operator": "In", "values": [node]}


def routing_warnings(admission: Admission) -> Iterator[Objection]:
    if _needs_a_scheduler(admission) and admission.spec.get("nodeName"):
        yield warn("nodeName became node affinity, so that the pod waits if its GPUs are taken")
    has_extender = admission.settings.routing is not Routing.NONE
    if has_extender and admission.needs_extender and admission.has_other_scheduler:
        name = quoted(admission.spec["schedulerName"])
        yield warn(f"scheduler {name} does not ask gpupin, so it may pick a busy or pinned GPU")


def _needs_a_scheduler(admission: Admission) -> bool:
    """`nodeName` skips the scheduler, and the kubelet neither heeds a lock nor allocates claims."""
    is_pinned = bool(admission.pins) and not admission.refused
    by_dra = admission.limits_by_claim or admission.limits_by_class
    return is_pinned or by_dra or admission.routing is not Routing.NONE
