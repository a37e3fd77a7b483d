"""Turns a scan of the GPUs into a patch of the Node."""

import contextlib
from collections.abc import Callable, Collection, Iterable

import msgspec
import pynvml
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model.cluster.readings import NOISE_MIB
from gpupin.model.formats import keys
from gpupin.model.formats.inventory import Gpu, Inventory, Slice, Unidentified
from gpupin.model.formats.signals import NO_SIGNALS, Signals
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import WireNode
from node_agent.nvml import LOST_ERRORS, NEEDS_RESET, Scan
from node_agent.signals import LACKING

MAX_REPLACED = 16  # the UUIDs of two cards with all of their slices

# Whether an unfinished pod on the node requires the label of one of these UUIDs.
IsNeeded = Callable[[Collection[str]], bool]


def no_pods(uuids: Collection[str]) -> bool:
    return False


def inventory_after(
    scan: Scan, before: Inventory | None, is_needed: IsNeeded = no_pods
) -> Inventory:
    """A GPU that NVML no longer shows stays, with its label: a restarting kubelet kills the pods
    that require a missing one. It goes once it is replaced or retired, and no pod needs it."""
    earlier = {gpu.uuid: gpu for gpu in (before.gpus if before else ())}
    for index, error in scan.errors.items():
        if (uuid := scan.uuids.get(index)) and _is_a_fault(error):
            earlier[uuid] = replace(earlier.get(uuid, Gpu(uuid=uuid)), index=index)
    seen = {gpu.uuid for gpu in scan.gpus}
    unseen = [_unseen(gpu, scan) for gpu in earlier.values() if gpu.uuid not in seen]

    gpus = []
    for gpu in scan.gpus:
        old = earlier.get(gpu.uuid, gpu)
        health = _dated(scan.signals.get(gpu.uuid), old.health, scan.at)
        replaces = _predecessors(old, gpu.pci_address, unseen, scan)
        gpus.append(replace(_with_empty_memory(gpu, old, scan), health=health, replaces=replaces))

    replaced = {uuid for gpu in gpus for uuid in gpu.replaces}
    for gpu in unseen:
        is_gone_for_good = gpu.retired or gpu.uuid in replaced
        if not is_gone_for_good or is_needed(gpu.uuids()):
            gpus.append(replace(gpu, lost=gpu.lost or is_gone_for_good))
    gpus.sort(key=lambda gpu: (gpu.index or 0, gpu.uuid))
    return Inventory(gpus=tuple(gpus), unidentified=_unidentified(scan, gpus) or UNSET)


def _is_a_fault(error: pynvml.NVMLError) -> bool:
    """It is not if the agent lacks a right, or the driver a feature."""
    return error.value not in LACKING


def _unidentified(scan: Scan, gpus: list[Gpu]) -> tuple[Unidentified, ...]:
    return tuple(
        Unidentified(index=index, error=str(error), broken=_is_a_fault(error))
        for index, error in scan.errors.items()
        if not any(gpu.index == index for gpu in gpus)
    )


def _with_empty_memory(gpu: Gpu, old: Gpu, scan: Scan) -> Gpu:
    """A figure stands while processes run, and while it only wavers."""
    parts: list[Gpu | Slice] = [old, *old.slices]
    before = {each.uuid: each.empty_mib for each in parts}

    def figure(uuid: str) -> int | UnsetType:
        earlier, now = before.get(uuid, UNSET), scan.empty_mib.get(uuid)
        if now is None or abs(now - (earlier or 0)) <= NOISE_MIB / 2:
            return earlier
        return now

    slices = tuple(replace(part, empty_mib=figure(part.uuid)) for part in gpu.slices)
    return replace(gpu, slices=slices, empty_mib=figure(gpu.uuid))


def _unseen(gpu: Gpu, scan: Scan) -> Gpu:
    """It is lost, unless NVML still counts a GPU at its index that merely could not be read."""
    error = None if gpu.index is None else scan.errors.get(gpu.index)
    if error is None or error.value in LOST_ERRORS:
        return replace(gpu, lost=True)
    if error.value == NEEDS_RESET:
        return replace(gpu, health=_dated(Signals(needs_reset=True), gpu.health, scan.at))
    if _is_a_fault(error) and gpu.uuid in scan.uuids.values():
        return replace(gpu, health=_dated(Signals(unreadable=True), gpu.health, scan.at))
    return gpu


def _dated(signals: Signals | None, before: Signals, now: float) -> Signals:
    """The date tells a fault that has come again from one that an admin has dismissed."""
    if signals is None or signals == replace(before, since=None):
        return before
    return signals if signals == NO_SIGNALS else replace(signals, since=int(now))


def _predecessors(gpu: Gpu, slot: str | None, unseen: list[Gpu], scan: Scan) -> tuple[str, ...]:
    uuids = list(gpu.replaces)
    for gone in unseen:
        if slot and gone.pci_address == slot and gone.uuid not in uuids:
            uuids = [*gone.uuids(), *gone.replaces, *uuids]
    present = {uuid for each in scan.gpus for uuid in each.uuids()}  # a card may have come back
    return tuple(uuid for uuid in dict.fromkeys(uuids) if uuid not in present)[:MAX_REPLACED]


def labels_for(uuids: Iterable[str]) -> Json:
    return {keys.UUID_LABEL + uuid: "true" for uuid in uuids}


def metadata_patch(scan: Scan, node: WireNode, is_needed: IsNeeded = no_pods) -> Json:
    """A merge patch for the node's metadata: empty when nothing has changed."""
    before = None
    with contextlib.suppress(GpupinError):  # an unreadable inventory is replaced
        before = node.inventory()
    inventory = inventory_after(scan, before, is_needed)
    wanted, present = inventory.uuids(), node.labelled_uuids()
    labels = labels_for(uuid for uuid in wanted if uuid not in present)
    if not scan.errors:  # a label may be that of a GPU which has never been read
        labels |= {keys.UUID_LABEL + uuid: None for uuid in present if uuid not in wanted}
    patch: Json = {"labels": labels} if labels else {}
    if inventory != before:
        patch["annotations"] = {keys.INVENTORY: msgspec.json.encode(inventory).decode()}
    return patch
