"""A row per device in outside use, with all that is known of the cause."""

from collections.abc import Iterable, Iterator

from msgspec import field

from gpupin.model.formats.processes import Process
from gpupin.model.reports.view import ALL_NAMESPACES, Row, View
from gpupin.model.state.node_state import NodeState


class OutsideUseRow(Row):
    uuid: str
    node: str
    model: str | None
    since: float | None
    percent: float | None
    memory_used_mib: float | None = field(name="memoryUsedMiB")
    processes: list[Process] | None  # null where NVML does not tell, or the viewer may not see
    suspects: list[str | None]  # the node's, as `namespace/name` or null like a device's holders


def outside_use_rows(
    view: View, states: Iterable[NodeState] | None = None
) -> Iterator[OutsideUseRow]:
    """By default, on all nodes."""
    for state in view.states() if states is None else states:
        node = state.node
        if not state.outside_use:
            continue
        by_uid = sorted(
            (uid, s.pod) for uid, s in view.ledger.suspects().items() if s.pod.node == node.name
        )
        suspects = [pod.ref if view.may_see(pod.namespace) else None for _, pod in by_uid]
        for device in (each.device for each in state.devices.values() if each.in_outside_use):
            reading = view.readings(node.name).get(device.series)
            processes = view.processes.get(device.uuid) if view.may_see(ALL_NAMESPACES) else None
            yield OutsideUseRow(
                uuid=device.uuid,
                node=node.name,
                model=device.model or node.product,
                since=view.since.outside_use.get(device.series),
                percent=reading.percent if reading else None,
                memory_used_mib=reading.memory_mib if reading else None,
                processes=list(processes) if processes else None,
                suspects=suspects,
            )
