"""What the scheduler has said of each waiting pod, and when to look for its victims next."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

# For this long, what the scheduler has said of a pod is taken to be true still, and what it has
# set out to do is taken to be under way.
RECENT_SECONDS = 5
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 2, 60


class Proposal(NamedTuple):
    """The victims that the scheduler has chosen on one node. It counts GPUs, and cannot tell them
    apart."""

    victims: tuple[str, ...] | None  # their UIDs; None where `explain` has to guess at them
    breaks_budget: bool = False


@dataclass(slots=True)
class Attempts:
    """Of one pod. None of this is stored: a new leader hears it from the scheduler again."""

    started_at: float
    next_at: float
    tried_at: float = -math.inf
    # The nodes of the last filter call. The scheduler's own filters pass the pod on all of them.
    offered: frozenset[str] = frozenset()
    offered_at: float = -math.inf
    proposed: Mapping[str, Proposal] = field(default_factory=dict)
    proposed_at: float = -math.inf
    passed_at: float = -math.inf  # when filter last found the pod a node
    passed_over: set[str] = field(default_factory=set)  # nodes that have failed the checks
    # The pod has had a node's GPUs to itself and did not start, so gpupin's checks miss something.
    in_doubt: bool = False

    def filter_refused(self, offered: frozenset[str], now: float) -> None:
        self.offered, self.offered_at, self.next_at = offered, now, now
        self.passed_at = -math.inf

    def filter_passed(self, now: float) -> None:
        self.forget_nodes()
        self.passed_at = now

    def scheduler_proposed(self, proposed: Mapping[str, Proposal], now: float) -> None:
        """No event makes the scheduler ask again if it is turned down. So these nodes stay on the
        list, in case what is in the way passes in a moment."""
        self.proposed, self.proposed_at, self.passed_at = proposed, now, -math.inf
        self.started_at = self.next_at = now

    def forget_nodes(self) -> None:
        self.offered, self.proposed = frozenset(), {}

    def is_being_bound(self, now: float) -> bool:
        return is_recent(self.passed_at, now)

    def delay(self, now: float) -> None:
        """The longer the pod has waited, the later the next attempt."""
        delay = (now - self.started_at) / 2
        self.tried_at = now
        self.next_at = now + min(max(delay, MIN_RETRY_SECONDS), MAX_RETRY_SECONDS)

    def hurry(self) -> None:
        self.next_at = min(self.next_at, self.tried_at + MIN_RETRY_SECONDS)


class AttemptsByPod(dict[str, Attempts]):
    def of(self, uid: str, now: float) -> Attempts:
        return self.setdefault(uid, Attempts(started_at=now, next_at=now))

    def forget_all_but(self, is_waiting: Callable[[str], object], now: float) -> None:
        """New ones stay too, since the scheduler can ask about a pod before the watch shows it."""
        for uid, attempts in list(self.items()):
            if not (is_waiting(uid) or is_recent(attempts.started_at, now)):
                del self[uid]


def is_recent(moment: float, now: float) -> bool:
    return now - moment < RECENT_SECONDS
