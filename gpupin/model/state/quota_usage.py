"""How much of its GPU quotas each namespace uses."""

from collections import Counter
from collections.abc import Iterator, Mapping

from gpupin.model.cluster.quota import Item, charge_for
from gpupin.model.cluster.quota_scopes import Scope, covers
from gpupin.model.cluster.requests import Demand
from gpupin.model.state.facts import NodeFacts


def demands_on(facts: NodeFacts, scope: Scope) -> Iterator[tuple[str, Demand]]:
    """What the node's bound and booked pods in this scope ask for, each with its namespace."""
    for pod in facts.pods.values():
        if covers(scope, pod.traits):
            yield pod.namespace, pod.demand
    # Limits that have become DRA claims are gone, so their devices count as pins do.
    for uuid, users in facts.claimed.items():
        for pod in facts.pods_with(users):
            if pod.demand.claimed and covers(scope, pod.traits):
                yield pod.namespace, Demand(pins=(uuid,))


class QuotaUsage:
    """The sum over the pods of one scope that have a node. Only changed nodes are counted again."""

    def __init__(self, facts: Mapping[str, NodeFacts], scope: Scope) -> None:
        self.changed_nodes = set(facts)
        self._facts, self._scope = facts, scope
        self._by_node: dict[str, Counter[Item]] = {}
        self._sum: Counter[Item] = Counter()

    def current(self) -> Counter[Item]:
        while self.changed_nodes:
            node = self.changed_nodes.pop()
            for item, amount in self._by_node.pop(node, Counter()).items():
                self._sum[item] -= amount
                if not self._sum[item]:
                    del self._sum[item]
            if (facts := self._facts.get(node)) and facts.pods:
                self._by_node[node] = charge_for(demands_on(facts, self._scope), facts.node)
                self._sum.update(self._by_node[node])
        return self._sum
