"""Pod manifests for the demo, tests and benchmarks, and what the API says of a pod."""

from collections.abc import Mapping
from typing import Any

from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json


def container(
    name: str = "main",
    *,
    pin: str | None = None,
    gpus: int | None = None,
    resource: str = keys.GPU_RESOURCE,
    **fields: Any,
) -> Json:
    manifest: Json = {"name": name, "image": "never-pulled"}
    if pin is not None:
        manifest["env"] = [{"name": keys.VISIBLE_DEVICES, "value": pin}]
    if gpus is not None:
        manifest["resources"] = {"limits": {resource: str(gpus)}}
    return manifest | fields


def pod(
    name: str = "train",
    *,
    pin: str | None = None,
    gpus: int | None = None,
    resource: str = keys.GPU_RESOURCE,
    annotations: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    **spec: Any,
) -> Json:
    metadata: Json = {"name": name, "annotations": annotations, "labels": labels}
    base: Json = {"containers": [container(pin=pin, gpus=gpus, resource=resource)]}
    if gpus:
        base["tolerations"] = [{"key": keys.GPU_TAINT, "operator": "Exists"}]
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": base | spec}


def waits_because(found: Json) -> str:
    """The scheduler's reason, without what it adds about preemption and claims."""
    conditions = found["status"].get("conditions", ())
    message: str = next(
        (c.get("message", "") for c in conditions if c["type"] == "PodScheduled"), ""
    )
    return message.partition(" preemption:")[0].partition(" no new claims")[0]
