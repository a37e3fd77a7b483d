"""The extender's decisions. No I/O; time is an argument."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpupin.model import fit
from gpupin.model.account import Account
from gpupin.model.fit import Refusal
from gpupin.model.ledger import Ledger
from gpupin.model.pods import Counts, Pod
from gpupin.settings import PlacementSettings, Strategy
from scheduler_ext.ranking import Rank, rank, scores
from scheduler_ext.turns import Turns

Verdict = Rank | Refusal
Shape = tuple[Counts, Strategy]

MAX_SHAPES = 32
NEUTRAL = Rank(False, False, False, 0, 0)


class Filtered(NamedTuple):
    passed: list[str]
    refused: dict[str, str]


class Placement:
    def __init__(self, ledger: Ledger, settings: PlacementSettings) -> None:
        self.ledger, self.turns = ledger, Turns(ledger)
        self._settings = settings
        # Most pods ask for the same few counts, and between two of them few nodes change.
        self._remembered: dict[Shape, tuple[Pod, dict[str, Verdict]]] = {}
        self._changed: set[str] = set()
        ledger.listeners.append(self._forget)

    def filter(self, pod: Pod, nodes: Sequence[str], now: float) -> Filtered:
        verdicts = self._verdicts(pod, nodes, now)
        kinds = set(verdicts)
        ranks = {kind for kind in kinds if isinstance(kind, Rank)}
        if ranks and self._settings.shortlist and pod.demand.counts and not pod.has_preferences:
            return Filtered(self._shortlist(nodes, verdicts, ranks), {})

        passed, refused = [], {}
        for node, verdict in zip(nodes, verdicts, strict=True):
            if isinstance(verdict, Rank):
                passed.append(node)
            else:
                refused[node] = f"node(s) {verdict.reason}"
                if verdict.passing:
                    self.turns.keep(pod, node, now)
        return Filtered(passed, refused)

    def prioritize(self, pod: Pod, nodes: Sequence[str], now: float) -> dict[str, int]:
        verdicts = zip(nodes, self._verdicts(pod, nodes, now), strict=True)
        ranks = {node: verdict for node, verdict in verdicts if isinstance(verdict, Rank)}
        points = scores(list(ranks.values()), has_preferences=pod.has_preferences)
        return dict.fromkeys(nodes, 0) | dict(zip(ranks, points, strict=True))

    def refusal(
        self, pod: Pod, node: str, now: float, evicted: Collection[str] = ()
    ) -> Refusal | None:
        verdict = self._judge(pod, self.ledger.account_for(pod, node, now, evicted))
        return verdict if isinstance(verdict, Refusal) else None

    def book(self, pod: Pod, node: str, now: float) -> Refusal | None:
        """Check and book in one step: nothing here yields to another request."""
        refusal = self.refusal(pod, node, now)
        if refusal is None and pod.demand:
            self.ledger.book(pod, node, now)
        return refusal

    def think_ahead(self) -> Iterator[None]:
        """Judge the nodes that have changed, a step at a time, so that no filter call has to."""
        while self._changed:
            node = self._changed.pop()
            if node in self.ledger.books:
                for pod, verdicts in list(self._remembered.values()):
                    verdicts[node] = self._judge_alone(pod, self.ledger.account(node))
            yield

    def _verdicts(self, pod: Pod, nodes: Sequence[str], now: float) -> list[Verdict]:
        if pod.demand.pins or not pod.demand.counts or pod.uid in self.ledger.placed:
            return [self._judge(pod, self.ledger.account_for(pod, node, now)) for node in nodes]
        remembered = self._remembered_for(pod)
        for node in set(nodes).difference(remembered):
            if account := self.ledger.account(node):
                remembered[node] = self._judge_alone(pod, account)
        if self.turns.on:  # a turn depends on the pod's age and priority, so it is not remembered
            kept = {node: self._judge(pod, self.ledger.account(node)) for node in self.turns.on}
            remembered = remembered | kept
        return [remembered.get(node, fit.UNKNOWN_NODE) for node in nodes]

    def _remembered_for(self, pod: Pod) -> dict[str, Verdict]:
        shape = (pod.demand.counts, pod.strategy or self._settings.strategy)
        # Taken out and put back, so that the first is always the least recently used.
        entry = self._remembered[shape] = self._remembered.pop(shape, (pod, {}))
        if len(self._remembered) > MAX_SHAPES:
            del self._remembered[next(iter(self._remembered))]
        return entry[1]

    def _forget(self, node: str) -> None:
        self._changed.add(node)
        for _, verdicts in self._remembered.values():
            verdicts.pop(node, None)

    def _judge(self, pod: Pod, account: Account | None) -> Verdict:
        verdict = self._judge_alone(pod, account)
        if account and isinstance(verdict, Rank):
            return self.turns.refusal(account, pod) or verdict
        return verdict

    def _judge_alone(self, pod: Pod, account: Account | None) -> Verdict:
        if not (pod.demand.pins or pod.demand.counts):
            return NEUTRAL
        if account is None:
            return fit.UNKNOWN_NODE
        refusal = fit.refusal(account, pod, self.ledger.settings.mixing)
        if refusal is fit.DRA_ONLY:  # the scheduler offers such a node only if it can take the pod
            return NEUTRAL._replace(unmeasured=True)
        return refusal or rank(account, pod.demand.counts, pod.strategy or self._settings.strategy)

    def _shortlist(
        self, nodes: Sequence[str], verdicts: list[Verdict], ranks: set[Rank]
    ) -> list[str]:
        """Some of the best nodes, which spares the scheduler from scoring all the others.

        Only the scheduler knows what a PreferNoSchedule taint means to this pod, so tainted
        nodes go along until the best untainted one is reached.
        """
        chosen: list[str] = []
        untainted = 0
        for best in sorted(ranks):
            for node in (n for n, verdict in zip(nodes, verdicts, strict=True) if verdict == best):
                chosen.append(node)
                untainted += not self.ledger.directory.nodes[node].has_soft_taint
                if untainted == self._settings.shortlist:
                    return chosen
            if untainted:
                break
        return chosen
