"""Who has notice: the pods on a reserved device that neither own nor have borrowed it, and those
that are past their namespace's limits."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpupin.errors import GpupinError
from gpupin.model.cluster.dra import has_only_claimable_devices
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.formats.plans import Notice, ReclaimNotice, notice_key
from gpupin.model.reservations.terms import terms_of
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import is_on, may_be_on
from gpupin.model.waiting.reclaim import Overdue


class Stranger(NamedTuple):
    pod: Pod
    reservation: Reservation
    is_certain: bool  # if not, its devices are not known, and it may be on a reserved one

    @property
    def key(self) -> str:
        return notice_key(self.pod.uid, self.reservation.name)


def strangers(ledger: Ledger, exempt_namespaces: Collection[str] = ()) -> Iterator[Stranger]:
    """Also of a reservation that is Preparing while another is still Active on its devices."""
    directory = ledger.directory
    for reservation in list(directory.reservations.by_name.values()):
        uuids = reservation.status.devices if reservation.status.is_in_force else ()
        for node in sorted({name for uuid in uuids for name in directory.nodes_with(uuid)}):
            for pod in ledger.pods_on(node):
                is_welcome = reservation.name in pod.borrowed_from or pod.namespace in (
                    *reservation.spec.namespaces,
                    *exempt_namespaces,
                )
                state = None if is_welcome else ledger.state(node)
                if (
                    state
                    and not has_only_claimable_devices(state.node)
                    and may_be_on(state, pod, uuids)
                ):
                    yield Stranger(pod, reservation, is_on(state, pod, uuids))


def new_notice(stranger: Stranger, now: float) -> Notice | None:
    """None if the pod needs none, or could not be told from when."""
    status = stranger.reservation.status
    start = status.start.timestamp() if status.start else now
    if not stranger.is_certain or now < stranger.pod.deadline <= start:
        return None
    try:
        seconds = terms_of(stranger.reservation.spec).notice_seconds
    except GpupinError:
        return None
    until = max(start, now + seconds)
    return Notice(until=until, protected_until=until + seconds)


def new_reclaim_notice(overdue: Overdue, seconds: float, now: float) -> ReclaimNotice:
    until = now + seconds
    return ReclaimNotice(
        since=now, until=until, protected_until=until + seconds, limit=overdue.limit
    )
