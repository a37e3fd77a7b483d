"""Checks of the GPUs themselves: those that are sick or lost, and what a swap has left behind."""

from collections.abc import Iterator

from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.nodes import Node
from gpupin.model.formats import uuids
from gpupin.model.reports.findings import UnhealthyGpu, unhealthy_gpus
from gpupin.model.state.ledger import Ledger
from gpupin.text import quoted, some_of
from gpupin_cli.doctor.result import Result, fail, ok, warn
from gpupin_cli.snapshot import Snapshot


def sick_gpus(snapshot: Snapshot) -> Iterator[Result]:
    directory = snapshot.ledger.directory
    found = [gpu for state in snapshot.view.states() for gpu in unhealthy_gpus(state)]
    for gpu in found:
        yield _of_lost(directory, gpu) if gpu.lost else _of_present(directory.nodes[gpu.node], gpu)
    if not found:
        yield ok("no GPU is known to be sick, degraded or lost")


def unread_gpus(snapshot: Snapshot) -> Iterator[Result]:
    for state in snapshot.view.states():
        node = state.node
        broken = [f"GPU {card.index} ({card.error})" for card in node.unidentified if card.broken]
        # The device plugin names its devices to a relay.
        listed = (d for d in node.devices.values() if node.has_inventory and node.relay)
        broken += [device.uuid for device in listed if device.index is None and not device.model]
        short = [
            f"{missing} of the {found.resource.total // found.resource.replicas} {name}"
            for name, found in state.resources.items()
            if (missing := found.resource.missing_devices)
        ]
        if broken or short:
            what = f"{' and '.join(short)} that the device plugin offers" if short else "all GPUs"
            yield fail(
                f"the agent on {node.name} cannot read {what}"
                + (f": {', '.join(broken)}" if broken else ""),
                "Compare `nvidia-smi -L` there with the plugin's log, and look for Xid errors in "
                "dmesg. Until then the kubelet may give a pod such a GPU.",
            )
        if others := [f"GPU {c.index} ({c.error})" for c in node.unidentified if not c.broken]:
            yield warn(
                f"the agent on {node.name} finds no usable UUIDs of {', '.join(others)}",
                "Requests run there, but pins, selectors and outside use do not work. MIG "
                "slices need a privileged agent, and driver R470 or later.",
            )


def swapped_gpus(snapshot: Snapshot) -> Iterator[Result]:
    ledger = snapshot.ledger
    nodes = list(ledger.directory.nodes.values())
    for node in nodes:
        yield from _restrictions_left(node)
    # A card that was moved to another node can be pinned there.
    swaps = {old: node for node in nodes for old in node.replaced_by}
    swaps = {old: node for old, node in swaps.items() if not _is_present(ledger.directory, old)}
    pinned_by = _pods_by_pin(ledger) if swaps else {}
    for workload in snapshot.workloads if swaps else ():
        for uuid in workload.demand.pins:
            pinned_by.setdefault(uuid, []).append(workload.ref)
    for old in sorted(swaps.keys() & pinned_by.keys()):
        yield fail(
            f"{old} on {swaps[old].name} has been replaced, but is still pinned by "
            + ", ".join(sorted(pinned_by[old])),
            f"Pin what is in its slot now: {_successor(swaps[old], old)}.",
        )


def _of_present(node: Node, gpu: UnhealthyGpu) -> Result:
    health, pods = gpu.health, some_of([pod.ref for pod in gpu.pods])
    finding = f"{gpu.uuid} on {gpu.node} is {health.status}: {health.cause}"
    finding += f". It is held by {pods}" if pods else ""
    if health.action is None:
        remedy = f"It needs no repair unless that grows. To hide this: gpupin recover {gpu.uuid}"
    else:
        remedy = f"Once its pods have ended, {health.action.advice}."
        remedy += f" If this shows even then: gpupin recover {gpu.uuid}"
    is_known = gpu.uuid in node.cordoned
    return (fail if health.is_sick and not is_known else warn)(finding, remedy)


def _of_lost(directory: Directory, gpu: UnhealthyGpu) -> Result:
    finding, retire = f"{gpu.node} has lost {gpu.uuid}", f"gpupin retire {gpu.uuid}"
    if new := directory.nodes[gpu.node].replaced_by.get(gpu.uuid):
        return warn(f"{finding}, and has {new} in its slot", "Its label goes when no pod needs it.")
    if _is_present(directory, gpu.uuid):
        return warn(
            f"{finding}, which {some_of(directory.nodes_with(gpu.uuid))} has now", f"Run: {retire}"
        )
    pods = some_of([pod.ref for pod in gpu.pods])
    return (warn if gpu.uuid in directory.nodes[gpu.node].cordoned else fail)(
        f"{finding}: {gpu.health.cause}" + (f". It is held by {pods}" if pods else ""),
        f"Look for Xid errors in its dmesg, and reboot it. If the GPU is gone: {retire}",
    )


def _restrictions_left(node: Node) -> Iterator[Result]:
    def is_gone(uuid: str) -> bool:
        return uuid in node.replaced_by or (node.has_inventory and uuid not in node.devices)

    def finding(uuid: str, what: str) -> str:
        fate = f"replaced by {node.replaced_by[uuid]}" if uuid in node.replaced_by else "gone"
        return f"{uuid} on {node.name} is {fate}, but still {what}"

    for uuid in filter(is_gone, sorted(node.cordoned)):
        note = node.cordon_notes.get(uuid)
        reason = f" for {quoted(note.reason)}" if note and note.reason else ""
        yield warn(finding(uuid, f"cordoned{reason}"), f"Run: gpupin uncordon {uuid}")
    for uuid in filter(is_gone, sorted(node.reserved)):
        namespaces, new = ",".join(node.reserved[uuid]), node.replaced_by.get(uuid)
        can_move = new and not uuids.is_slice(uuid) and new not in node.reserved
        move = f"gpupin reserve {new} -n {namespaces} && " if can_move else ""
        yield warn(finding(uuid, f"reserved for {namespaces}"), f"Run: {move}gpupin release {uuid}")


def _is_present(directory: Directory, uuid: str) -> bool:
    return any(not directory.nodes[name].devices[uuid].lost for name in directory.nodes_with(uuid))


def _pods_by_pin(ledger: Ledger) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pod in ledger.pods():
        for uuid in pod.demand.pins:
            found.setdefault(uuid, []).append(f"Pod {pod.ref}")
    return found


def _successor(node: Node, old: str) -> str:
    new = node.devices[node.replaced_by[old]]
    slices = [f"{d.uuid} ({d.profile})" for d in node.devices.values() if d.parent == new.uuid]
    return f"a slice of {new.uuid}: {', '.join(slices)}" if slices else f"{new.uuid} ({new.model})"
