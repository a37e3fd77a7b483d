"""The status that each reservation should have now. The leading extender writes it."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from gpupin.clock import Pace
from gpupin.errors import GpupinError
from gpupin.model.cluster.dra import has_only_claimable_devices
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.cluster.selectors import ANY_DEVICE
from gpupin.model.formats.period import Period
from gpupin.model.formats.reservation import SATISFIED, SERVES_REQUESTS, Condition, Phase, Status
from gpupin.model.reservations.devices import named_devices, trouble_of
from gpupin.model.reservations.sharing import Booking, Sharing
from gpupin.model.reservations.terms import terms_of
from gpupin.model.state.ledger import Ledger
from gpupin.text import some_of


class Shortfall(NamedTuple):
    reason: str
    message: str


def review(
    ledger: Ledger, reservations: Collection[Reservation], now: float, pace: Pace = iter
) -> dict[str, Status]:
    """By name."""
    statuses: dict[str, Status] = {}
    in_force, later = list[Booking](), list[Booking]()
    for each in sorted(reservations, key=lambda reservation: reservation.seniority):
        try:
            terms = terms_of(each.spec)
        except GpupinError as error:
            unreadable = Shortfall("Unreadable", f"It keeps the devices that it had, since {error}")
            conditions = (_condition(each, SATISFIED, unreadable, now),)
            statuses[each.name] = replace(each.status, conditions=conditions)
            if each.status.is_in_force:
                in_force.append(Booking(each, Period(0, math.inf), ANY_DEVICE, is_unreadable=True))
            continue
        if (period := next(terms.periods(now), None)) is None:
            statuses[each.name] = Status(Phase.ENDED, end=each.spec.end)
        else:
            is_in_force = now >= period.since - terms.notice_seconds
            (in_force if is_in_force else later).append(Booking(each, period, terms.selector))

    sharing = Sharing(ledger, in_force, later, pace)
    for booking in pace(in_force):
        sharing.complete(booking)
    for booking in pace(in_force):
        if not booking.is_unreadable:
            sharing.trim(booking)
            phase = Phase.ACTIVE if now >= booking.period.since else Phase.PREPARING
            statuses[booking.name] = _status(ledger, sharing, booking, phase, now)
    for booking in pace(later):
        statuses[booking.name] = _status(ledger, sharing, booking, Phase.SCHEDULED, now)
    return {
        each.name: replace(statuses[each.name], observed_generation=each.generation)
        for each in reservations
    }


def _status(ledger: Ledger, sharing: Sharing, booking: Booking, phase: Phase, now: float) -> Status:
    reservation, directory = booking.reservation, ledger.directory
    named = named_devices(directory, reservation.spec)
    has = [] if phase is Phase.SCHEDULED else sharing.devices_of(booking)
    uuids = named if phase is Phase.SCHEDULED else has
    names = sorted({name for uuid in uuids for name in directory.nodes_with(uuid)})
    nodes = [directory.nodes[name] for name in names]
    shortfalls = (
        *_unknown(ledger, reservation),
        *(_clashes(sharing, booking, named) if phase is not Phase.SCHEDULED else ()),
        *(_too_few_exist(sharing, booking) if phase is Phase.SCHEDULED else ()),
        *(_too_few(sharing, booking, uuids) if phase is not Phase.SCHEDULED or named else ()),
        *_old_relays(nodes),
    )
    conditions = [_condition(reservation, SATISFIED, next(iter(shortfalls), None), now)]
    if uuids:
        conditions.append(_condition(reservation, SERVES_REQUESTS, pins_only(nodes, uuids), now))
    cards = {node.devices[u].card for node in nodes for u in set(has).intersection(node.devices)}
    return Status(
        phase,
        tuple(has),
        gpus=len(cards),
        start=_time(booking.period.since),
        end=_time(booking.period.until),
        conditions=tuple(conditions),
    )


def pins_only(nodes: Sequence[Node], uuids: Iterable[str]) -> Shortfall | None:
    reserved = set(uuids)
    if by_dra := [node.name for node in nodes if has_only_claimable_devices(node)]:
        message = f"On {some_of(by_dra)}, which use DRA, it only keeps others from creating pins."
        return Shortfall("DRA", message)
    if partly := [node.name for node in nodes if not node.serves_requests_from(reserved)]:
        return Shortfall(
            "PinsOnly",
            f"On {some_of(partly)} only pins can use it, and it lends nothing. Reserve the whole "
            f"node, or run: gpupin relay enable {partly[0]} --mode exact",
        )
    return None


def _unknown(ledger: Ledger, reservation: Reservation) -> Iterator[Shortfall]:
    spec, directory = reservation.spec, ledger.directory
    known = directory.nodes
    if nodes := [name for name in spec.nodes if not (name in known and known[name].devices)]:
        yield Shortfall("Missing", f"No GPUs are known of node {some_of(nodes)}.")
    if uuids := [uuid for uuid in spec.devices if not directory.nodes_with(uuid)]:
        yield Shortfall("Missing", f"No node has {some_of(uuids)}.")


def _clashes(sharing: Sharing, booking: Booking, named: Iterable[str]) -> Iterator[Shortfall]:
    if older := {rival.name for uuid in named for rival in sharing.rivals(booking, uuid)}:
        yield Shortfall("Clash", f"Some of its devices are in the older {some_of(older)}.")


def _too_few_exist(sharing: Sharing, booking: Booking) -> Iterator[Shortfall]:
    if booking.wanted:
        sizes = [len(devices) for _, devices in sharing.pool(booking.selector)]
        on_one_node = booking.reservation.spec.needs_one_node
        if (healthy := max(sizes, default=0) if on_one_node else sum(sizes)) < booking.wanted:
            where = " on one node" * on_one_node
            yield Shortfall("TooFew", f"Only {healthy} such GPUs are healthy now{where}.")


def _too_few(sharing: Sharing, booking: Booking, uuids: Sequence[str]) -> Iterator[Shortfall]:
    states = filter(None, map(sharing.state_of, uuids))
    troubles = [f"{d.uuid} is {why}" for state, d in states if (why := trouble_of(state.node, d))]
    usable = len(uuids) - len(troubles)
    if usable < booking.wanted:
        causes = some_of(troubles) or "other reservations have the rest, or they are not healthy"
        yield Shortfall("TooFew", f"It has {usable} usable GPUs of {booking.wanted}: {causes}.")
    elif troubles and not booking.wanted:
        yield Shortfall("Unavailable", f"{some_of(troubles)}.")


def _old_relays(nodes: Iterable[Node]) -> Iterator[Shortfall]:
    if old := [node.name for node in nodes if node.relay and not node.relay.reservations]:
        yield Shortfall(
            "RelayTooOld",
            f"The relay of {some_of(old)} does not follow reservations. Finish the upgrade.",
        )


def _condition(
    reservation: Reservation, kind: str, shortfall: Shortfall | None, now: float
) -> Condition:
    status = "False" if shortfall else "True"
    before = (c for c in reservation.status.conditions if (c.type, c.status) == (kind, status))
    since = next((each.last_transition_time for each in before), _time(now))
    return Condition(kind, status, *(shortfall or (kind, "")), since)


def _time(moment: float) -> datetime | None:
    return datetime.fromtimestamp(int(moment), UTC) if 0 < moment < math.inf else None
