"""What has been done for waiting pods, as ConfigMap `gpupin-plans` stores it.

Fields are only ever added. Pods appear by UID, since every user may read this.
"""

from enum import StrEnum

from msgspec import Struct

VERSION = 1


class EvictionReason(StrEnum):
    """In the order in which victims are preferred."""

    BORROWED = "borrowed"  # the victim has borrowed what is reserved or held for the waiting pod
    UNUSED = "unused"  # it has left its GPUs unused for too long, and its notice has run out
    RESERVED = "reserved"  # it is on a device that is reserved for the waiting pod; likewise
    PRIORITY = "priority"  # it has a lower priority than the waiting pod
    OVERTIME = "overtime"  # it has run for too long, and its notice has run out


RECLAIM_REASONS = (EvictionReason.UNUSED, EvictionReason.OVERTIME)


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
    """A pod has been told that it may be evicted."""

    until: float  # not before then
    protected_until: float  # and before then only if its disruption budget allows


class ReclaimNotice(Notice, frozen=True, kw_only=True, rename="camel"):
    since: float
    limit: float  # the seconds that its namespace allows


def notice_key(pod: str, cause: str) -> str:
    """The cause is a reservation's name, or one of RECLAIM_REASONS."""
    return f"{pod}/{cause}"


def pod_of_notice(key: str) -> str:
    return key.partition("/")[0]


class Plans(Struct, frozen=True, kw_only=True, rename="camel"):
    version: int = VERSION
    plans: dict[str, Plan] = {}  # by the waiting pod
    pauses: dict[str, Pause] = {}  # likewise
    notices: dict[str, Notice] = {}  # by `notice_key`
    evicted_at: tuple[float, ...] = ()  # a time for each victim of the last minute
    reclaim_notices: dict[str, ReclaimNotice] = {}  # by `notice_key`
    # Until when each controller that has lost a pod to reclaim may not reclaim, by a hash of it.
    reclaimed_from: dict[str, float] = {}

    def reclaim_notices_of(self, pod: str) -> dict[EvictionReason, ReclaimNotice]:
        found = (
            (each, self.reclaim_notices.get(notice_key(pod, each))) for each in RECLAIM_REASONS
        )
        return {reason: notice for reason, notice in found if notice}
