"""When to look for a waiting pod's victims, and what the scheduler has said of the pod."""

import math
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from gpupin.model.pods import Pod

# After a filter call the scheduler looks for victims of its own, and may then call `preempt`.
SCHEDULERS_TURN_SECONDS = 1
# Once it has placed the pod or chosen victims, the watch needs a moment to show that.
WATCH_SECONDS = 5
# How long the scheduler's offer of a node shows that the pod passes its filters there.
OFFER_SECONDS = 5
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 2, 60


@dataclass(slots=True)
class Search:
    started_at: float
    next_at: float
    offered: frozenset[str] = frozenset()  # by the last filter call, which refused them all
    offered_at: float = -math.inf
    # Where the scheduler wanted to preempt, and the extender found no right victims at the time.
    turned_down: frozenset[str] = frozenset()
    left_to_scheduler_at: float = -math.inf
    passed_over: set[str] = field(default_factory=set)  # nodes that failed the checks
    met_a_budget: bool = False  # in the last attempt
    planned_since: float | None = None  # every attempt since then has found victims

    def is_due(self, now: float) -> bool:
        return now >= self.next_at and not self.is_left_to_scheduler(now)

    def is_left_to_scheduler(self, now: float) -> bool:
        return now - self.left_to_scheduler_at < WATCH_SECONDS

    def offer_is_fresh(self, now: float) -> bool:
        return now - self.offered_at < OFFER_SECONDS

    def hurry(self, now: float) -> None:
        self.next_at = min(self.next_at, now + SCHEDULERS_TURN_SECONDS)

    def put_off(self, now: float) -> None:
        """The longer the pod has waited, the later the next attempt."""
        delay = (now - self.started_at) / 2
        self.next_at = now + min(max(delay, MIN_RETRY_SECONDS), MAX_RETRY_SECONDS)


class Searches:
    def __init__(self) -> None:
        self._by_pod: dict[str, Search] = {}

    def of(self, pod: Pod, now: float) -> Search:
        if pod.uid not in self._by_pod:
            self._by_pod[pod.uid] = Search(now, next_at=now + SCHEDULERS_TURN_SECONDS)
        return self._by_pod[pod.uid]

    def refused(self, pod: Pod, offered: frozenset[str], now: float) -> None:
        search = self.of(pod, now)
        search.offered, search.offered_at = offered, now
        search.hurry(now)

    def turned_down(self, pod: Pod, nodes: Iterable[str], now: float) -> None:
        """The cause may pass within a second, as when a relay's status is behind, and no event
        makes the scheduler try again. So the extender goes on looking at these nodes itself."""
        search = self.of(pod, now)
        search.turned_down = frozenset(nodes)
        search.hurry(now)

    def leave_to_scheduler(self, pod: Pod, now: float) -> None:
        search = self.of(pod, now)
        search.offered = search.turned_down = frozenset()
        search.left_to_scheduler_at = now

    def forget_all_but(self, pending: Container[str], now: float) -> None:
        """The scheduler can ask about a pod before the watch shows it."""
        self._by_pod = {
            uid: search
            for uid, search in self._by_pod.items()
            if uid in pending or now - search.started_at < WATCH_SECONDS
        }
