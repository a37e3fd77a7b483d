"""Dynamic Resource Allocation (DRA): the devices of NVIDIA's driver.

The scheduler allocates such a device by name, so the kubelet never picks one, and a pin of it
closes no node.
"""

from collections.abc import Collection, Iterable

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.requests import Amounts, Demand
from gpupin.model.cluster.resources import Resource, Source
from gpupin.model.cluster.taints import TaintRule
from gpupin.model.formats import keys


class ResourceSlice(Struct, frozen=True):
    """One of NVIDIA's DRA driver."""

    name: str
    node: str
    pool: str
    generation: int
    devices: tuple[Device, ...]


class Claim(Struct, frozen=True):
    """A ResourceClaim that has NVIDIA's devices, or waits for some."""

    uid: str
    devices: tuple[str, ...]  # as `pool/device`
    pods: tuple[str, ...]  # the UIDs of those that use it
    # Only while it waits: its `namespace/name`, and what it asks of each device class.
    ref: str = ""
    wanted: Amounts = ()


def can_claim(device: Device) -> bool:
    return device.claim_name is not None


def can_claim_resource(name: str) -> bool:
    """Whether a claim can stand in for a limit on it. Time-slicing and renaming are a plugin's."""
    is_profile = name.startswith(keys.MIG_RESOURCE) and not name.endswith(keys.SHARED_SUFFIX)
    return is_profile or name == keys.GPU_RESOURCE


def claimable(node: Node, resource: str, demand: Demand) -> list[Device]:
    """The devices, free or not, that a claim in place of a limit on this resource could get."""
    return [
        device
        for device in node.devices.values()
        if can_claim(device)
        and resource_of(device) == resource
        and device.uuid not in demand.pins
        and all(rule.accepts(device) for rule in demand.selector.rules)
    ]


def has_claimable(node: Node, demand: Demand) -> bool:
    return all(len(claimable(node, name, demand)) >= amount for name, amount in demand.requested)


def resource_of(device: Device) -> str | None:
    """The name under which the device plugin would offer it."""
    if device.is_slice:
        return _resource_of_profile(device.profile or "")
    return None if device.split else keys.GPU_RESOURCE


def device_class_of(resource: str) -> str:
    return keys.DRA_MIG_CLASS if resource.startswith(keys.MIG_RESOURCE) else keys.DRA_GPU_CLASS


def limit_for(name: str) -> str:
    """The limit that a pod sets to get the devices that the reports list under this name."""
    device_class, _, profile = name.partition("/")
    if device_class == keys.DRA_MIG_CLASS:
        return _resource_of_profile(profile)
    return keys.GPU_RESOURCE if name == keys.DRA_GPU_CLASS else name


def _resource_of_profile(profile: str) -> str:
    return keys.MIG_RESOURCE + profile.replace("+", ".")


def has_claimable_devices(node: Node) -> bool:
    return any(map(can_claim, node.devices.values()))


def has_only_claimable_devices(node: Node) -> bool:
    return not node.offers and has_claimable_devices(node)


def with_slices(
    node: Node,
    slices: Collection[ResourceSlice],
    rules: Iterable[TaintRule] = (),
    mapped_resources: Iterable[str] = (),
) -> Node:
    """The node with the devices of the newest generation of each pool."""
    if not slices:
        return node
    devices, pools = dict(node.devices), {None, *(each.pool for each in slices)}
    rules = [rule for rule in rules if rule.pool in pools and rule.taint.bars_claims]
    for each in slices:
        if each.generation == max(other.generation for other in slices if other.pool == each.pool):
            for offered in each.devices:
                known = devices.get(offered.uuid, offered)
                # The agent knows more of a device, but a label set by hand gives no model.
                devices[offered.uuid] = replace(
                    known if known.model else offered,
                    claim_name=offered.claim_name,
                    labelled=known.labelled,
                    taints=(*offered.taints, *(r.taint for r in rules if _selects(r, offered))),
                )
    mapped = tuple(sorted(set(mapped_resources)))
    return replace(node, devices=devices, has_inventory=True, mapped_resources=mapped)


def pool_and_name(device: Device) -> tuple[str, str]:
    """A pool's name may have slashes, and a device's may not."""
    pool, _, name = (device.claim_name or "").rpartition("/")
    return pool, name


def _selects(rule: TaintRule, device: Device) -> bool:
    has = (*pool_and_name(device), device_class_of(resource_of(device) or ""))
    asks = (rule.pool, rule.device, rule.device_class)
    return all(asked in (None, value) for asked, value in zip(asks, has, strict=True))


def resources(devices: Iterable[Device]) -> tuple[list[Resource], list[Device]]:
    """The claimable devices by device class and MIG profile, and the devices that are left."""
    by_name: dict[str, list[Device]] = {}
    others = []
    for device in devices:
        if not can_claim(device):
            others.append(device)
        elif device.is_slice:
            by_name.setdefault(f"{keys.DRA_MIG_CLASS}/{device.profile}", []).append(device)
        elif not device.split:
            by_name.setdefault(keys.DRA_GPU_CLASS, []).append(device)
    found = [
        Resource(name, Source.CLAIMS, tuple(members), len(members), kind=members[0].kind)
        for name, members in by_name.items()
    ]
    return found, others
