"""Each node's rank for a pod, or why it refuses the pod. Results are cached, since most pods ask
for the same and few nodes change between two calls."""

from collections.abc import Iterator, Sequence

from gpupin.background import paced
from gpupin.model.allocate import allocate
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.allocate.refusals import UNKNOWN_NODE, UNREADABLE, Refusal
from gpupin.model.cluster.pods import Pod, new_pod
from gpupin.model.state.ledger import Ledger
from gpupin.settings import Strategy
from gpupin.skipped import report_skipped, skipping
from scheduler_ext.filter.ranking import NO_PREFERENCE, Rank, rank
from scheduler_ext.filter.scarcity import Scarcity

NodeResult = Rank | Refusal

MAX_CACHED_DEMANDS = 32


class NodeResults:
    """The cache's key is a made-up pod that has only the real pod's demand and strategy. That pod
    is what gets judged, so a cached result cannot depend on anything that the key lacks.

    A second cache is for the few nodes whose reservations favour a pod. Its key also has the pod's
    consent to borrow, and an owner's namespace.

    Where more matters, nothing is cached. A pin depends on its namespace, a hold on the pod's
    priority and age, a deadline on the time, and a booked pod on its UID.
    """

    def __init__(self, ledger: Ledger, default_strategy: Strategy) -> None:
        self._ledger, self._default_strategy = ledger, default_strategy
        self._cache: dict[Pod, dict[str, NodeResult]] = {}  # the least recently used first
        self._where_favoured: dict[Pod, dict[str, NodeResult]] = {}
        self._scarcity = Scarcity()
        self._uncounted: set[str] = set()  # the nodes whose change `_scarcity` has yet to see
        self._unjudged: set[str] = set()
        ledger.on_change(self._invalidate)

    def of(self, pod: Pod, nodes: Sequence[str], now: float) -> list[NodeResult]:
        ledger = self._ledger
        if not pod.demand.device_requests:
            return [NO_PREFERENCE] * len(nodes)
        with ledger.lock:
            if over_quota := quota_refusal(ledger, pod):
                return [over_quota] * len(nodes)
            if pod.demand.pins or ledger.placed_pod(pod.uid):
                return [self._judge(pod, node, now) for node in nodes]
            for _ in paced(self._count_changed_nodes()):
                pass
            key = new_pod(pod.demand, pod.strategy)
            results = _cached_for(self._cache, key)
            # A large pod takes seconds on 5,000 nodes, in which the probes must be answered.
            for node in paced(set(nodes).difference(results)):
                if node in ledger.directory.nodes:
                    results[node] = self._judge(key, node, now)
            if ledger.directory.reserved_nodes:
                results = results | self._on_favouring_nodes(pod, now)
            if with_holds := ledger.nodes_with_holds():
                results = results | {n: self._judge(pod, n, now) for n in with_holds}
            return [results.get(node, UNKNOWN_NODE) for node in nodes]

    def warm_cache(self, now: float) -> Iterator[None]:
        """Judge the nodes that have changed, one at each step, so that no filter call has to."""
        yield from self._count_changed_nodes()
        while self._unjudged:
            with self._ledger.lock:
                node = self._unjudged.pop()
                for key, results in self._cache.items():
                    if node not in results and node in self._ledger.directory.nodes:
                        results[node] = self._judge(key, node, now)
            yield

    def _on_favouring_nodes(self, pod: Pod, now: float) -> dict[str, NodeResult]:
        directory = self._ledger.directory
        nodes = [node for node in directory.reserved_nodes.values() if node.may_favour(pod)]
        if not nodes or pod.runs_at_most is not None:
            return {node.name: self._judge(pod, node.name, now) for node in nodes}
        owner = pod.namespace if any(node.has_owner(pod.namespace) for node in nodes) else ""
        consents = pod.consents_to_borrow(directory.reservations.borrowing_namespaces)
        key = new_pod(pod.demand, pod.strategy, owner, consents)
        results = _cached_for(self._where_favoured, key)
        for node in nodes:
            if node.name not in results:
                results[node.name] = self._judge(key, node.name, now)
        return {node.name: results[node.name] for node in nodes}

    def _count_changed_nodes(self) -> Iterator[None]:
        while self._uncounted:
            node = self._uncounted.pop()
            with self._ledger.lock, skipping("nodes", node):
                for reranked in self._scarcity.update(node, self._ledger.state(node)):
                    self._forget(reranked)
            yield

    def _judge(self, pod: Pod, node: str, now: float) -> NodeResult:
        try:
            state = self._ledger.state_for(pod, node, now)
            if state is None:
                return UNKNOWN_NODE
            if isinstance(outcome := allocate(state, pod.if_bound_at(now)), Refusal):
                return outcome
            strategy = pod.strategy or self._default_strategy
            return rank(state, pod, outcome, strategy, self._scarcity.penalty_for(state, outcome))
        except Exception as error:  # it must not cost the other nodes too
            report_skipped("nodes", node, repr(error))
            return UNREADABLE

    def _invalidate(self, node: str) -> None:
        self._uncounted.add(node)
        self._forget(node)

    def _forget(self, node: str) -> None:
        self._unjudged.add(node)
        for results in (*self._cache.values(), *self._where_favoured.values()):
            results.pop(node, None)


def _cached_for(cache: dict[Pod, dict[str, NodeResult]], key: Pod) -> dict[str, NodeResult]:
    results = cache[key] = cache.pop(key, {})
    if len(cache) > MAX_CACHED_DEMANDS:
        del cache[next(iter(cache))]
    return results
