"""Where a search for victims looks, and what it finds."""

from collections.abc import Mapping
from typing import NamedTuple

from gpupin.model.waiting.victims import Cost, Victims, cost
from scheduler_ext.evict.attempts import Proposal

Rank = tuple[bool, Cost, str, bool]


class Scope(NamedTuple):
    """Where to look, and what the scheduler has vouched for."""

    evict_on: frozenset[str]
    offered: frozenset[str] = frozenset()  # its filters pass the pod on these as they are
    proposed: Mapping[str, Proposal] = {}  # and on these once its victims have gone
    scheduler_is_asking: bool = False  # so it would delete its own victims, if they are handed back
    # gpupin's own checks have been wrong about this pod, so go by the scheduler's word alone.
    in_doubt: bool = False
    may_wait_anywhere: bool = True  # not if it has had room before, and did not start
    extends_plan: bool = False  # it is for CPU or memory, on the node of the pod's open plan
    spared: frozenset[str] = frozenset()  # the UIDs of pods that may not be evicted for their GPUs
    for_borrowers_only: frozenset[str] = frozenset()  # of `evict_on`, unless it has vouched for one


class Option(NamedTuple):
    node: str
    victims: Victims  # empty if it is enough to wait
    by_scheduler: bool = False  # they are just the scheduler's own
    breaks_budget: bool = False  # which only the scheduler may do

    @property
    def rank(self) -> Rank:
        """The lowest is best. The node's name breaks ties, so that `explain` names the same."""
        return self.breaks_budget, cost(self.victims), self.node, not self.by_scheduler


class WhyNot(NamedTuple):
    kind: str  # one Event is recorded for each kind
    message: str


NO_VICTIMS = WhyNot(
    "no-victims", "no pods that it may evict would make room for it, of those whose GPUs are known"
)
