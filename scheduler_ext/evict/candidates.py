"""The nodes on which room could be made for a pod, found without a look at every pod."""

import math
from collections.abc import Collection
from typing import NamedTuple

from gpupin.background import paced
from gpupin.model.allocate.booking import allocate_on
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import Demand
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import Victim, nodes_with_other_victims
from gpupin.model.waiting.victims import Cost, Victims, choose_victims, cost, devices_after
from gpupin.skipped import skipping

MAX_CACHED_DEMANDS = 32
# Whether a node is of help also depends on the time, as readings age and grace periods run out.
HOPELESS_SECONDS = 30


class _Summary(NamedTuple):
    """Of one node's pods."""

    lowest_priority: float
    cheapest_victim: Cost
    may_have_room: bool  # it has unrequested GPUs, or a pod that is terminating
    # A relay takes a pinned device out of `allocatable`, so the scheduler sees no victim there.
    hides_pins: bool


class Candidates:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._summaries: dict[str, _Summary] = {}  # the most recently changed node last
        self._changed_nodes = dict.fromkeys(ledger.node_names())
        # The nodes that were of no help, for each kind of pod; the least recently used kind first.
        self._hopeless: dict[tuple[Demand, int, str, bool], set[str]] = {}
        self._forgotten_at = -math.inf
        self._owners_with_news: set[str] = set()
        ledger.on_change(self._invalidate)

    def lowest_priority(self) -> float:
        self._refresh()
        return min((each.lowest_priority for each in self._summaries.values()), default=math.inf)

    def owners_with_news(self) -> set[str]:
        """The namespaces for which a node is reserved or held that has changed since last time."""
        found, self._owners_with_news = self._owners_with_news, set()
        return found

    def with_hidden_pins(self) -> set[str]:
        self._refresh()
        return {name for name, summary in self._summaries.items() if summary.hides_pins}

    def is_hidden(self, pod: Pod) -> bool:
        """Whether a relay takes the pod's pinned devices out of its node's `allocatable`."""
        node = self._ledger.directory.nodes.get(pod.node or "")
        return bool(pod.demand.pins and not pod.demand.pins_by_plugin and node and node.relay)

    def to_wait_on(self, pod: Pod) -> list[str]:
        """The nodes that may have room without an eviction, the most recently changed first."""
        usable = reversed(self._usable_by(pod))
        return [name for name, each in usable if each.may_have_room or pod.demand.pins]

    def to_evict_on(self, pod: Pod, nodes: Collection[str], now: float) -> list[tuple[Cost, str]]:
        """Those of the nodes that may have a victim, each with the least that it can cost."""
        own = nodes_with_other_victims(self._ledger, pod, now)
        return [
            (cost(()) if name in own else summary.cheapest_victim, name)
            for name, summary in self._usable_by(pod)
            if name in nodes and (name in own or summary.lowest_priority < pod.priority)
        ]

    def victims(self, pod: Pod, node: str, now: float, *, may_evict: bool) -> Victims | None:
        """As `choose_victims`, but it remembers a node that is of no help until that changes."""
        reserved = self._ledger.directory.reserved_nodes.get(node)
        is_favoured = reserved is not None and reserved.may_favour(pod)
        # Whom a pod may reclaim from also depends on its controller.
        notices = self._ledger.plans().reclaim_notices_of
        has_notices = may_evict and any(notices(p.uid) for p in self._ledger.pods_on(node))
        hopeless = set() if is_favoured or has_notices else self._hopeless_for(pod, may_evict, now)
        if node in hopeless:
            return None
        with self._ledger.lock, skipping("nodes", node):
            if may_evict:
                victims = choose_victims(self._ledger, pod, node, now)
            elif is_favoured and not isinstance(allocate_on(self._ledger, pod, node, now), Refusal):
                victims = ()  # perhaps as a borrower
            else:
                victims = None if devices_after(self._ledger, pod, node, (), now) is None else ()
            # With a hold there, the answer would also depend on the pod's place in line.
            state = self._ledger.state(node)
            if victims is None and not (state and state.has_holds):
                hopeless.add(node)
            return victims
        return None

    def _usable_by(self, pod: Pod) -> list[tuple[str, _Summary]]:
        self._refresh()
        if not pod.demand.pins:
            return list(self._summaries.items())
        names = self._ledger.directory.nodes_with(pod.demand.pins[0])
        return [(name, self._summaries[name]) for name in names if name in self._summaries]

    def _hopeless_for(self, pod: Pod, may_evict: bool, now: float) -> set[str]:
        if now - self._forgotten_at > HOPELESS_SECONDS:
            self._hopeless, self._forgotten_at = {}, now
        key = (pod.demand, pod.priority, pod.namespace if pod.demand.pins else "", may_evict)
        nodes = self._hopeless[key] = self._hopeless.pop(key, set())
        if len(self._hopeless) > MAX_CACHED_DEMANDS:
            del self._hopeless[next(iter(self._hopeless))]
        return nodes

    def _invalidate(self, node: str) -> None:
        self._changed_nodes.pop(node, None)
        self._changed_nodes[node] = None
        if reserved := self._ledger.directory.reserved_nodes.get(node):
            self._owners_with_news.update(*(each.namespaces for each in reserved.reservations))
        turn = self._ledger.line().by_node.get(node)
        if turn and (holder := self._ledger.waiting_pod(turn.pod)):
            self._owners_with_news.add(holder.namespace)
        for nodes in self._hopeless.values():
            nodes.discard(node)

    def _refresh(self) -> None:
        for name in paced(list(self._changed_nodes)):
            self._changed_nodes.pop(name, None)
            self._summaries.pop(name, None)
            node, pods = self._ledger.directory.nodes.get(name), self._ledger.pods_on(name)
            if node and (node.offers or node.devices):
                limits = (each for pod in pods for each in pod.demand.limits)
                requested = sum(amount for resource, amount in limits if resource in node.offers)
                capacity = sum(offer.capacity for offer in node.offers.values())
                self._summaries[name] = _Summary(
                    lowest_priority=min((pod.priority for pod in pods), default=math.inf),
                    cheapest_victim=min((cost([Victim.of(pod)]) for pod in pods), default=cost(())),
                    may_have_room=requested < capacity or any(pod.ends_at for pod in pods),
                    hides_pins=any(map(self.is_hidden, pods)),
                )
