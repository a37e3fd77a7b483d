"""A row per GPUReservation, and what reservations mean for a pod that has a node."""

import math
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from gpupin.errors import GpupinError
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.formats.period import DAY
from gpupin.model.formats.plans import notice_key
from gpupin.model.formats.reservation import SERVES_REQUESTS, Repeat, Spec
from gpupin.model.reports.view import Row, View
from gpupin.model.reservations.devices import named_devices
from gpupin.model.reservations.terms import terms_of
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import is_on
from gpupin.text import some_of

TIMELINE_SECONDS = 14 * DAY
MAX_PERIODS = 14 * 24


class Span(Row):
    since: float | None  # null if it has always been in force
    until: float | None  # null if it never ends


class ReservationRow(Row):
    name: str
    namespaces: list[str]  # those that the viewer may see
    asks_for: str
    phase: str | None  # null until an extender has seen it
    gpus: int  # that it has now
    devices: list[str]
    nodes: list[str]  # of those devices; before it has any, of those that it names
    lend: bool
    repeat: Repeat | None
    start: float | None  # of the period that is running, or else of the next
    end: float | None
    periods: list[Span]  # in the next two weeks
    satisfied: bool | None
    problem: str | None  # why it is not satisfied
    pins_only: str | None  # where requests cannot use it, and how to change that
    reason: str | None


class Standing(NamedTuple):
    reservation: str | None = None
    borrowed: bool = False
    notice_until: float | None = None


def reservation_rows(view: View) -> Iterator[ReservationRow]:
    """The first to start comes first, and those that have ended last."""
    rows = [_row(view, each) for each in list(view.ledger.directory.reservations.by_name.values())]
    yield from sorted(rows, key=lambda row: (row.phase == "Ended", row.start or 0, row.name))


def standing_of(ledger: Ledger, pod: Pod) -> Standing:
    has_any = pod.node in ledger.directory.reserved_nodes
    if not (state := ledger.state(pod.node or "") if has_any else None):
        return Standing()
    notices, names = ledger.plans().notices, ledger.directory.reservations.by_name
    found = (notices.get(notice_key(pod.uid, name)) for name in (list(names) if notices else ()))
    until = min((notice.until for notice in found if notice), default=None)
    under = [each for each in state.node.reservations if is_on(state, pod, each.devices)]
    shown = max(under, key=lambda each: each.has_lent_to(pod), default=None)
    return Standing(shown.name, shown.has_lent_to(pod), until) if shown else Standing()


def asks_for(spec: Spec) -> str:
    if spec.nodes:
        return f"node{'s' * (len(spec.nodes) > 1)} {some_of(spec.nodes)}"
    if spec.devices:
        return f"{len(spec.devices)} named device{'s' * (len(spec.devices) > 1)}"
    selector = spec.selector
    words = (
        f"{spec.count} {selector.model or 'GPU' + 's' * (spec.count > 1)}",
        selector.min_memory and f"of {selector.min_memory} or more",
        "joined by NVLink" if selector.nvlink else spec.same_node and "on one node",
    )
    return " ".join(each for each in words if isinstance(each, str) and each)


def _row(view: View, reservation: Reservation) -> ReservationRow:
    spec, status, directory = reservation.spec, reservation.status, view.ledger.directory
    uuids = status.devices or named_devices(directory, spec)
    namespaces = list(filter(view.may_see, spec.namespaces))
    problem, pins_only = status.shortfall(), status.shortfall(SERVES_REQUESTS)
    return ReservationRow(
        name=reservation.name,
        namespaces=namespaces,
        asks_for=asks_for(spec),
        phase=status.phase,
        gpus=status.gpus or 0,
        devices=list(status.devices),
        nodes=sorted({name for uuid in uuids for name in directory.nodes_with(uuid)}),
        lend=spec.lend,
        repeat=spec.repeat,
        start=status.start.timestamp() if status.start else None,
        end=status.end.timestamp() if status.end else None,
        periods=_periods(spec, view.now),
        satisfied=problem is None if status.conditions else None,
        problem=problem.message if problem else None,
        pins_only=pins_only.message if pins_only else None,
        reason=(namespaces and spec.reason) or None,
    )


def _periods(spec: Spec, now: float) -> list[Span]:
    with suppress(GpupinError):  # its status says what is wrong
        soon = takewhile(lambda p: p.since < now + TIMELINE_SECONDS, terms_of(spec).periods(now))
        return [
            Span(since=since or None, until=until if until < math.inf else None)
            for since, until in islice(soon, MAX_PERIODS)
        ]
    return []
