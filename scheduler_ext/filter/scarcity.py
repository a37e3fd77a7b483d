"""Which GPU models are nearly used up, so that pods which can do without leave them to others."""

from collections import Counter
from typing import NamedTuple

from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.availability import free_replicas, requestable
from gpupin.model.state.node_state import NodeState

# A model is scarce once less than this share of it is free. Its penalty then rises evenly, to this
# many GPUs with none free. Both were tuned on Alibaba's trace: see docs/performance.md.
SCARCE_SHARE = 0.04
MAX_PENALTY = 16


class Pool(NamedTuple):
    """The devices of one model behind one resource, on all nodes."""

    resource: str
    model: str | None


class Count(NamedTuple):
    pool: Pool
    free: int
    total: int


class Scarcity:
    def __init__(self) -> None:
        self._counts: dict[str, tuple[Count, ...]] = {}  # by node
        self._free, self._total = Counter[Pool](), Counter[Pool]()
        self._nodes_with_free: dict[Pool, set[str]] = {}

    def penalty_for(self, state: NodeState, assignment: Assignment) -> int:
        """The penalty of the scarcest model among the devices that a pod's requests would get."""
        pools = (
            Pool(each.request.resource, state.devices[uuid].device.model)
            for each in assignment.containers
            for uuid in each.uuids
            if each.request.resource
        )
        return max(map(self._penalty, pools), default=0)

    def update(self, node: str, state: NodeState | None) -> set[str]:
        """Take in a node's new state. Gives the nodes whose rank that changes."""
        old, new = self._counts.get(node, ()), _counts_of(state)
        if new == old:
            return set()
        before = {count.pool: self._penalty(count.pool) for count in (*old, *new)}
        for pool, free, total in self._counts.pop(node, ()):
            self._free[pool] -= free
            self._total[pool] -= total
            self._nodes_with_free.get(pool, set()).discard(node)
        if new:
            self._counts[node] = new
        for pool, free, total in new:
            self._free[pool] += free
            self._total[pool] += total
            if free:
                self._nodes_with_free.setdefault(pool, set()).add(node)
        changed = (pool for pool, penalty in before.items() if self._penalty(pool) != penalty)
        return {name for pool in changed for name in self._nodes_with_free.get(pool, ())}

    def _penalty(self, pool: Pool) -> int:
        share = self._free[pool] / self._total[pool] if self._total[pool] else 1
        return round(MAX_PENALTY * max(0, 1 - share / SCARCE_SHARE))


def _counts_of(state: NodeState | None) -> tuple[Count, ...]:
    if state is None or state.node.out_of_service:
        return ()
    counts = []
    for name, found in state.resources.items():
        available = free_replicas(found)
        for model, devices in Counter(each.device.model for each in found.devices).items():
            of_model = {
                uuid: replicas
                for uuid, replicas in available.items()
                if state.devices[uuid].device.model == model
            }
            total = devices * found.resource.replicas
            counts.append(Count(Pool(name, model), requestable(found, of_model), total))
    return tuple(counts)
