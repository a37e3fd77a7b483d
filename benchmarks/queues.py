"""Pods that wait in the generated cluster, whose every GPU has a pod on it."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from benchmarks import fleet
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from sandbox.pods import pod

PODS_PER_NAMESPACE = 5
PODS_PER_SECOND = 50
OFFERED_NODES = 100  # on the others, the scheduler's own filters refuse a request


class Waiting(NamedTuple):
    manifest: Json
    offered: list[str]  # the nodes that the scheduler asks the extender about


def scattered_pins(pods: int, nodes: int) -> list[Waiting]:
    machines = fleet.machines(pods)
    return [Waiting(_pod(n, "team", pin=m.uuids[0]), [m.name]) for n, m in enumerate(machines)]


def pins(pods: int, nodes: int) -> list[Waiting]:
    machine = fleet.machines(2)[1]
    return [Waiting(_pod(n, "team", pin=machine.uuids[n % 8]), [machine.name]) for n in range(pods)]


def requests(pods: int, nodes: int) -> list[Waiting]:
    """For more GPUs than any node has free, in four sizes."""
    names = [machine.name for machine in fleet.machines(min(nodes, OFFERED_NODES))]
    namespaces = (f"team-{n // PODS_PER_NAMESPACE}" for n in range(pods))
    return [Waiting(_pod(n, each, gpus=9 + n % 4), names) for n, each in enumerate(namespaces)]


QUEUES: dict[str, Callable[[int, int], list[Waiting]]] = {
    "scattered-pins": scattered_pins,
    "pins": pins,
    "requests": requests,
}


def quotas(queue: Iterable[Waiting]) -> list[Json]:
    """One for each namespace but `team`, which has the running pods."""
    names = {each.manifest["metadata"]["namespace"] for each in queue} - {"team"}
    spec = {"hard": {f"requests.{keys.GPU_RESOURCE}": "64"}}
    return [{"metadata": {"name": "gpus", "namespace": n, "uid": n}, "spec": spec} for n in names]


def _pod(number: int, namespace: str, **fields: Any) -> Json:
    manifest = pod(f"waiting-{number}", schedulerName=keys.SCHEDULER_NAME, **fields)
    created = datetime(2021, 1, 1, tzinfo=UTC) + timedelta(seconds=number // PODS_PER_SECOND)
    manifest["metadata"] |= {
        "namespace": namespace,
        "uid": f"waiting-{number}",
        "creationTimestamp": created.isoformat(),
    }
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    return manifest | {"status": {"phase": "Pending", "conditions": [condition]}}
