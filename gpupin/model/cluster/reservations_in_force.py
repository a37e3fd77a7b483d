"""Keeps the GPUReservations, and works out what their status means for each node."""

import math
from collections.abc import Iterator

from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.reservations import Reservation, Reserved
from gpupin.model.formats.reservation import Phase


class Reservations:
    def __init__(self, *, may_lend: bool) -> None:
        self.by_name: dict[str, Reservation] = {}
        self.borrowing_namespaces: frozenset[str] = frozenset()
        self._may_lend = may_lend
        self._names_by_device: dict[str, set[str]] = {}

    def replace(self, name: str, new: Reservation | None) -> set[str]:
        """Gives the devices for which that may change something."""
        old = self.by_name.pop(name, None)
        before, after = (set(_devices_of(each)) for each in (old, new))
        if new:
            self.by_name[name] = new
        for uuid in before - after:
            self._names_by_device[uuid].remove(name)
            if not self._names_by_device[uuid]:
                del self._names_by_device[uuid]
        for uuid in after - before:
            self._names_by_device.setdefault(uuid, set()).add(name)
        return before | after

    def on(self, node: Node) -> tuple[Reserved, ...]:
        devices: dict[str, set[str]] = {}
        for device in node.devices.values() if self._names_by_device else ():
            if names := self._names_by_device.get(device.uuid):
                first = min((self.by_name[name] for name in names), key=_turn)
                devices.setdefault(first.name, set()).add(device.uuid)
        return tuple(self._on(node, self.by_name[name], devices[name]) for name in sorted(devices))

    def _on(self, node: Node, reservation: Reservation, uuids: set[str]) -> Reserved:
        spec, status = reservation.spec, reservation.status
        serves_requests = node.serves_requests_from(uuids)
        lends = spec.lend and self._may_lend and serves_requests
        start = status.start if status.phase == Phase.PREPARING else None
        return Reserved(
            spec.namespaces,
            reservation.name,
            frozenset(uuids),
            pins_only=not serves_requests,
            starts_at=start.timestamp() if start else None,
            ends_at=status.end.timestamp() if status.end else None,
            lends=lends,
            borrowing_namespaces=self.borrowing_namespaces if lends else frozenset(),
        )


def _devices_of(reservation: Reservation | None) -> Iterator[str]:
    if reservation and reservation.status.is_in_force:
        yield from reservation.status.devices


def _turn(reservation: Reservation) -> tuple[float, tuple[float, str]]:
    """A device can be Active in one reservation, and Preparing in the one that follows it."""
    status = reservation.status
    start = status.start if status.phase == Phase.PREPARING else None
    return start.timestamp() if start else -math.inf, reservation.seniority
