"""Which of a node's devices stand behind which resource name."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.cluster.card_models import is_model
from gpupin.model.cluster.devices import Device, Kind
from gpupin.model.cluster.nodes import Node, Offer
from gpupin.model.cluster.readings import Reading
from gpupin.model.cluster.resource_names import is_default_gpu_name
from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import RelayDevice

NOT_OFFERED = Offer(0, 0)


class Source(Enum):
    """Where gpupin learns who holds a resource's devices."""

    RELAY = auto()
    CLAIMS = auto()
    INFERRED = auto()


class Resource(Struct, frozen=True, gc=False):
    """One resource of one node. Amounts count replicas, as Kubernetes does."""

    name: str
    source: Source
    devices: tuple[Device, ...]
    allocatable: int
    replicas: int = 1  # per device
    kind: Kind = Kind.WHOLE
    unknown_devices: int = 0  # advertised, but in no inventory, label or reading
    # Advertised, but the agent does not find them. They may be broken, so they are never free.
    missing_devices: int = 0

    @property
    def total(self) -> int:
        return (len(self.devices) + self.unknown_devices + self.missing_devices) * self.replicas

    @property
    def time_shared(self) -> bool:
        return self.kind is Kind.SHARED

    @property
    def separate_cards(self) -> int:
        """How many cards its devices are on. Those that are not known may all be one."""
        if self.unknown_devices and self.kind is Kind.WHOLE:
            return len(self.devices) + self.unknown_devices
        return len({device.card for device in self.devices})


def devices_of(node: Node, readings: Mapping[str, Reading]) -> Mapping[str, Device]:
    """Where neither an agent nor a relay lists them, readings add to those labelled by hand."""
    if node.has_inventory or node.relay:
        return node.devices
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
    return devices


def offered_resources(
    node: Node, devices: Sequence[Device], plugin_devices: Collection[str] = ()
) -> list[Resource]:
    """The device plugin's resources. `plugin_devices` are those that its own pod lists."""
    found = _relayed(node) if node.relay else _inferred(node, devices, plugin_devices)
    return [_with_kind(node, resource) for resource in found]


def _with_kind(node: Node, resource: Resource) -> Resource:
    name, devices = resource.name, resource.devices
    if resource.replicas > 1 or name.endswith(keys.SHARED_SUFFIX):
        parts = resource.replicas if node.uses_mps else 1
        shared = (replace(d, shared=True, mps_replicas=1 if d.is_slice else parts) for d in devices)
        return replace(resource, kind=Kind.SHARED, devices=tuple(shared))
    # Under the MIG strategy `single`, GPU feature discovery puts the profile into the product.
    by_name = name.startswith(keys.MIG_RESOURCE) or "-MIG-" in (node.product or "")
    has_slices = any(device.is_slice for device in devices) if devices else by_name
    return replace(resource, kind=Kind.SLICE) if has_slices else resource


def _relayed(node: Node) -> Iterator[Resource]:
    by_name: dict[str, list[RelayDevice]] = {name: [] for name in node.offers}
    for reported in node.relay.devices if node.relay else ():
        by_name.setdefault(reported.resource, []).append(reported)
    for name, members in by_name.items():
        devices = tuple(node.devices[member.uuid] for member in members)
        allocatable = node.offers.get(name, NOT_OFFERED).allocatable
        replicas = members[0].replicas if members else 1
        yield Resource(name, Source.RELAY, devices, allocatable, replicas)


def _inferred(
    node: Node, devices: Sequence[Device], plugin_devices: Collection[str]
) -> Iterator[Resource]:
    """Worked out from the Node where no relay reports them."""
    slices_are_gpus = _slices_are_gpus(node, devices)
    members: dict[str, list[Device]] = {name: [] for name in node.offers}
    for device in devices:
        if not device.split:
            for name in _names_of(device, node, slices_are_gpus):
                members.setdefault(name, []).append(device)
    for name, candidates in members.items():
        offer = node.offers.get(name, NOT_OFFERED)
        yield _resource(node, name, offer, _offered(candidates, offer, plugin_devices))


def offered_as(node: Node, device: Device) -> list[str]:
    """The resources that the device plugin has, or would have, the device behind."""
    reported = node.relay.devices if node.relay else ()
    return [each.resource for each in reported if each.uuid == device.uuid] or _names_of(
        device, node, device.is_slice and _slices_are_gpus(node, node.devices.values())
    )


def _slices_are_gpus(node: Node, devices: Iterable[Device]) -> bool:
    return node.mig_strategy == "single" or (
        node.mig_strategy is None
        and not any(name.startswith(keys.MIG_RESOURCE) for name in node.offers)
        and all(device.split or device.is_slice for device in devices)
    )


def _names_of(device: Device, node: Node, slices_are_gpus: bool) -> list[str]:
    """Where the node does not tell which resource has a device, it stands behind each that may."""
    if device.is_slice and not slices_are_gpus:
        if device.profile is None:
            return [n for n in node.offers if n.startswith(keys.MIG_RESOURCE)] or [
                keys.GPU_RESOURCE
            ]
        default, renamed = keys.MIG_RESOURCE + device.profile.replace("+", "."), []
    else:
        default, renamed = (
            keys.GPU_RESOURCE,
            [n for n in node.offers if not is_default_gpu_name(n)],
        )
    names = [name for name in (default, default + keys.SHARED_SUFFIX) if name in node.offers]
    model = device.model or node.product
    for name in renamed:
        wanted = node.offers[name].model
        if wanted is None or model is None:
            names.append(name)
        elif is_model(wanted, model):
            return [name]
    return names or [default]


def _offered(devices: list[Device], offer: Offer, plugin_devices: Collection[str]) -> list[Device]:
    """A plugin's own device list counts only if the capacity bears it out: a privileged
    container sees every GPU, whatever its list says."""
    listed = [d for d in devices if d.uuid in plugin_devices or d.parent in plugin_devices]
    return listed if listed and len(listed) * (offer.replicas or 1) == offer.capacity else devices


def _resource(node: Node, name: str, offer: Offer, devices: list[Device]) -> Resource:
    allocatable, is_mig = min(offer.allocatable, offer.capacity), name.startswith(keys.MIG_RESOURCE)
    unidentified = () if is_mig else node.unidentified
    replicas = offer.replicas or 1
    if node.has_inventory and devices and offer.capacity:
        replicas = _replicas(name, offer, devices, len(unidentified))
    surplus = max(0, offer.capacity // replicas - len(devices)) if offer.capacity else 0

    # An inventory with no device for an offered MIG resource only spells the profile differently.
    if not node.has_inventory or (is_mig and not devices):
        unknown = surplus
    elif node.devices and not (devices or unidentified):  # it is left from before a MIG change
        unknown = surplus = 0
    elif node.devices:
        unknown = min(surplus, sum(not card.broken for card in unidentified))
    else:  # the agent can identify nothing here, which must not cost the node its pods
        unknown = max(0, surplus - sum(card.broken for card in unidentified))
    return Resource(
        name,
        Source.INFERRED,
        tuple(devices),
        allocatable,
        replicas if offer.capacity else 1,
        unknown_devices=unknown,
        missing_devices=surplus - unknown,
    )


def _replicas(name: str, offer: Offer, devices: list[Device], unidentified: int) -> int:
    """What the kubelet advertises beats the label, which can be stale or plainly wrong. But more
    units than devices mean sharing only if they come out even."""
    # A plugin may or may not still offer a device that is lost, or that cannot be read.
    present = sum(not device.lost for device in devices)
    counts = (len(devices) + unidentified, len(devices), present)
    shares = [offer.capacity // n for n in counts if n and offer.capacity % n == 0]
    label = offer.replicas or 0
    if label in shares or label * (offer.devices or 0) == offer.capacity:
        return label
    if shares:
        return shares[0]
    if label > 1 or name.endswith(keys.SHARED_SUFFIX):
        return label if label > 1 else -(-offer.capacity // len(devices))
    return 1
