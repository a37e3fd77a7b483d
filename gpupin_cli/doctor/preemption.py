"""Who may evict others, and whose evictions were in vain."""

from collections.abc import Iterator

from gpupin.model.cluster.quota_scopes import PRIORITY_CLASS, PodTraits, ScopeTerm
from gpupin.model.reports.pauses import bypassing_taker, workload_of
from gpupin.settings import Routing
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.quotas import QUOTAS, WireQuota
from gpupin.text import some_of
from gpupin_cli.doctor.result import Result, ok, warn
from gpupin_cli.explain.placement import PRIORITY_CLASSES
from gpupin_cli.snapshot import Snapshot

# Kubernetes makes these two in every cluster, so they are no sign of what an admin intends.
BUILT_IN_CLASSES = ("system-cluster-critical", "system-node-critical")


def open_priority_classes(snapshot: Snapshot) -> Iterator[Result]:
    """Kubernetes lets any pod name any class, unless a quota has that class in its scope."""
    classes = snapshot.kube.items(PRIORITY_CLASSES)
    default = min((each["value"] for each in classes if each.get("globalDefault")), default=0)
    evicting = [each for each in classes if _evicts_others(each, default)]
    if not evicting or snapshot.flags["routing"] is Routing.NONE:
        return
    rows: dict[str, WireQuota] = {}
    Table.of_dict(QUOTAS, WireQuota, rows).load(snapshot.kube)
    namespaces = snapshot.installation.modes().keys()
    results = []
    for found in evicting:
        name = found["metadata"]["name"]
        limited = {q.metadata.namespace for q in rows.values() if _limits(snapshot, q, name)}
        if unlimited := namespaces - limited:
            finding = (
                f"any pod in these namespaces may use PriorityClass {name} ({found['value']}), and "
                f"so evict others' GPU pods: {some_of(unlimited)}"
            )
            remedy = f"Give each a ResourceQuota on GPUs whose scopeSelector names {name}."
            results.append(warn(finding, remedy))
    yield from results or [ok("every PriorityClass that evicts others is limited by a quota")]


def evictions_in_vain(snapshot: Snapshot) -> Iterator[Result]:
    ledger = snapshot.ledger
    for uid, pause in ledger.plans().pauses.items():
        if (pod := ledger.waiting_pod(uid)) is None:
            continue
        if taker := bypassing_taker(ledger, pause):
            yield warn(
                f"pods were evicted for {pod.ref}, but {workload_of(taker)} took the GPUs back, "
                "since its pods do not come through gpupin",
                "Remove schedulerName and nodeName from its pod template.",
            )
        elif pause.taken_by is None:
            yield warn(
                f"pods were evicted for {pod.ref}, which then did not start",
                f"See what else stops it with: kubectl -n {pod.namespace} describe pod {pod.name}",
            )


def _evicts_others(found: Json, default_priority: int) -> bool:
    is_own = found["metadata"]["name"] not in BUILT_IN_CLASSES
    return is_own and found["value"] > default_priority and found.get("preemptionPolicy") != "Never"


def _limits(snapshot: Snapshot, quota: WireQuota, priority_class: str) -> bool:
    """Whether the quota is scoped to that class, and limits its pods or their GPUs."""
    terms: list[ScopeTerm] = [term for term in quota.scope if term.scope_name == PRIORITY_CLASS]
    covers_it = bool(terms) and all(term.matches(PodTraits(priority_class)) for term in terms)
    is_gpu = snapshot.ledger.directory.is_gpu_resource
    keys = quota.spec.hard or {}
    limits_pods = any(key in ("pods", "count/pods") for key in keys)
    return covers_it and (limits_pods or any(map(is_gpu, quota.to_model().hard)))
