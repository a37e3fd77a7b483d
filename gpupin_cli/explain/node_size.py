"""Whether a node could ever hold a pod, going by its resources other than GPUs."""

from collections import Counter
from functools import cached_property

from gpupin.errors import ApiError
from gpupin.sources import dra
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.pods import Amounts
from gpupin.sources.objects.scheduler_filters import amounts_of, lacking, needs_of
from gpupin_cli.snapshot import Snapshot

DEVICE_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"


class NodeSizes:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def needs_of(self, pod: Json) -> Amounts:
        """Leaves out GPUs, and what the scheduler can serve by DRA."""
        needs = needs_of(pod, self._snapshot.ledger.directory.is_gpu_resource)
        return Counter(
            {r: n for r, n in needs.items() if "/" not in r or r not in self._served_by_dra}
        )

    def lacking(self, node: str, needs: Amounts) -> str | None:
        """Completes "the node has ..."."""
        has = self._allocatable.get(node, Counter()) if needs else Counter()
        name = lacking(needs, has)
        return name and (f"too little {name} even when empty" if has[name] else f"no {name}")

    def lacking_everywhere(self, needs: Amounts) -> list[str]:
        return [
            name
            for name, amount in needs.items()
            if all(has[name] < amount for has in self._allocatable.values())
        ]

    def names(self) -> set[str]:
        return {name for has in self._allocatable.values() for name in has if has[name]}

    @cached_property
    def _allocatable(self) -> dict[str, Amounts]:
        by_node: dict[str, Amounts] = {}

        def put(node: WireNode) -> None:
            found = node.status.allocatable or {}
            by_node[node.key] = amounts_of(found)

        Table(NODES, WireNode, put, by_node.pop, by_node.keys).load(self._snapshot.kube)
        return by_node

    @cached_property
    def _served_by_dra(self) -> set[str]:
        try:
            classes = self._snapshot.kube.items(dra.DEVICE_CLASSES)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            return set()
        named = {each["spec"].get("extendedResourceName") for each in classes} - {None}
        return named | {DEVICE_CLASS_RESOURCE + each["metadata"]["name"] for each in classes}
