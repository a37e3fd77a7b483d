"""Turns a scan of the GPUs into a patch of the Node."""

import contextlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model import keys
from gpupin.model.inventory import Inventory
from gpupin.sources.kube import Json
from gpupin.sources.nodes import WireNode
from node_agent.nvml import Scan


def inventory_after(scan: Scan, before: Inventory | None) -> Inventory:
    """A GPU that an incomplete scan did not show is still there, and perhaps lost."""
    seen = {gpu.uuid for gpu in scan.gpus}
    unseen = [gpu for gpu in before.gpus if gpu.uuid not in seen] if before and scan.faults else []
    gpus = scan.gpus + [replace(gpu, lost=gpu.lost or scan.any_lost) for gpu in unseen]
    return Inventory(gpus=tuple(sorted(gpus, key=lambda gpu: (gpu.index or 0, gpu.uuid))))


def labels_for(uuids: Iterable[str]) -> Json:
    return {keys.UUID_LABEL + uuid: "true" for uuid in uuids}


def metadata_patch(scan: Scan, node: WireNode) -> Json:
    """A merge patch for the node's metadata: empty when nothing has changed."""
    before = None
    with contextlib.suppress(GpupinError):  # an unreadable inventory is replaced
        before = node.inventory()
    inventory = inventory_after(scan, before)
    wanted, present = inventory.uuids(), node.labelled_uuids()
    labels = labels_for(uuid for uuid in wanted if uuid not in present)
    # A restarting kubelet kills pods that require a missing label, so an error removes none.
    if not scan.faults:
        labels |= {keys.UUID_LABEL + uuid: None for uuid in present if uuid not in wanted}
    patch: Json = {"labels": labels} if labels else {}
    if inventory != before:
        patch["annotations"] = {keys.INVENTORY: msgspec.json.encode(inventory).decode()}
    return patch
