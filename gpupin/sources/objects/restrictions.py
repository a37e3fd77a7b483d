"""What an admin sets on a node: which devices are cordoned, reserved, recovered or retired."""

import random
import time
from collections.abc import Callable, Mapping

import msgspec
from msgspec.structs import replace

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.nodes import CordonNote, Recovery
from gpupin.model.formats import keys
from gpupin.model.formats.inventory import Inventory
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.nodes import NODES, WireNode

RACE_ATTEMPTS = 30


def set_cordoned(kube: Kube, node: str, uuid: str, note: CordonNote | None) -> bool:
    """None uncordons. A second cordon keeps the first one's date, and its reason if it has none.

    The notes have their own annotation, since every UUID in the other one counts as cordoned.
    """

    def annotations(found: WireNode) -> Json:
        cordoned, notes = found.cordoned() - {uuid}, found.cordon_notes()
        earlier = notes.pop(uuid, note)
        if note and earlier:
            cordoned |= {uuid}
            notes[uuid] = replace(earlier, reason=note.reason or earlier.reason)
        return {keys.CORDONED: ",".join(sorted(cordoned)) or None, keys.CORDON_NOTES: _json(notes)}

    return _update(kube, node, annotations)


def set_reserved(kube: Kube, node: str, uuid: str, change: Callable[[set[str]], set[str]]) -> bool:
    """`change` maps the namespaces that the device is kept for. With none left, it is released."""

    def annotations(found: WireNode) -> Json:
        reserved = found.reserved()
        if namespaces := change(set(reserved.pop(uuid, ()))):
            reserved[uuid] = tuple(sorted(namespaces))
        return {keys.RESERVED: _json(reserved)}

    return _update(kube, node, annotations)


def set_recovered(kube: Kube, node: str, gpu: str, recovery: Recovery) -> bool:
    return _update(
        kube, node, lambda found: {keys.RECOVERED: _json(found.recoveries() | {gpu: recovery})}
    )


def set_retired(kube: Kube, node: str, gpu: str) -> bool:
    """The mark is in the inventory, so it ends with the entry, or when NVML shows the GPU again."""

    def annotations(found: WireNode) -> Json:
        before = found.inventory() or Inventory()
        gpus = (replace(g, retired=g.lost) if g.uuid == gpu else g for g in before.gpus)
        after = replace(before, gpus=tuple(gpus))
        return {} if after == before else {keys.INVENTORY: msgspec.json.encode(after).decode()}

    return _update(kube, node, annotations)


def _json(by_uuid: Mapping[str, object]) -> str | None:
    return msgspec.json.encode(by_uuid, order="sorted").decode() if by_uuid else None


def _update(kube: Kube, node: str, annotations: Callable[[WireNode], Json]) -> bool:
    """Read, change and write, again if someone else wrote in between. False if nothing changed."""
    for _ in range(RACE_ATTEMPTS):
        found = msgspec.convert(kube.get(f"{NODES}/{node}"), WireNode)
        wanted = annotations(found)
        if all(found.annotations.get(key) == value for key, value in wanted.items()):
            return False
        metadata = {"resourceVersion": found.metadata.resource_version, "annotations": wanted}
        try:
            kube.patch(f"{NODES}/{node}", {"metadata": metadata})
            return True
        except ApiError as error:
            if error.status != 409:
                raise
            time.sleep(random.uniform(0, 0.1))
    raise GpupinError(f"node {node} keeps changing, and nothing was written; try again")
