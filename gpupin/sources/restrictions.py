"""Changing which devices are cordoned or reserved."""

import random
import time
from collections.abc import Callable

import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.model import keys
from gpupin.sources.kube import Json, Kube
from gpupin.sources.nodes import NODES, WireNode

RACE_ATTEMPTS = 30


def set_cordoned(kube: Kube, node: str, uuid: str, cordoned: bool) -> bool:
    def annotations(found: WireNode) -> Json:
        uuids = found.cordoned() | {uuid} if cordoned else found.cordoned() - {uuid}
        return {keys.CORDONED: ",".join(sorted(uuids)) or None}

    return _update(kube, node, annotations)


def set_reserved(kube: Kube, node: str, uuid: str, change: Callable[[set[str]], set[str]]) -> bool:
    """`change` maps the namespaces that the device is kept for. With none left, it is released."""

    def annotations(found: WireNode) -> Json:
        reserved = found.reserved()
        if namespaces := change(set(reserved.pop(uuid, ()))):
            reserved[uuid] = tuple(sorted(namespaces))
        text = msgspec.json.encode(reserved, order="sorted").decode()
        return {keys.RESERVED: text if reserved else None}

    return _update(kube, node, annotations)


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
