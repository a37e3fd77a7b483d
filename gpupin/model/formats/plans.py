"""What has been done for waiting pods, as ConfigMap `gpupin-plans` stores it.

Fields are only ever added. Pods appear by UID, since every user may read this.
"""

from enum import StrEnum

from msgspec import Struct

VERSION = 1


class EvictionReason(StrEnum):
    """In the order in which victims are preferred."""

    BORROWED = "borrowed"  # the victim has borrowed from a reservation of the waiting pod's
    RESERVED = "reserved"  # it is on a device of such a reservation, and its notice has run out
    PRIORITY = "priority"  # it has a lower priority than the waiting pod


class Plan(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """The evictions for one waiting pod. It is open for as long as that pod's hold lasts."""

    node: str
    victims: tuple[str, ...]
    reason: str  # the least preferred EvictionReason among them, or one that a later release adds
    made_at: float
    # The hold lasts at least until then: for victims without GPUs, which the ledger does not
    # follow, for pods that were terminating already, and for a scheduler that retries late.
    wait_until: float
    by_scheduler: bool = False  # kube-scheduler deletes the victims, and nominates the node
    is_carried_out: bool = False  # every victim has been told to end
    is_extended: bool = False  # it has had its one further round, for CPU or memory


class Pause(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """Pods were evicted for a waiting pod, which then did not start."""

    failures: int
    since: float
    until: float  # nobody is evicted for it before then
    taken_by: str | None = None  # the pod that got its devices instead, if one did
    # Each time a pod of higher priority did, so nothing suggests that it could not have started.
    was_outranked: bool = False


class Notice(Struct, frozen=True, kw_only=True, rename="camel"):
    """A pod on a reserved device has been told that it may be evicted for an owner."""

    until: float  # not before then
    protected_until: float  # and before then only if its disruption budget allows


def notice_key(pod: str, reservation: str) -> str:
    return f"{pod}/{reservation}"


class Plans(Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = VERSION
    plans: dict[str, Plan] = {}  # by the waiting pod
    pauses: dict[str, Pause] = {}  # likewise
    notices: dict[str, Notice] = {}  # by `notice_key`
    evicted_at: tuple[float, ...] = ()  # a time for each victim of the last minute
