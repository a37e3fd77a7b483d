"""How soon a large pod could start on a node, if nobody else were let in."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpupin.model.allocate import allocate
from gpupin.model.allocate.line import usable_devices
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState
from gpupin.model.waiting.eviction_reasons import as_victim, may_be_on
from gpupin.model.waiting.victims import clears_by_itself


class Outlook(NamedTuple):
    starts_by: float  # infinite unless all in the way have deadlines, and 0 if nobody is
    in_the_way: tuple[str, ...]  # the UIDs of the pods that must end first, borrowers aside
    node: str

    @property
    def rank(self) -> tuple[float, int]:
        """The lowest is best."""
        return self.starts_by, len(self.in_the_way)


def could_serve(state: NodeState, pod: Pod) -> bool:
    """Whether the node has enough devices for the pod, whoever is on them now."""
    uuids = usable_devices(state, pod)

    def has(name: str) -> int:
        found = state.resources[name]
        devices = sum(each.uuid in uuids for each in found.devices) + found.resource.unknown_devices
        return devices * found.resource.replicas

    needs = pod.demand.requested
    return not state.node.out_of_service and all(
        name in state.resources and has(name) >= amount for name, amount in needs
    )


def outlook(ledger: Ledger, state: NodeState, pod: Pod, now: float) -> Outlook | None:
    """None if something is in the way that may never end. For a node that `could_serve` the pod."""
    node, uuids = state.node.name, usable_devices(state, pod)
    pod = replace(pod, may_borrow=False, runs_at_most=None)
    pods = [p for p in ledger.pods_on(node) if not uuids or may_be_on(state, p, uuids)]
    borrowers = [other for other in pods if other.borrows_from_line and pod.may_preempt]
    can_go = (p for p in pods if p.ends_by_itself or as_victim(ledger, pod, p, now))
    ending = sorted(
        (other for other in can_go if other not in borrowers),
        key=lambda other: (_ends_by(other), -other.demand.devices, other.uid),
    )

    def fits_after(count: int) -> bool:
        after = ledger.state_for(pod, node, now, {p.uid for p in (*borrowers, *ending[:count])})
        outcome = allocate(replace(after or state, line=None), pod)
        return not isinstance(outcome, Refusal) or clears_by_itself(outcome, state)

    # Counting is quick and nearly always right, which leaves one trial to make.
    counts = range(len(ending) + 1)
    count = bisect_left(counts, True, key=lambda n: _add_up(state, pod, [*borrowers, *ending[:n]]))
    if count in counts and not fits_after(count):
        count = bisect_left(counts, True, lo=count + 1, key=fits_after)
    if count not in counts:
        return None
    in_the_way = ending[:count]
    starts_by = max(map(_ends_by, in_the_way), default=0)
    return Outlook(starts_by, tuple(other.uid for other in in_the_way), node)


def _add_up(state: NodeState, pod: Pod, gone: Sequence[Pod]) -> bool:
    """Whether the pod's requests fit by their number alone, once those pods have gone."""
    freed = sum((Counter(dict(other.demand.limits)) for other in gone), Counter[str]())
    needs = ((state.resources[name], amount) for name, amount in pod.demand.requested)
    return all(
        found.resource.total - found.requested + freed[found.resource.name] >= amount
        for found, amount in needs
    )


def _ends_by(pod: Pod) -> float:
    return min(pod.deadline, pod.ends_at or math.inf)
