"""The extender's decisions. No I/O; time is an argument."""

from collections.abc import Sequence
from itertools import compress, repeat
from operator import eq
from typing import NamedTuple

from gpupin.model.allocate.booking import allocate_on
from gpupin.model.allocate.refusals import HAS_A_PLAN, KEPT_FOR_AN_OWNER, Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.hold_review import hold_for_pin
from gpupin.settings import PlacementSettings
from scheduler_ext.filter.node_results import NodeResult, NodeResults
from scheduler_ext.filter.owners_first import OwnersFirst
from scheduler_ext.filter.ranking import Rank, scores


class Filtered(NamedTuple):
    passed: list[str]
    refused: dict[str, str]  # the message for each node


class Placement:
    def __init__(self, ledger: Ledger, settings: PlacementSettings) -> None:
        self.ledger = ledger
        self.results = NodeResults(ledger, settings.strategy)
        self.owners_first = OwnersFirst(ledger)
        self._shortlist_size = settings.shortlist

    def filter(self, pod: Pod, nodes: Sequence[str], now: float) -> Filtered:
        results = self.results.of(pod, nodes, now)
        distinct = set(results)
        if any(isinstance(each, Rank) and (each.borrows or each.own_devices) for each in distinct):
            nodes, results = self._in_order_of_access(pod, nodes, results, now)
            distinct = set(results)
        ranks = {result for result in distinct if isinstance(result, Rank)}
        if ranks and self._shortlist_size and pod.demand.requested and not pod.has_preferences:
            return Filtered(self._shortlist(nodes, results, ranks), {})

        messages = {v: f"node(s) had {v.summary}" for v in distinct if isinstance(v, Refusal)}
        passed, refused = [], {}
        for node, result in zip(nodes, results, strict=True):
            if isinstance(result, Rank):
                passed.append(node)
            else:
                refused[node] = messages[result]
                if pod.demand.pins and result.temporary:
                    hold_for_pin(self.ledger, pod, node, now)
        return Filtered(passed, refused)

    def prioritize(self, pod: Pod, nodes: Sequence[str], now: float) -> dict[str, int]:
        results = zip(nodes, self.results.of(pod, nodes, now), strict=True)
        ranks = {node: result for node, result in results if isinstance(result, Rank)}
        points = scores(list(ranks.values()), has_preferences=pod.has_preferences)
        return dict.fromkeys(nodes, 0) | dict(zip(ranks, points, strict=True))

    def fits(self, pod: Pod, node: str, now: float) -> bool:
        return not isinstance(allocate_on(self.ledger, pod, node, now), Refusal)

    def _in_order_of_access(
        self, pod: Pod, nodes: Sequence[str], results: list[NodeResult], now: float
    ) -> tuple[Sequence[str], list[NodeResult]]:
        """A pod takes its own devices first, and borrows last. A score could not ensure that."""
        best = min((each.borrows, each.own_devices) for each in results if isinstance(each, Rank))
        has_plan = pod.uid in self.ledger.plans().plans  # borrowing would make its victims vain
        kept: dict[str, NodeResult] = {}
        for node, result in zip(nodes, results, strict=True):
            if isinstance(result, Refusal):
                kept[node] = result
            elif result.borrows and has_plan:
                kept[node] = HAS_A_PLAN
            elif (result.borrows, result.own_devices) == best:
                is_wanted = result.borrows and self.owners_first.has_waiting_owner(node, now)
                kept[node] = KEPT_FOR_AN_OWNER if is_wanted else result
        return list(kept), list(kept.values())

    def _shortlist(
        self, nodes: Sequence[str], results: list[NodeResult], ranks: set[Rank]
    ) -> list[str]:
        """Some of the best nodes, which spares the scheduler from scoring all the others.

        Only the scheduler knows whether the pod tolerates a PreferNoSchedule taint, so nodes with
        one are added without counting, down to the rank of the best node that has none.
        """
        chosen: list[str] = []
        untainted = 0
        for best in sorted(ranks):
            for node in compress(nodes, map(eq, results, repeat(best))):
                chosen.append(node)
                untainted += not any(t.is_soft for t in self.ledger.directory.nodes[node].taints)
                if untainted == self._shortlist_size:
                    return chosen
            if untainted:
                break
        return chosen
