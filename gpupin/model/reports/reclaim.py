"""A row per pod and reason: who has notice of reclaim, or would get it."""

from collections.abc import Iterable, Iterator, Mapping

from gpupin.model.formats.period import DAY
from gpupin.model.formats.plans import EvictionReason
from gpupin.model.reports.jobs import whole_gpus_of
from gpupin.model.reports.view import Row, View
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.reclaim import FindUnused, Overdue, unused_for

LOOK_BACK_SECONDS = 7 * DAY


class ReclaimRow(Row):
    namespace: str
    name: str
    owner: str | None
    user: str | None
    node: str | None
    gpus: float  # in whole GPUs
    reason: EvictionReason
    limit_seconds: float
    since: float | None  # it has run since then; or has been unused, since then at the latest
    notice_until: float | None  # null if it has no notice


def with_notice(ledger: Ledger) -> Iterator[Overdue]:
    for pod in ledger.placed_pods():
        for reason, notice in ledger.plans().reclaim_notices_of(pod.uid).items():
            yield Overdue(pod, reason, notice.limit)


def unused_seconds(view: View, overdue: Iterable[Overdue], find: FindUnused) -> dict[str, float]:
    """How long each pod has been unused at the least, by UID. Each query doubles the window."""
    found = [each for each in overdue if each.reason is EvictionReason.UNUSED]
    longest = {each.pod.uid: each.limit for each in found}
    pods, seconds = [each.pod for each in found], min(longest.values(), default=0)
    while pods and (seconds := 2 * seconds) <= LOOK_BACK_SECONDS:
        pods = unused_for(view.ledger, pods, seconds, view.now, find)
        longest |= {pod.uid: max(seconds, longest[pod.uid]) for pod in pods}
    return longest


def reclaim_rows(
    view: View, overdue: Iterable[Overdue], unused_for_seconds: Mapping[str, float]
) -> Iterator[ReclaimRow]:
    for each in sorted(overdue, key=lambda each: (each.pod.ref, each.reason)):
        pod, notice = each.pod, view.ledger.plans().reclaim_notices.get(each.key)
        unused_since = view.now - unused_for_seconds.get(pod.uid, each.limit)
        if notice:
            unused_since = min(unused_since, notice.since - notice.limit)
        yield ReclaimRow(
            namespace=pod.namespace,
            name=pod.name,
            owner=pod.owner,
            user=pod.user,
            node=pod.node,
            gpus=round(whole_gpus_of(view, pod), 3),
            reason=each.reason,
            limit_seconds=each.limit,
            since=round(unused_since)
            if each.reason is EvictionReason.UNUSED
            else pod.running_since,
            notice_until=notice.until if notice else None,
        )
