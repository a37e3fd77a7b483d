"""Events on pods."""

import hashlib
from datetime import UTC, datetime

from gpupin.errors import ApiError
from gpupin.model.cluster.pods import Pod
from gpupin.sources.kube.client import Kube


def record_event(
    kube: Kube, pod: Pod, reason: str, message: str, *, subject: str | None, kind: str = "Warning"
) -> None:
    """Once for each pod, reason and subject, whichever replica calls this and however often."""
    digest = hashlib.sha256(f"{reason} {subject} {pod.uid}".encode()).hexdigest()
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    about = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    event = {
        "metadata": {"name": f"gpupin.{digest[:32]}"},
        "involvedObject": {"apiVersion": "v1", "kind": "Pod", **about},
        "type": kind,
        "reason": reason,
        "message": message,
        "source": {"component": "gpupin"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        kube.create(f"/api/v1/namespaces/{pod.namespace}/events", event)
    except ApiError as error:
        if error.status != 409:
            raise
