"""Checks for idle GPUs that no ordinary pod can get."""

from collections.abc import Iterator

from gpupin.model.allocate.availability import free_replicas, requestable
from gpupin.model.allocate.kubelet import is_closed
from gpupin.model.formats import keys
from gpupin.model.state.node_state import NodeState
from gpupin.text import some_of
from gpupin_cli.doctor.platforms import gpu_nodes
from gpupin_cli.doctor.result import Result, ok, warn
from gpupin_cli.snapshot import Snapshot

# A desktop takes 100 to 500 MiB. More than this is likely a loaded model that waits for work.
DESKTOP_MEMORY_MIB = 1024


def unknown_resources(snapshot: Snapshot) -> Iterator[Result]:
    unclear = [node for node in gpu_nodes(snapshot) if node.other_resources and not node.offers]
    if unclear:
        names = {name for node in unclear for name in node.other_resources}
        yield warn(
            f"GPU nodes offer no resource that gpupin knows as GPUs, but {some_of(names)}: "
            f"{some_of([node.name for node in unclear])}",
            "Add those that stand for GPUs to the chart's gpuResources (--gpu-resource).",
        )


def idle_with_memory(snapshot: Snapshot) -> Iterator[Result]:
    settings, most_by_node = snapshot.ledger.settings, dict[str, float]()
    for state in snapshot.view.states():
        name, readings = state.node.name, snapshot.view.readings(state.node.name)
        for each in state.devices.values():
            reading = readings.get(each.device.series)
            if each.in_outside_use and reading and reading.memory_mib:
                is_unused = (reading.percent or 0) <= settings.busy_percent
                if is_unused and reading.memory_mib < DESKTOP_MEMORY_MIB:
                    most_by_node[name] = max(reading.memory_mib, most_by_node.get(name, 0))
    if most_by_node:
        most = max(most_by_node.values())
        yield warn(
            f"GPUs on {some_of(most_by_node)} do no work, but count as busy because up to "
            f"{most:.0f} MiB of their memory is in use",
            "If that is a desktop or a monitoring tool, raise the chart's busyMemoryMib "
            f"(--busy-memory-mib, now {settings.busy_memory_mib:g}) above {most:.0f}.",
        )


def closed_nodes(snapshot: Snapshot) -> Iterator[Result]:
    states = list(snapshot.view.states())
    closed = {state.node.name: idle for state in states if (idle := _idle_but_closed(state))}
    if closed:
        yield warn(
            f"{sum(closed.values())} idle GPUs are closed to requests, since their nodes have a "
            f"pinned, reserved or cordoned GPU and no relay: {some_of(closed)}",
            f"A relay would open them: gpupin relay enable {min(closed)} --mode fence",
        )
    labelled = [state.node for state in states if keys.RELAY_LABEL in state.node.labels]
    if bypassed := [node.name for node in labelled if not node.relay]:
        yield warn(
            f"the relay is down, or the device plugin is not behind it, on {some_of(bypassed)}",
            "See why with: gpupin relay status",
        )
    elif labelled:
        yield ok(f"the device plugin is behind the relay on all {len(labelled)} labelled nodes")


def _idle_but_closed(state: NodeState) -> int:
    return sum(
        requestable(found, free_replicas(found)) // found.resource.replicas
        for found in state.resources.values()
        if is_closed(state, found)
    )
