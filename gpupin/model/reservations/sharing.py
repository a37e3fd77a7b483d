"""Shares the devices out among the reservations that are in force.

Each keeps what it has. Then each, the oldest first, gets what it lacks: devices that no other has,
then those that another can swap for something else, and last those of a younger one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from gpupin.clock import Pace
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.cluster.selectors import Selector
from gpupin.model.formats.period import Period
from gpupin.model.reservations.devices import countable, named_devices
from gpupin.model.reservations.offers import Drawback, Offer, drawback_of, healthy_devices, offer_of
from gpupin.model.reservations.terms import overlap
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState

MAX_NODES_TRIED = 8  # for `sameNode`, of those where other reservations would have to give way

Pool = list[tuple[NodeState, list[DeviceState]]]


class Booking(NamedTuple):
    """A reservation, with its period that is running or else comes next."""

    reservation: Reservation
    period: Period
    selector: Selector
    is_unreadable: bool = False  # so it keeps just the devices that it has

    @property
    def name(self) -> str:
        return self.reservation.name

    @property
    def wanted(self) -> int:
        """The number of GPUs that gpupin is to choose for it."""
        return 0 if self.is_unreadable else self.reservation.spec.count


@dataclass
class _Search:
    """For one more device, which may go through a chain of swaps."""

    # The reservation that it is for, once those that are younger may be left with too few.
    senior: Booking | None
    kinds_tried: set[tuple[Selector, Period]] = field(default_factory=set)
    devices_tried: set[str] = field(default_factory=set)

    def may_deprive(self, other: Booking) -> bool:
        senior = self.senior
        return senior is not None and other.reservation.seniority > senior.reservation.seniority


class Sharing:
    def __init__(
        self, ledger: Ledger, in_force: Sequence[Booking], later: Iterable[Booking], pace: Pace
    ) -> None:
        """`in_force` has the oldest first."""
        self._ledger, self._directory, self._pace = ledger, ledger.directory, pace
        self.pool = cache(self._find_pool)
        self._devices: dict[str, frozenset[str]] = {each.name: frozenset() for each in in_force}
        self._holders: dict[str, tuple[Booking, ...]] = {}  # by device
        self._named_later: dict[str, list[Period]] = {}
        for each in later:
            for uuid in named_devices(self._directory, each.reservation.spec):
                self._named_later.setdefault(uuid, []).append(each.period)
        for each in in_force:
            self._give(each, [uuid for uuid in self._may_keep(each) if not self.rivals(each, uuid)])

    def devices_of(self, booking: Booking) -> list[str]:
        return sorted(self._devices[booking.name])

    def rivals(self, booking: Booking, uuid: str) -> list[Booking]:
        """The others that have the device at the same time."""
        others = (each for each in self._holders.get(uuid, ()) if each is not booking)
        return [each for each in others if overlap(each.period, booking.period)]

    def state_of(self, uuid: str) -> tuple[NodeState, DeviceState] | None:
        for state in filter(None, map(self._ledger.state, self._directory.nodes_with(uuid))):
            if uuid in state.devices:
                return state, state.devices[uuid]
        return None

    def complete(self, booking: Booking) -> None:
        spec = booking.reservation.spec
        if booking.is_unreadable:
            return
        if not spec.count:
            for uuid in named_devices(self._directory, spec):
                self._take(booking, uuid, _Search(booking))
        elif spec.needs_one_node:
            self._fill_from_one_node(booking)
        else:
            self._fill(booking)

    def trim(self, booking: Booking) -> None:
        """Gives back what a `count` has too many of: those that it cannot use, then unused ones."""
        uuids = self._devices[booking.name]
        if not booking.wanted or len(uuids) <= booking.wanted:
            return
        healthy, usable = self._healthy(booking), self._usable(booking)

        def worth(uuid: str) -> tuple[bool, bool, bool, str, str]:
            node = self._directory.nodes_with(uuid)[:1]
            in_use = self._is_used_by_owners(booking, uuid)
            return uuid in usable, uuid in healthy, in_use, "".join(node), uuid

        surplus = set(sorted(uuids, key=worth)[: len(uuids) - booking.wanted])
        for uuid in surplus:
            # Without one sick card, a whole node might serve no requests any more.
            found = self.state_of(uuid)
            node = found[0].node if found and uuid not in usable else None
            is_needed = (
                node is not None
                and not (uuids - surplus).isdisjoint(node.devices)
                and node.serves_requests_from(uuids)
                and not node.serves_requests_from(uuids - {uuid})
            )
            if not is_needed:
                self._withdraw(booking, uuid)

    # What a reservation has.

    def _may_keep(self, booking: Booking) -> Iterable[str]:
        spec, had = booking.reservation.spec, booking.reservation.status.devices
        if booking.is_unreadable:
            return had
        if not spec.count:
            return set(had).intersection(named_devices(self._directory, spec))
        nodes = {name for uuid in had for name in self._directory.nodes_with(uuid)}
        matching = (countable(self._directory.nodes[name], booking.selector) for name in nodes)
        return set(had).intersection(device.uuid for devices in matching for device in devices)

    def _on_its_nodes(self, booking: Booking) -> Pool:
        uuids = self._devices[booking.name]
        names = {name for uuid in uuids for name in self._directory.nodes_with(uuid)}
        states = filter(None, map(self._ledger.state, names))
        return [(each, list(healthy_devices(each, booking.selector, uuids))) for each in states]

    def _healthy(self, booking: Booking) -> dict[str, DeviceState]:
        found = (each for _, devices in self._on_its_nodes(booking) for each in devices)
        return {each.uuid: each for each in found if each.uuid in self._devices[booking.name]}

    def _usable(self, booking: Booking) -> set[str]:
        return {uuid for uuid, each in self._healthy(booking).items() if not each.in_outside_use}

    def _is_used_by_owners(self, booking: Booking, uuid: str) -> bool:
        if (found := self.state_of(uuid)) is None:
            return False
        unlocated = (pod for r in found[0].resources_with(uuid) for pod, _ in r.unlocated_pods)
        namespaces = booking.reservation.spec.namespaces
        return any(pod.namespace in namespaces for pod in (*found[1].holders, *unlocated))

    def _give(self, booking: Booking, uuids: Iterable[str]) -> None:
        for uuid in set(uuids) - self._devices[booking.name]:
            self._devices[booking.name] |= {uuid}
            self._holders[uuid] = (*self._holders.get(uuid, ()), booking)

    def _withdraw(self, booking: Booking, uuid: str) -> None:
        self._devices[booking.name] -= {uuid}
        self._holders[uuid] = tuple(each for each in self._holders[uuid] if each is not booking)

    # What it could get.

    def _find_pool(self, selector: Selector) -> Pool:
        states = filter(None, map(self._ledger.state, self._pace(self._ledger.node_names())))
        found = ((state, list(healthy_devices(state, selector))) for state in states)
        return [(state, devices) for state, devices in found if devices]

    def _drawback(self, booking: Booking, state: NodeState, each: DeviceState) -> Drawback:
        if each.uuid in self._devices[booking.name] and not each.in_outside_use:
            return Drawback.HAS_IT_ALREADY
        later = self._named_later.get(each.uuid, ())
        is_wanted = self._holders.get(each.uuid) or any(overlap(p, booking.period) for p in later)
        return max(drawback_of(state, each), Drawback.WANTED if is_wanted else Drawback.NONE)

    def _best_offer(self, booking: Booking, amount: int, worst: Drawback) -> Offer | None:
        own, offers = self._devices[booking.name], []
        for state, devices in self._pace(self.pool(booking.selector)):
            drawback = partial(self._drawback, booking, state)
            untaken = (d for d in devices if d.uuid not in own and not self.rivals(booking, d.uuid))
            candidates = [each for each in untaken if drawback(each) <= worst]
            offers.append(offer_of(state, booking.selector, candidates, drawback, amount, own))
        return min(filter(None, offers), default=None)

    def _fill(self, booking: Booking) -> None:
        def take_offers(missing: int, worst: Drawback) -> int:
            while missing > 0 and (offer := self._best_offer(booking, missing, worst)):
                self._give(booking, offer.devices)
                missing = offer.still_missing
            return missing

        missing = take_offers(booking.wanted - len(self._healthy(booking)), max(Drawback))
        for senior in (None, booking):
            while missing > 0 and self._take_any(booking, _Search(senior)):
                missing -= 1
        # Outside use may end at any time, so it is not worth anybody's eviction.
        take_offers(booking.wanted - len(self._usable(booking)), Drawback.NONE)

    def _fill_from_one_node(self, booking: Booking) -> None:
        def offers(pool: Pool, *, from_others: bool = False) -> list[Offer]:
            found = (
                offer_of(
                    state,
                    booking.selector,
                    [d for d in devices if from_others or not self.rivals(booking, d.uuid)],
                    partial(self._drawback, booking, state),
                    booking.wanted,
                    all_at_once=True,
                )
                for state, devices in self._pace(pool)
            )
            return sorted(filter(None, found), key=lambda offer: (offer.still_missing, offer))

        healthy = self._healthy(booking)
        best = next(iter(offers(self._on_its_nodes(booking))), None)
        if not best or best.still_missing or best.may_be_of_no_use:
            everywhere = offers(self.pool(booking.selector))
            if best and not best.still_missing and set(best.devices) <= healthy.keys():
                everywhere = [each for each in everywhere if each.worst <= Drawback.NONE]
            best = min([*everywhere[:1], *filter(None, [best])], default=None, key=_most_of_use)
        if not best or best.still_missing:
            contested = offers(self.pool(booking.selector), from_others=True)
            whole = (each for each in contested[:MAX_NODES_TRIED] if not each.still_missing)
            best = next((each for each in whole if self._take_all(booking, each.devices)), best)
        if best:
            for uuid in self._devices[booking.name].difference(best.devices):
                self._withdraw(booking, uuid)
            self._give(booking, best.devices)

    # What others give up.

    def _take(self, booking: Booking, uuid: str, search: _Search) -> bool:
        if uuid in search.devices_tried:
            return False
        search.devices_tried.add(uuid)
        rivals = self.rivals(booking, uuid)
        if not all(
            self._swap(rival, uuid, search) or search.may_deprive(rival) for rival in rivals
        ):
            return False
        for rival in rivals:
            self._withdraw(rival, uuid)
        self._give(booking, [uuid])
        return True

    def _take_any(self, booking: Booking, search: _Search) -> bool:
        search.kinds_tried.add((booking.selector, booking.period))
        uuids = (each.uuid for _, devices in self.pool(booking.selector) for each in devices)
        others = [uuid for uuid in uuids if self.rivals(booking, uuid)]
        if search.senior:  # first those that their owners do not use
            others.sort(key=lambda u: any(self._is_used_by_owners(r, u) for r in self._holders[u]))
        return any(self._take(booking, uuid, search) for uuid in others)

    def _take_all(self, booking: Booking, uuids: Sequence[str]) -> bool:
        """All of them, or nothing changes."""
        before = dict(self._devices), dict(self._holders)
        self._give(booking, [uuid for uuid in uuids if not self.rivals(booking, uuid)])
        if all(self._take(booking, uuid, _Search(booking)) for uuid in uuids):
            return True
        self._devices, self._holders = before
        return False

    def _swap(self, booking: Booking, uuid: str, search: _Search) -> bool:
        """Finds it another device in place of this one. An owner's pod is never left behind."""
        is_free_to_move = booking.wanted and not booking.reservation.spec.needs_one_node
        if not is_free_to_move or (booking.selector, booking.period) in search.kinds_tried:
            return False
        if self._is_used_by_owners(booking, uuid):
            return False
        if offer := self._best_offer(booking, 1, Drawback.WANTED):
            self._give(booking, offer.devices)
            return True
        return self._take_any(booking, search)


def _most_of_use(offer: Offer) -> tuple[int, bool, bool]:
    return offer.still_missing, offer.may_be_of_no_use, offer.worst is not Drawback.HAS_IT_ALREADY
