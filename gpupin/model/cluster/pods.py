"""A pod, as much of it as placement depends on."""

import math
from collections.abc import Container, Iterable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.cluster.quota_scopes import PodTraits
from gpupin.model.cluster.requests import Demand
from gpupin.model.formats import keys
from gpupin.model.formats.stored_assignment import StoredAssignment
from gpupin.settings import Strategy

# A waiting pod counts on pods that will have ended within this time, and evicts nobody meanwhile.
SOON_SECONDS = 300
# Their pods serve until someone deletes them, and each one alone.
SERVICE_KINDS = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet")


class Size(NamedTuple):
    """An amount of CPU and memory."""

    millicores: int = 0
    bytes: int = 0


def total_size(sizes: Iterable[Size]) -> Size:
    return Size(*map(sum, zip(*sizes, strict=True)))


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    demand: Demand
    node: str | None = None
    priority: int = 0
    created_at: float = math.inf  # one that does not exist yet comes after all that do
    bound_at: float = 0
    owner: str | None = None
    strategy: Strategy | None = None
    has_preferences: bool = False  # soft affinity or spreading, which only the scheduler can weigh
    unschedulable: bool = False  # a scheduler has tried it, and found no node
    nominated: str | None = None  # the node from which pods are being evicted for it
    scheduler_message: str | None = None  # why it waits: only shown, never parsed
    gates: tuple[str, ...] = ()  # the scheduling gates that keep it from any scheduler
    may_preempt: bool = True  # False with `preemptionPolicy: Never`
    ends_at: float | None = None  # it is terminating, and this is the end of its grace period
    grace_seconds: int = 30  # how long it may take to end, once it is evicted or deleted
    size: Size = Size()  # its effective request
    traits: PodTraits = PodTraits()
    unreadable: bool = False  # its demand is not known, so it may hold any device of its node
    containers: tuple[str, ...] = ()  # the name behind each device request
    bypasses_extender: bool = False  # its scheduler does not ask gpupin
    has_lock: bool = False  # the webhook has given it anti-affinity against other pins
    assigned: StoredAssignment | None = None  # what the extender has told the node's relay
    may_borrow: bool | None = None  # by its annotation; None leaves it to its namespace's label
    is_borrowing: bool = False  # `allocate` has found it nothing else, and is trying lent devices
    borrowed_from: tuple[str, ...] = ()  # the reservations that its Binding names
    runs_at_most: float | None = None  # its `activeDeadlineSeconds` and its grace period
    running_since: float | None = None  # when the last of its containers first started
    job: str | None = None  # the Job or custom resource whose pods work together with it
    user: str | None = None  # by the setting `user_label`
    # While it waits: the name of each of its ResourceClaims, or "" until that has been created.
    claims: tuple[str, ...] = ()

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def known_devices(self) -> tuple[str, ...]:
        """The UUIDs that it pins or was assigned. Elsewhere the kubelet picks."""
        assigned = self.assigned.devices() if self.assigned else ()
        return tuple(dict.fromkeys((*self.demand.pins, *assigned)))

    @property
    def ends_by_itself(self) -> bool:
        return self.ends_at is not None or (self.owner or "").partition("/")[0] not in SERVICE_KINDS

    @property
    def borrows_from_line(self) -> bool:
        return keys.THE_LINE in self.borrowed_from

    @property
    def is_leaving(self) -> bool:
        """Whether it is terminating, with a grace period that is worth waiting for."""
        return self.ends_at is not None and self.grace_seconds <= SOON_SECONDS

    @property
    def deadline(self) -> float:
        """By when it must have ended."""
        is_known = self.bound_at and self.runs_at_most is not None
        return self.bound_at + (self.runs_at_most or 0) if is_known else math.inf

    def consents_to_borrow(self, labelled_namespaces: Container[str]) -> bool:
        by_label = bool(self.namespace) and self.namespace in labelled_namespaces
        return by_label if self.may_borrow is None else self.may_borrow

    def if_bound_at(self, now: float) -> "Pod":
        """Gives a waiting pod its deadline, which `allocate` cannot do, since it has no clock."""
        return self if self.runs_at_most is None else replace(self, bound_at=now)

    def place_in_line(self, preempted_at: float = math.inf) -> tuple[int | float | str, ...]:
        """Of two waiting pods, the one with the greater value goes first.

        That is the one of higher priority, then the one that others made way for first, then the
        older. Of pods that were created in the same second, it is the one with less choice of
        devices. No two pods tie, so no two can each wait for the other.
        """
        pins, shared = bool(self.demand.pins), self.demand.shared
        return self.priority, -preempted_at, -self.created_at, pins, not shared, self.uid


def new_pod(
    demand: Demand, strategy: Strategy | None = None, namespace: str = "", may_borrow: bool = False
) -> Pod:
    """Stands for any new pod of default priority with this demand."""
    return Pod("", namespace, "", demand, strategy=strategy, may_borrow=may_borrow)
