"""Each node's rank for a pod, or why it refuses the pod. Results are cached, since most pods ask
for the same and few nodes change between two calls."""

from collections.abc import Hashable, Iterator, Sequence
from typing import cast

from msgspec.structs import replace

from gpupin.background import paced
from gpupin.model.allocate import allocate
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.allocate.refusals import UNKNOWN_NODE, UNREADABLE, Refusal
from gpupin.model.allocate.standing import standing
from gpupin.model.cluster.pods import Pod, new_pod
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState
from gpupin.settings import Strategy
from gpupin.skipped import report_skipped, skipping
from scheduler_ext.filter.ranking import NO_PREFERENCE, Rank, rank
from scheduler_ext.filter.scarcity import Scarcity

NodeResult = Rank | Refusal

MAX_CACHED_DEMANDS = 32
MAX_CACHED_PER_HELD_NODE = 32
LAST_IN_LINE = -(2**32)  # below every priority


class NodeResults:
    """The cache's key is a made-up pod that has only the real pod's demand and strategy. That pod
    is what gets judged, so a cached result cannot depend on anything that the key lacks.

    A second cache is for the few nodes whose reservations favour a pod. Its key also has the pod's
    consent to borrow, and an owner's namespace.

    The made-up pod comes after every pod that has a hold, as most new pods do. For any other, a
    third cache goes by how the pod stands towards that node's holds.

    Where more matters, nothing is cached. A pin depends on its namespace, a deadline on the time,
    and a booked pod on its UID.
    """

    def __init__(self, ledger: Ledger, default_strategy: Strategy) -> None:
        self._ledger, self._default_strategy = ledger, default_strategy
        self._cache: dict[Pod, dict[str, NodeResult]] = {}  # the least recently used first
        self._where_favoured: dict[Pod, dict[str, NodeResult]] = {}
        self._by_standing: dict[str, dict[Hashable, NodeResult]] = {}
        # For each node with holds: a pod whose place in line is below this comes after them all.
        self._last_place: dict[str, tuple[int | float | str, ...]] = {}
        self._scarcity = Scarcity()
        self._uncounted: set[str] = set(ledger.node_names())  # changed, and not yet looked at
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
            key = replace(new_pod(pod.demand, pod.strategy), priority=LAST_IN_LINE)
            results = _cached_for(self._cache, key)
            own = self._before_holds(pod, nodes, now) | self._on_favouring_nodes(pod, now)
            found = list(map((results | own if own else results).get, nodes))
            # A large pod takes seconds on 5,000 nodes, in which the probes must be answered.
            for at in paced([at for at, result in enumerate(found) if result is None]):
                found[at] = self._judge_and_keep(key, nodes[at], results, now)
            return cast(list[NodeResult], found)

    def warm_cache(self, now: float) -> Iterator[None]:
        """Judge the nodes that have changed, one at each step, so that no filter call has to."""
        yield from self._count_changed_nodes()
        while self._unjudged:
            with self._ledger.lock:
                node = self._unjudged.pop()
                for key, results in self._cache.items():
                    if node not in results:
                        self._judge_and_keep(key, node, results, now)
            yield

    def _before_holds(self, pod: Pod, nodes: Sequence[str], now: float) -> dict[str, NodeResult]:
        place, bound, found = pod.place_in_line(), pod.if_bound_at(now), {}
        unlike_key = {node for node, last in self._last_place.items() if last <= place}
        for node in unlike_key.intersection(nodes) if unlike_key else ():
            if (state := self._ledger.state(node)) is None or state.node.may_favour(pod):
                continue
            results = self._by_standing.setdefault(node, {})
            if (key := (pod.demand, pod.strategy, standing(state, bound))) not in results:
                if len(results) == MAX_CACHED_PER_HELD_NODE:
                    del results[next(iter(results))]
                results[key] = self._judge(pod, node, now)
            found[node] = results[key]
        return found

    def _on_favouring_nodes(self, pod: Pod, now: float) -> dict[str, NodeResult]:
        directory = self._ledger.directory
        nodes = directory.nodes_that_may_favour(pod)
        if not nodes or pod.runs_at_most is not None:
            return {node.name: self._judge(pod, node.name, now) for node in nodes}
        owner = pod.namespace if any(node.has_owner(pod.namespace) for node in nodes) else ""
        consents = pod.consents_to_borrow(directory.reservations.borrowing_namespaces)
        key = new_pod(pod.demand, pod.strategy, owner, consents)
        results = _cached_for(self._where_favoured, key)
        for node in nodes:
            if node.name in self._last_place:
                results[node.name] = self._judge(pod, node.name, now)
            elif node.name not in results:
                results[node.name] = self._judge(key, node.name, now)
        return {node.name: results[node.name] for node in nodes}

    def _count_changed_nodes(self) -> Iterator[None]:
        while self._uncounted:
            with self._ledger.lock:
                if self._uncounted:  # a filter call may have emptied it meanwhile
                    self._count(self._uncounted.pop())
            yield

    def _count(self, node: str) -> None:
        with skipping("nodes", node):
            self._last_place.pop(node, None)
            state = self._ledger.state(node)
            if state and state.has_holds:
                self._last_place[node] = _last_place_on(state)
            for reranked in self._scarcity.update(node, state):
                self._forget(reranked)

    def _judge_and_keep(
        self, key: Pod, node: str, results: dict[str, NodeResult], now: float
    ) -> NodeResult:
        """Only for nodes that exist, since no change would ever remove another name."""
        if node not in self._ledger.directory.nodes:
            return UNKNOWN_NODE
        results[node] = self._judge(key, node, now)
        return results[node]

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
        self._by_standing.pop(node, None)
        for results in (*self._cache.values(), *self._where_favoured.values()):
            results.pop(node, None)


def _last_place_on(state: NodeState) -> tuple[int | float | str, ...]:
    """The line and a plan's holds go by more than a place, so there no pod is like the key."""
    if state.line or any(waiter.hold.preempted for waiter in state.waiters):
        return ()
    return state.waiters[-1].place_in_line


def _cached_for(cache: dict[Pod, dict[str, NodeResult]], key: Pod) -> dict[str, NodeResult]:
    results = cache[key] = cache.pop(key, {})
    if len(cache) > MAX_CACHED_DEMANDS:
        del cache[next(iter(cache))]
    return results
