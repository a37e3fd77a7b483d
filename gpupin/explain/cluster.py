"""What kube-scheduler's own filters go by, and the ledger leaves out: the CPU and memory of every
node and pod, and each waiting pod's selectors and tolerations."""

import dataclasses
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import field

from gpupin.model.formats.keys import DEFAULT_SCHEDULER
from gpupin.model.state.ledger import Ledger
from gpupin.sources import tables
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects import pods
from gpupin.sources.objects.nodes import WireNode
from gpupin.sources.objects.pods import PODS, Amounts, IsGpuResource, WirePod
from gpupin.sources.objects.scheduler_filters import amounts_of, other_needs

# Under this prefix a pod asks for a DeviceClass by name. No node has such a resource.
DEVICE_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"

Needs = tuple[tuple[str, int], ...]  # as `Amounts`, in a form that can be hashed


class _Spec(pods.Spec):
    node_selector: dict[str, str] | None = None
    tolerations: list[dict[str, Any]] | None = None


class FullPod(WirePod):
    """The extender has no use for these fields, and so does not decode them."""

    spec: _Spec = field(default_factory=_Spec)


class Constraints(NamedTuple):
    """All that a pod asks for but GPUs. Pods that ask for the same have equal ones."""

    placement: bytes = b"{}"  # the JSON of `spec`
    needs: Needs = ()
    scheduler: str = DEFAULT_SCHEDULER

    @classmethod
    def of(cls, pod: FullPod, is_gpu: IsGpuResource) -> "Constraints":
        spec = pod.spec
        placement = {
            "nodeName": spec.node_name,
            "nodeSelector": spec.node_selector,
            "affinity": {"nodeAffinity": (spec.affinity or {}).get("nodeAffinity")},
            "tolerations": spec.tolerations,
        }
        text = msgspec.json.encode(placement, order="sorted")
        return cls(text, _needs(pod, is_gpu), spec.scheduler_name or DEFAULT_SCHEDULER)

    @property
    def spec(self) -> Json:
        """The pod's nodeName, nodeSelector, node affinity and tolerations."""
        return _decoded(self.placement)


class Cluster:
    """Filled by the same lists or watches as the ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.allocatable: dict[str, Amounts] = {}  # by node; empty if the user may not list them
        self._requested: dict[str, Amounts] = defaultdict(Counter)  # by node
        self._placed: dict[str, tuple[str, Needs]] = {}  # every pod's node and needs, by UID
        self._waiting: dict[str, Constraints] = {}  # of GPU pods, by UID

    def constraints_of(self, uid: str) -> Constraints:
        return self._waiting.get(uid, Constraints())

    def left_on(self, node: str, resource: str) -> int:
        requested = self._requested[node][resource] if node in self._requested else 0
        return max(0, self.allocatable[node][resource] - requested)

    def nodes(self) -> Table[WireNode]:
        table = tables.nodes(self.ledger.directory, with_labels=True)

        def put(node: WireNode) -> None:
            table.put(node)
            self.put_node(node)

        def drop(name: str) -> None:
            table.drop(name)
            self.allocatable.pop(name, None)

        return dataclasses.replace(table, put=put, drop=drop)

    def pods(self, path: str = PODS) -> Table[Any]:
        table = tables.pods(self.ledger, path)

        def put(pod: Any) -> None:
            table.put(pod)
            self.put_pod(pod)

        def drop(uid: str) -> None:
            table.drop(uid)
            self._forget(uid)

        def uids() -> list[str]:
            return [*table.keys(), *self._placed]

        return dataclasses.replace(table, kind=FullPod, put=put, drop=drop, keys=uids)

    def put_node(self, node: WireNode) -> None:
        self.allocatable[node.key] = amounts_of(node.status.allocatable or {})

    def put_pod(self, pod: FullPod) -> None:
        self._forget(pod.key)
        is_gpu = self.ledger.directory.is_gpu_resource
        if (node := pod.spec.node_name) and not pod.finished:
            self._placed[pod.key] = node, _needs(pod, is_gpu)
            self._requested[node].update(dict(self._placed[pod.key][1]))
        elif self.ledger.waiting_pod(pod.key):
            self._waiting[pod.key] = Constraints.of(pod, is_gpu)

    def _forget(self, uid: str) -> None:
        self._waiting.pop(uid, None)
        if placed := self._placed.pop(uid, None):
            node, needs = placed
            self._requested[node].subtract(dict(needs))
            if not +self._requested[node]:
                del self._requested[node]


def _needs(pod: WirePod, is_gpu: IsGpuResource) -> Needs:
    needs = other_needs(pod, is_gpu).items()
    return _shared(tuple(each for each in needs if not each[0].startswith(DEVICE_CLASS_RESOURCE)))


@lru_cache(maxsize=1024)
def _shared(needs: Needs) -> Needs:
    """One object for all the pods that need the same."""
    return needs


@lru_cache(maxsize=64)
def _decoded(text: bytes) -> Json:
    return msgspec.json.decode(text, type=Json)
