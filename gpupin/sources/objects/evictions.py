"""The Eviction of a pod, which the extender and `gpupin drain` both send."""

from collections.abc import Mapping

from gpupin.model.cluster.pods import Pod
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import pods_in


def path_of(pod: Pod) -> str:
    return f"{pods_in(pod.namespace)}/{pod.name}"


def eviction_of(pod: Pod, grace_seconds: int | None, annotations: Mapping[str, str] = {}) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "annotations": annotations},
        "deleteOptions": delete_options(pod, grace_seconds),
    }


def delete_options(pod: Pod, grace_seconds: int | None) -> Json:
    """With the UID, a new pod under the same name is not ended in this one's place. With None,
    the pod has its own grace period."""
    return {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_seconds}
