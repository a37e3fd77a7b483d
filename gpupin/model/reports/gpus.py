"""A row per device."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import field

from gpupin.model.account import Account, Load, Tally, Use
from gpupin.model.nodes import Device, Node
from gpupin.model.reports.view import Row, View


class State(StrEnum):
    FREE = "free"
    PINNED = "pinned"
    COUNTED = "counted"
    MAYBE_COUNTED = "maybe-counted"  # idle, on a node where some count's devices are not known
    FOREIGN = "foreign"
    CORDONED = "cordoned"
    RESERVED = "reserved"
    LOST = "lost"
    SPLIT = "split"


class GpuRow(Row):
    uuid: str
    node: str
    index: int | None
    model: str | None
    parent: str | None
    profile: str | None
    resource: str | None
    state: State
    holders: list[str | None]  # `namespace/name`, or null where the viewer may not see it
    cordoned: bool
    reserved_for: list[str] | None
    percent: float | None
    memory_used_mib: float | None = field(name="memoryUsedMiB")
    memory_mib: int | None = field(name="memoryMiB")


def gpu_rows(view: View) -> Iterator[GpuRow]:
    for account in view.accounts():
        rows = {row.uuid: row for row in _rows_of(view, account)}
        yield from sorted(rows.values(), key=lambda row: (row.index or 0, bool(row.parent)))


def _rows_of(view: View, account: Account) -> Iterator[GpuRow]:
    node = account.node
    for device in node.devices.values():
        if device.split:
            yield _row(view, node, device, State.LOST if device.lost else State.SPLIT)
    for tally in account.tallies.values():
        for use in tally.uses:
            row = _row(view, node, use.device, _state(node, tally, use))
            row.resource = tally.pool.resource
            row.holders = [
                p.ref if view.may_see(p.namespace) else None for p in use.pins + use.counts
            ]
            yield row


def _row(view: View, node: Node, device: Device, state: State) -> GpuRow:
    reading = view.readings(node.name).get(device.series)
    namespaces = node.reserved_for(device)
    return GpuRow(
        uuid=device.uuid,
        node=node.name,
        index=device.index,
        model=device.model or (reading.model if reading else None) or node.product,
        parent=device.parent,
        profile=device.profile,
        resource=None,
        state=state,
        holders=[],
        cordoned=node.is_cordoned(device),
        reserved_for=None if namespaces is None else list(filter(view.may_see, namespaces)),
        percent=reading.percent if reading else None,
        memory_used_mib=reading.memory_mib if reading else None,
        memory_mib=device.memory_mib,
    )


def _state(node: Node, tally: Tally, use: Use) -> State:
    if use.device.lost:
        return State.LOST
    if use.pins:
        return State.PINNED
    if use.counted or use.load is Load.COUNT:
        return State.COUNTED
    if use.load is Load.FOREIGN:
        return State.FOREIGN
    if use.withheld:
        return State.CORDONED if node.is_cordoned(use.device) else State.RESERVED
    if sum(amount for _, amount in tally.unlocated) > sum(u.load is Load.COUNT for u in tally.uses):
        return State.MAYBE_COUNTED if tally.spare else State.COUNTED
    return State.FREE
