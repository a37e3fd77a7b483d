"""PodDisruptionBudgets, as limits on a set of victims."""

from collections.abc import Collection, Mapping

from gpupin.model.waiting.victims import Budget
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.pods import pods_in
from gpupin.sources.objects.selection import selects


def disruption_budgets(
    kube: Kube, namespace: str, pods: Mapping[str, Json], about_to_go: Collection[str]
) -> list[Budget]:
    """Those of the namespace that cover any of these pods.

    The status of a budget is a moment behind a pod that kube-scheduler has deleted. So its healthy
    pods are counted here as well, less those that other plans are about to end.
    """
    here = [pod for pod in pods.values() if pod["metadata"].get("namespace") == namespace]
    budgets = []
    for found in kube.items(f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"):
        selector, status = found["spec"].get("selector"), found.get("status") or {}
        if any(_is_covered(pod, selector) for pod in here):
            labels = ",".join(f"{k}={v}" for k, v in (selector.get("matchLabels") or {}).items())
            listed = kube.items(pods_in(namespace), {"labelSelector": labels})
            covered = (pod for pod in listed if _is_covered(pod, selector) and _is_healthy(pod))
            healthy = frozenset(pod["metadata"]["uid"] for pod in covered).difference(about_to_go)
            spare = len(healthy) - status.get("desiredHealthy", 0)
            allowed = max(0, min(spare, status.get("disruptionsAllowed", 0)))
            budgets.append(Budget(healthy, allowed, is_disruption_budget=True))
    return budgets


def _is_covered(pod: Json, selector: Json | None) -> bool:
    return selects(selector, pod["metadata"].get("labels") or {})


def _is_healthy(pod: Json) -> bool:
    conditions = (pod.get("status") or {}).get("conditions") or ()
    is_ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return is_ready and not pod["metadata"].get("deletionTimestamp")
