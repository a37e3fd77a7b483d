"""Sends a GPU pod past the extender."""

from collections.abc import Iterator

from gpupin.model import keys
from gpupin.model.text import quoted
from gpupin.settings import Injection, Routing
from webhook.case import Case, Objection, warn
from webhook.edits import manifest

DEFAULT_SCHEDULER = "default-scheduler"


def route(case: Case) -> None:
    if _needs_a_scheduler(case) and (node := case.spec.pop("nodeName", None)):
        by_name = {"key": "metadata.name", "operator": "In", "values": [node]}
        manifest.require_of_node(case.spec, "matchFields", [by_name])

    routing = _routing(case)
    if routing is Routing.DEDICATED and not _foreign_scheduler(case):
        case.spec["schedulerName"] = keys.SCHEDULER_NAME
    elif case.injection is Injection.DRA and case.spec.get("schedulerName") == keys.SCHEDULER_NAME:
        case.spec["schedulerName"] = DEFAULT_SCHEDULER

    containers = case.spec.get("containers") or []
    limit = ("resources", "limits", keys.MANAGED_RESOURCE)
    if routing is not Routing.DEFAULT_SCHEDULER or _foreign_scheduler(case):
        for container in containers:
            manifest.erase(container, limit)
            manifest.erase(container, ("resources", "requests", keys.MANAGED_RESOURCE))
    elif not any(manifest.read(container, limit) for container in containers):
        manifest.write(containers[0], limit, "1")


def routing_warnings(case: Case) -> Iterator[Objection]:
    if _needs_a_scheduler(case) and case.spec.get("nodeName"):
        yield warn("nodeName became node affinity, so that the pod waits if its GPUs are taken")
    if _routing(case) is not Routing.NONE and _foreign_scheduler(case):
        name = quoted(case.spec["schedulerName"])
        yield warn(f"scheduler {name} does not ask gpupin, so it may pick a busy or pinned GPU")


def _routing(case: Case) -> Routing:
    # The extender would hold a refused pod for ever, which is not what `warn` mode is for.
    # Claims stay with the default scheduler, as two schedulers can allocate one device twice.
    if case.refused or case.injection is Injection.DRA or not (case.pins or case.demand.counts):
        return Routing.NONE
    return case.settings.routing


def _needs_a_scheduler(case: Case) -> bool:
    """`nodeName` skips the scheduler, and the kubelet ignores the lock."""
    return bool(case.pins and not case.refused) or _routing(case) is not Routing.NONE


def _foreign_scheduler(case: Case) -> bool:
    name = case.spec.get("schedulerName") or DEFAULT_SCHEDULER
    is_ours = name == keys.SCHEDULER_NAME and case.settings.routing is Routing.DEDICATED
    return name != DEFAULT_SCHEDULER and not is_ours
