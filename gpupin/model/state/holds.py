"""Holds keep devices for a pod that waits.

A pin gets one so that later pods cannot starve it, and a preemptor so that the evictions were not
in vain. `allocate/holds.py` says whom a hold stops, and `allocate/quota.py` what quota it keeps.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.cluster.pods import Pod, Size
from gpupin.model.cluster.quota import most_charged_for

HOLD_SECONDS = 60
# Every change is published, so a hold that is this new is not renewed.
FRESH_SECONDS = 10


class Hold(Struct, frozen=True, gc=False):
    """Also the stored form, in ConfigMap `gpupin-holds`: fields are only ever added."""

    pod: str  # its UID
    node: str
    until: float
    preempted: bool = False  # pods were evicted from the node for it
    devices: tuple[str, ...] = ()  # kept for a preemptor's requests, once for each replica
    closed_node_at: float | None = None  # when it first had to cover the whole node
    may_close_node: bool = True  # until the time for that is up
    preempted_at: float = 0  # since when it is `preempted`
    # The CPU and memory that the node has for its GPU pods, once a plan's victims have gone.
    room: Size | None = None

    def age(self, now: float) -> float:
        return now - (self.until - HOLD_SECONDS)

    def outlasts(self, old: "Hold | None") -> bool:
        """Whether it adds enough to an earlier hold of the same pod and node to replace that."""
        if old is None:
            return True
        is_renewed = self.until - old.until >= FRESH_SECONDS
        return is_renewed or replace(self.merged_with(old), until=old.until) != old

    def merged_with(self, old: "Hold") -> "Hold":
        """A renewal never restarts the time limit. A preemption does, or it could be in vain."""
        newer, older = (self, old) if self.until >= old.until else (old, self)
        counted = [hold for hold in (self, old) if hold.preempted] or [self, old]
        return replace(
            newer,
            preempted=counted[0].preempted,
            preempted_at=min(hold.preempted_at for hold in counted),
            devices=newer.devices or older.devices,
            room=newer.room or older.room,
            closed_node_at=min(filter(None, (h.closed_node_at for h in counted)), default=None),
            may_close_node=all(hold.may_close_node for hold in counted),
        )


class Waiter(NamedTuple):
    """A waiting pod, with its hold on one node."""

    pod: Pod
    hold: Hold

    @property
    def place_in_line(self) -> tuple[int | float | str, ...]:
        return place_in_line(self.pod, [self.hold])


def place_in_line(pod: Pod, its_holds: Iterable[Hold]) -> tuple[int | float | str, ...]:
    since = (hold.preempted_at for hold in its_holds if hold.preempted)
    return pod.place_in_line(min(since, default=math.inf))


@dataclass(slots=True)
class HoldsOfNamespace:
    """Those of its waiting pods."""

    holds: list[Hold] = field(default_factory=list)
    most_charged: int = 0  # against any one quota


class Holds:
    def __init__(self, waiting_pod: Callable[[str], Pod | None]) -> None:
        self._waiting_pod = waiting_pod
        self.by_node: dict[str, dict[str, Hold]] = {}
        self.by_pod: dict[str, dict[str, Hold]] = {}
        # Of ended holds that had closed their node, so that a new one gets no new time limit.
        self._ended: dict[tuple[str, str], Hold] = {}
        self._by_namespace: dict[str, HoldsOfNamespace] | None = None  # made on demand

    def __iter__(self) -> Iterator[Hold]:
        return (hold for of_pod in self.by_pod.values() for hold in of_pod.values())

    def get(self, pod: str, node: str) -> Hold | None:
        return self.by_pod.get(pod, {}).get(node)

    def preempted_on(self, pod: str) -> list[str]:
        """The nodes on which others are making way for the pod."""
        return [hold.node for hold in self.by_pod.get(pod, {}).values() if hold.preempted]

    def of_namespace(self, namespace: str) -> HoldsOfNamespace:
        if self._by_namespace is None:
            self._by_namespace = defaultdict(HoldsOfNamespace)
            for hold in self:
                if pod := self._waiting_pod(hold.pod):
                    found = self._by_namespace[pod.namespace]
                    found.holds.append(hold)
                    found.most_charged += most_charged_for(pod.demand)
        return self._by_namespace[namespace]

    def pod_changed(self, uid: str) -> None:
        if uid in self.by_pod:
            self._by_namespace = None

    def waiters(self, node: str) -> list[Waiter]:
        """The first in line first, so that every ledger gives the same reason for a refusal."""
        holds = self.by_node.get(node, {}).items()
        found = (Waiter(pod, hold) for uid, hold in holds if (pod := self._waiting_pod(uid)))
        return sorted(found, key=lambda waiter: waiter.place_in_line, reverse=True)

    def add(self, hold: Hold) -> bool:
        """Add or extend a hold. Returns whether that changes whom it stops."""
        old = self.get(hold.pod, hold.node)
        if not hold.outlasts(old):
            return False
        if earlier := old or self._ended.pop((hold.pod, hold.node), None):
            hold = hold.merged_with(earlier)
        self._put(hold)
        return old is None or replace(hold, until=old.until) != old

    def remove(self, hold: Hold) -> None:
        self._by_namespace = None
        indexes = ((self.by_pod, hold.pod, hold.node), (self.by_node, hold.node, hold.pod))
        for index, outer, inner in indexes:
            del index[outer][inner]
            if not index[outer]:
                del index[outer]
        if hold.closed_node_at:
            self._ended[hold.pod, hold.node] = Hold(
                hold.pod,
                hold.node,
                until=0,
                closed_node_at=hold.closed_node_at,
                may_close_node=hold.may_close_node,
            )

    def replace_all(self, holds: Iterable[Hold]) -> set[str]:
        """Returns the nodes on which that changes whom the holds stop."""
        before = {replace(hold, until=0) for hold in self}
        self.by_pod, self.by_node, self._by_namespace = {}, {}, None
        for hold in holds:
            self._put(hold)
        return {hold.node for hold in before ^ {replace(hold, until=0) for hold in self}}

    def _put(self, hold: Hold) -> None:
        self._by_namespace = None
        self.by_pod.setdefault(hold.pod, {})[hold.node] = hold
        self.by_node.setdefault(hold.node, {})[hold.pod] = hold

    def forget_all_but(self, pending: Container[str]) -> None:
        self._ended = {key: hold for key, hold in self._ended.items() if hold.pod in pending}
