"""The devices that a reservation names or could be given, and what may be wrong with one."""

from collections.abc import Iterator

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.dra import has_only_claimable_devices
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.reasons import Ends, Reason
from gpupin.model.cluster.selectors import Selector
from gpupin.model.formats.reservation import Spec
from gpupin.model.state.device_state import DeviceState

_NO_TROUBLE = (Reason.RESERVED, Reason.KEPT_FOR_OWNERS, Reason.SPLIT, Reason.MAYBE_OUTSIDE_USE)


def named_devices(directory: Directory, spec: Spec) -> list[str]:
    """Those of its `nodes` and `devices` that exist. A GPU's MIG slices go with it."""
    nodes = filter(None, map(directory.nodes.get, spec.nodes))
    found = [uuid for node in nodes for uuid in node.devices if _is_present(node, uuid)]
    for uuid in spec.devices:
        for name in directory.nodes_with(uuid):
            found += [uuid, *directory.nodes[name].slices_of(uuid)]
    return list(dict.fromkeys(found))


def countable(node: Node, selector: Selector) -> Iterator[Device]:
    """The node's whole GPUs that match, healthy or not."""
    if node.offers and not has_only_claimable_devices(node):
        for device in node.devices.values():
            is_whole = not (device.split or device.is_slice or device.lost)
            if is_whole and all(rule.accepts(device) for rule in selector.rules):
                yield device


def is_reserved_by_annotation(node: Node, device: Device) -> bool:
    return device.uuid in node.reserved or device.parent in node.reserved


def trouble_of(node: Node, state: DeviceState) -> str | None:
    """Why an owner could not have the device, whoever was evicted. Completes "it is ..."."""
    if node.out_of_service:
        return f"on a node that is {node.out_of_service}"
    if is_reserved_by_annotation(node, state.device):
        return "reserved with gpupin reserve"
    for reason in state.reasons:
        if reason.meaning.ends is not Ends.BY_ITSELF and reason not in _NO_TROUBLE:
            return reason.meaning.cause
    return None


def _is_present(node: Node, uuid: str) -> bool:
    """A card that was swapped for another is no longer one of the node's."""
    return uuid not in node.replaced_by
