"""The nodes on which evictions could help a pod, found without a look at every pod."""

import math
from typing import NamedTuple

from gpupin.background import paced
from gpupin.model.ledger import Ledger
from gpupin.model.pods import Pod
from gpupin.model.requests import Demand
from gpupin.model.victims import Cost, Victims, choose_victims, cost
from gpupin.skipped import skipping

MAX_CACHED_DEMANDS = 32
# Whether an eviction would help also depends on past readings, which age while nothing changes.
HOPELESS_SECONDS = 30


class Occupants(NamedTuple):
    """Of one node."""

    lowest_priority: int
    good_enough: Cost  # of waiting for pods that are ending, or else of one of the lowest


class Candidates:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._occupants: dict[str, Occupants] = {}
        # A relay takes a pinned device out of `allocatable`, so the scheduler may not offer these.
        self._with_hidden_pins: set[str] = set()
        self._changed_nodes = set(ledger.facts)
        # By demand, priority and namespace; the least recently used first.
        self._hopeless: dict[tuple[Demand, int, str], set[str]] = {}
        self._forgotten_at = -math.inf
        ledger.listeners.append(self._invalidate)

    def forget_old_answers(self, now: float) -> None:
        if now - self._forgotten_at > HOPELESS_SECONDS:
            self._hopeless, self._forgotten_at = {}, now

    def lowest_priority(self) -> float:
        self._refresh()
        return min((each.lowest_priority for each in self._occupants.values()), default=math.inf)

    def nodes(self, pod: Pod, offered: frozenset[str]) -> list[tuple[Cost, str]]:
        """Each with the cost at which no better victims are sought there, the cheapest first."""
        self._refresh()
        names = offered | self._with_hidden_pins if pod.demand.limits else offered
        if pod.demand.pins:
            names = names.intersection(self._ledger.directory.nodes_with(pod.demand.pins[0]))
        return sorted(
            (found.good_enough, name)
            for name in names - self._hopeless_for(pod)
            if (found := self._occupants.get(name)) and found.lowest_priority < pod.priority
        )

    def victims(self, pod: Pod, node: str, now: float) -> Victims | None:
        with self._ledger.lock, skipping("nodes", node):
            victims = choose_victims(self._ledger, pod, node, now)
            # With a hold there, the answer would also depend on the pod's place in line.
            if victims is None and node not in self._ledger.holds.by_node:
                self._hopeless_for(pod).add(node)
            return victims
        return None

    def _hopeless_for(self, pod: Pod) -> set[str]:
        key = (pod.demand, pod.priority, pod.namespace if pod.demand.pins else "")
        nodes = self._hopeless[key] = self._hopeless.pop(key, set())
        if len(self._hopeless) > MAX_CACHED_DEMANDS:
            del self._hopeless[next(iter(self._hopeless))]
        return nodes

    def _invalidate(self, node: str) -> None:
        self._changed_nodes.add(node)
        for nodes in self._hopeless.values():
            nodes.discard(node)

    def _refresh(self) -> None:
        for name in paced(list(self._changed_nodes)):
            self._changed_nodes.discard(name)
            self._occupants.pop(name, None)
            self._with_hidden_pins.discard(name)
            facts = self._ledger.facts.get(name)
            if facts and facts.node and (pods := facts.pods.values()):
                lowest = min(pods, key=lambda pod: pod.priority)
                victims = [] if any(pod.ends_at for pod in pods) else [lowest]
                self._occupants[name] = Occupants(lowest.priority, cost(victims))
                by_variable = (p.demand.pins and not p.demand.pins_by_plugin for p in pods)
                if facts.node.relay and any(by_variable):
                    self._with_hidden_pins.add(name)
