"""The line: which of the large pods that have waited long get a node held for them, and which node.

Each review deals the nodes out anew, the best to the first in line. A node that has been draining
is the best there is, so it passes to the next pod when its own has started elsewhere.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpupin.clock import Pace
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.line import MAX_TURNS, LineHold, PassedOver, Turn
from gpupin.model.formats.period import DAY, HOUR
from gpupin.model.state.holds import HOLD_SECONDS
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.outlook import Outlook, could_serve, outlook

MAX_HELD_SECONDS = DAY
# A pod that has had its GPUs for so long waits for something else. The node is then let go, and
# is not held for that pod again for a while.
ROOM_SECONDS, RULED_OUT_SECONDS = 2 * HOLD_SECONDS, HOUR
MAX_CACHED_KINDS = 32

# Whether the scheduler's other filters would pass the pod there.
CanRun = Callable[[Pod, Outlook], bool]


class _Prospects(NamedTuple):
    """Of one kind of pod."""

    serving: frozenset[str]  # the nodes that could serve it
    best_first: list[Outlook]


class _OnNode(NamedTuple):
    serves: bool = False
    outlook: Outlook | None = None


def needs_the_line(pod: Pod) -> bool:
    """A pin has a hold of its own."""
    demand = pod.demand
    is_ours = not (pod.bypasses_extender or demand.pins or demand.has_claims)
    return is_ours and pod.unschedulable and not pod.ends_at and demand.devices > 1


class LineReview:
    """The leading extender runs this. A failover forgets only what it has noted for itself."""

    def __init__(self, ledger: Ledger, pace: Pace = iter) -> None:
        self._ledger, self._pace = ledger, pace
        self._served_at: dict[str, float] = {}  # when a pod of each namespace last left the line
        self._has_room_since: dict[tuple[str, str], float] = {}  # by pod and node
        self._cache: dict[Hashable, dict[str, _OnNode]] = {}  # the least recently used first
        ledger.on_change(self._invalidate)

    def run(self, now: float, can_run: CanRun) -> None:
        ledger, before = self._ledger, self._ledger.line()
        for turn in before.turns:
            if started := ledger.placed_pod(turn.pod):
                self._served_at[started.namespace] = now
        self._has_room_since = {
            (uid, node): since
            for (uid, node), since in self._has_room_since.items()
            if before.node_of(uid) == node or ROOM_SECONDS <= now - since < RULED_OUT_SECONDS
        }
        turns, taken, prospects = [], set[str](), dict[Hashable, _Prospects]()
        owners = ledger.directory.owners()
        for pod in self._pace(self._in_order(now)):
            old = before.by_pod.get(pod.uid, Turn(pod=pod.uid))
            # All that its outlooks depend on. Most pods in line are alike.
            owner = pod.namespace if pod.namespace in owners else None
            if (kind := (pod.demand, pod.priority, pod.may_preempt, owner)) not in prospects:
                prospects[kind] = self._prospects(kind, replace(pod, owner=None, job=None), now)
            found = self._choose(pod, old, prospects[kind], taken, now, can_run)
            turns.append(_next_turn(old, found, now))
            taken.update([found.node] if isinstance(found, Outlook) else ())
        ledger.replace_line(_at_most(turns, MAX_TURNS))

    def _in_order(self, now: float) -> list[Pod]:
        """By priority. Within one, each namespace's oldest pod, then each one's second, and so on.
        The namespace that was served last goes last."""
        cutoff = now - self._ledger.settings.line_after_seconds
        pods = (p for p in self._ledger.waiting_pods() if p.created_at <= cutoff)
        rounds, order = Counter[tuple[str, int]](), {}
        for pod in sorted(filter(needs_the_line, pods), key=Pod.place_in_line, reverse=True):
            rounds[pod.namespace, pod.priority] += 1
            served_at = self._served_at.get(pod.namespace, -math.inf)
            order[pod] = -pod.priority, rounds[pod.namespace, pod.priority], served_at
        return sorted(order, key=order.__getitem__)

    def _choose(
        self, pod: Pod, old: Turn, nodes: _Prospects, taken: set[str], now: float, can_run: CanRun
    ) -> Outlook | PassedOver | None:
        """None if the pod must wait for its turn."""
        ledger, held = self._ledger, old.hold.node if old.hold else None
        if making_way_on := ledger.preempted_on(pod.uid):  # it needs the hold to evict borrowers
            return Outlook(math.inf, (), held) if held in set(making_way_on) - taken else None
        if old.seconds_held(now) >= MAX_HELD_SECONDS:
            return PassedOver.TIME_IS_UP
        if quota_refusal(ledger, pod):
            return PassedOver.QUOTA
        if not nodes.best_first:
            return PassedOver.NO_NODE
        limit = max(1, int(len(nodes.serving) * ledger.settings.line_max_nodes_percent / 100))
        if len(taken & nodes.serving) >= limit or len(taken) == MAX_TURNS:
            return None
        untaken = [each for each in nodes.best_first if each.node not in taken]
        for each in sorted(untaken, key=lambda each: (each.rank, each.node != held)):
            since = self._has_room_since.get((pod.uid, each.node), now)
            if now - since < ROOM_SECONDS and can_run(pod, each):
                self._has_room_since.pop((pod.uid, each.node), None)
                self._has_room_since |= {} if each.in_the_way else {(pod.uid, each.node): since}
                return each
        return PassedOver.NO_NODE if len(untaken) == len(nodes.best_first) else None

    def _prospects(self, kind: Hashable, pod: Pod, now: float) -> _Prospects:
        ledger = self._ledger
        with ledger.lock:
            cached = self._cache[kind] = self._cache.pop(kind, {})
            if len(self._cache) > MAX_CACHED_KINDS:
                del self._cache[next(iter(self._cache))]
        found = {}
        for node in self._pace(ledger.node_names()):
            with ledger.lock:
                state = ledger.state(node)
                if node not in cached or (state and state.waiters):  # then the pod's age matters
                    serves = state is not None and could_serve(state, pod)
                    soonest = outlook(ledger, state, pod, now) if state and serves else None
                    cached[node] = _OnNode(serves, soonest)
                found[node] = cached[node]
        outlooks = (each.outlook for each in found.values() if each.outlook)
        return _Prospects(
            frozenset(node for node, each in found.items() if each.serves),
            sorted(outlooks, key=lambda each: (each.rank, each.node)),
        )

    def _invalidate(self, node: str) -> None:
        for cached in self._cache.values():
            cached.pop(node, None)


def _next_turn(old: Turn, found: Outlook | PassedOver | None, now: float) -> Turn:
    if not isinstance(found, Outlook):
        return Turn(pod=old.pod, held_before=old.seconds_held(now), passed_over=found)
    since = old.hold.since if old.hold else now
    starts_by = found.starts_by if 0 < found.starts_by < math.inf else None
    hold = LineHold(node=found.node, since=since, starts_by=starts_by)
    return Turn(pod=old.pod, hold=hold, held_before=old.held_before)


def _at_most(turns: list[Turn], limit: int) -> Iterator[Turn]:
    """Holds, and the time that holds have had, are the last to be left out."""
    kept = set(sorted(turns, key=lambda turn: (not turn.hold, not turn.held_before))[:limit])
    return (turn for turn in turns if turn in kept)
