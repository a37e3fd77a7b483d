"""Which of a node's devices stand behind which resource name."""

from collections.abc import Mapping

from msgspec import Struct

from gpupin.model import keys, uuids
from gpupin.model.nodes import Device, Node, Offer
from gpupin.model.readings import Reading


class Pool(Struct, frozen=True, gc=False):
    resource: str
    devices: tuple[Device, ...]
    replicas: int
    size: int  # in devices; without an inventory, not all of them are in `devices`
    usable: int  # in replicas
    by_claim: bool = False

    @property
    def time_shared(self) -> bool:
        return self.replicas > 1 or self.resource.endswith(keys.SHARED_SUFFIX)


def pools_of(node: Node, readings: Mapping[str, Reading]) -> list[Pool]:
    devices = list(node.devices.values()) if node.has_inventory else _discovered(node, readings)
    slices_are_gpus = node.mig_strategy == "single" or (
        node.mig_strategy is None
        and not any(resource.startswith(keys.MIG_RESOURCE) for resource in node.offers)
        and all(device.split or _is_slice(device) for device in devices)
    )
    members: dict[str, list[Device]] = {resource: [] for resource in node.offers}
    for device in devices:
        if not device.split:
            for resource in _resources_of(device, node, slices_are_gpus):
                members.setdefault(resource, []).append(device)
    return [_pool(node, resource, tuple(devices)) for resource, devices in members.items()]


def _is_slice(device: Device) -> bool:
    return device.parent is not None or uuids.is_slice(device.uuid)


def _discovered(node: Node, readings: Mapping[str, Reading]) -> list[Device]:
    """The devices of a node with no inventory: those labelled, and those that readings show."""
    devices = dict(node.devices)
    for series, reading in readings.items():
        if reading.gpu_instance is None:
            devices.setdefault(series, Device(series, reading.model))
        else:
            devices.pop(reading.gpu_uuid, None)
            devices[series] = Device(
                series,
                reading.model,
                parent=reading.gpu_uuid,
                gpu_instance=reading.gpu_instance,
                profile=reading.profile,
            )
    return list(devices.values())


def _resources_of(device: Device, node: Node, slices_are_gpus: bool) -> list[str]:
    if device.dra_name:
        is_slice = _is_slice(device)
        return [f"{keys.DRA_MIG_CLASS}/{device.profile}" if is_slice else keys.DRA_GPU_CLASS]
    if slices_are_gpus or not _is_slice(device):
        resource = keys.GPU_RESOURCE
    elif device.profile:
        resource = keys.MIG_RESOURCE + device.profile.replace("+", ".")
    else:
        # A slice labelled by hand could be of any profile, so it stands in each.
        offered = [name for name in node.offers if name.startswith(keys.MIG_RESOURCE)]
        return offered or [keys.GPU_RESOURCE]
    renamed = resource + keys.SHARED_SUFFIX
    return [renamed if renamed in node.offers and resource not in node.offers else resource]


def _pool(node: Node, resource: str, devices: tuple[Device, ...]) -> Pool:
    healthy = sum(not device.lost for device in devices)
    if devices and devices[0].dra_name:
        return Pool(resource, devices, 1, len(devices), healthy, by_claim=True)
    offer = node.offers.get(resource, Offer(0, 0))
    # An inventory with no device for an offered MIG resource only spells the profile differently.
    if node.has_inventory and (devices or not resource.startswith(keys.MIG_RESOURCE)):
        replicas = offer.replicas or max(1, offer.capacity // max(1, len(devices)))
        usable = min(offer.allocatable, healthy * replicas)
        return Pool(resource, devices, replicas, len(devices), usable)
    replicas = offer.replicas or 1
    size = max(len(devices), offer.capacity // replicas)
    return Pool(resource, devices, replicas, size, min(offer.allocatable, offer.capacity))
