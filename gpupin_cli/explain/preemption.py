"""The plan that the extender would make for a pod, found by the extender's own search."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from gpupin.errors import ApiError
from gpupin.model.cluster.pods import Pod
from gpupin.model.reports.pauses import why_paused
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import Victim, nodes_with_other_victims
from gpupin.model.waiting.victims import Budget, Victims, cost
from gpupin.sources.kube.client import Json
from gpupin_cli.snapshot import Snapshot
from scheduler_ext.evict.attempts import Proposal
from scheduler_ext.evict.candidates import Candidates
from scheduler_ext.evict.checks import Checks
from scheduler_ext.evict.options import NO_VICTIMS, Option, Scope, WhyNot
from scheduler_ext.evict.search import Search

MAX_TIES_SOUGHT = 8


class Preemption(NamedTuple):
    victims: Mapping[str, Victims] = {}  # on one node at most
    is_tied: bool = False  # other victims cost the same, and the scheduler may choose those
    is_complete: bool = True  # False if the user may not see budgets, or others' pods
    why_not: str | None = None


def forecast_preemption(
    snapshot: Snapshot, pod: Pod, manifest: Json, nodes: Collection[str]
) -> Preemption:
    """`nodes` are those where other pods are in its way."""
    ledger, now = snapshot.ledger, snapshot.view.now
    if pod.bypasses_extender or not (ledger.settings.preemption and pod.may_preempt):
        return Preemption()
    pause = ledger.plans().pauses.get(pod.uid)
    if pause and now < pause.until:
        return Preemption(why_not=why_paused(ledger, pause, snapshot.view.may_see))

    checks, candidates = ReadOnlyChecks(snapshot, pod, manifest), Candidates(ledger)
    proposed = {
        node: Proposal(None) for node in nodes if _scheduler_sees_victims(ledger, pod, node)
    }
    needs_its_word = bool(pause and not pause.was_outranked)
    scope = Scope(frozenset(proposed if needs_its_word else nodes), proposed=proposed)
    may_wait_anywhere = checks.may_list and not (pause and pause.taken_by is None)
    in_doubt = needs_its_word or not checks.may_list
    scope = scope._replace(in_doubt=in_doubt, may_wait_anywhere=may_wait_anywhere)
    if needs_its_word:
        own = frozenset(nodes_with_other_victims(ledger, pod, now))
        scope = scope._replace(evict_on=scope.evict_on | own, for_borrowers_only=own)

    def best(spared: frozenset[str]) -> Option | WhyNot:
        return Search(ledger, candidates, checks, pod, scope._replace(spared=spared), now).best()

    found = best(frozenset())
    if isinstance(found, WhyNot):
        return Preemption(why_not=None if found == NO_VICTIMS else found.message)
    if not found.victims:
        return Preemption(
            why_not=f"{found.node} will have room once its terminating pods have gone"
        )
    others = (best(frozenset([victim.uid])) for victim in found.victims[:MAX_TIES_SOUGHT])
    is_tied = any(
        isinstance(other, Option) and other != found and cost(other.victims) == cost(found.victims)
        for other in others
    )
    return Preemption({found.node: found.victims}, is_tied, checks.is_complete)


def _scheduler_sees_victims(ledger: Ledger, pod: Pod, node: str) -> bool:
    """Whether `allocatable` has room once the lower pods have gone. A relay may hide too much."""
    state = ledger.state(node)
    staying = [dict(p.demand.limits) for p in ledger.pods_on(node) if p.priority >= pod.priority]
    return state is not None and all(
        sum(each.get(name, 0) for each in staying) + amount <= found.resource.allocatable
        for name, amount in pod.demand.limits
        if (found := state.resources.get(name))
    )


class ReadOnlyChecks(Checks):
    """With the user's rights, for a pod that need not exist, and with no dry run of an eviction."""

    def __init__(self, snapshot: Snapshot, pod: Pod, manifest: Json) -> None:
        super().__init__(
            snapshot.kube, snapshot.ledger, pod, snapshot.installation.exempt_namespaces
        )
        self._manifest = manifest
        self.may_list = self.is_complete = snapshot.may_list_nodes and snapshot.may_list_pods

    def pods_on(self, node: str) -> dict[str, Pod]:
        if self.may_list:
            return super().pods_on(node)
        return {pod.uid: pod for pod in self._ledger.pods_on(node)}

    def why_barred(self, node: str) -> str | None:
        return super().why_barred(node) if self.may_list else None

    def obstacle(self, node: str, gone: Collection[str], arriving: Sequence[Pod]) -> str | None:
        return super().obstacle(node, gone, arriving) if self.may_list else None

    def budgets(self, node: str, victims: Victims) -> Iterator[Budget]:
        try:
            yield from super().budgets(node, victims) if self.may_list else ()
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            self.is_complete = False

    def _try_eviction(self, victim: Victim) -> int | None:
        return None

    @cached_property
    def _volumes(self) -> list[Json | None]:
        try:
            return self._read_volumes()
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            self.is_complete = False
            return []
