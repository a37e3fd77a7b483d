"""A row per device in outside use, with all that is known of the cause."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import field

from gpupin.model.formats.processes import Process
from gpupin.model.reports.view import Row, View


class OutsideUseRow(Row):
    uuid: str
    node: str
    model: str | None
    since: float | None
    percent: float | None
    memory_used_mib: float | None = field(name="memoryUsedMiB")
    processes: list[Process] | None  # null where NVML does not tell, or the viewer may not see
    suspects: list[str | None]  # the node's, as `namespace/name` or null like a device's holders


def outside_use_rows(view: View) -> Iterator[OutsideUseRow]:
    suspects: dict[str | None, list[str | None]] = defaultdict(list)
    for _, (pod, _) in sorted(view.ledger.suspects().items()):
        suspects[pod.node].append(pod.ref if view.may_see(pod.namespace) else None)
    for state in view.states():
        node = state.node
        for device in (each.device for each in state.devices.values() if each.in_outside_use):
            reading = view.readings(node.name).get(device.series)
            processes = view.processes.get(device.uuid)
            yield OutsideUseRow(
                uuid=device.uuid,
                node=node.name,
                model=device.model or node.product,
                since=view.since.outside_use.get(device.series),
                percent=reading.percent if reading else None,
                memory_used_mib=reading.memory_mib if reading else None,
                processes=list(processes) if processes else None,
                suspects=suspects[node.name],
            )
