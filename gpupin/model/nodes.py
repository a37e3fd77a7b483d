"""Nodes and their devices."""

from collections.abc import Mapping

from msgspec import Struct


class Device(Struct, frozen=True, gc=False):
    """A whole GPU or a MIG slice. A label set by hand gives only the UUID."""

    uuid: str
    model: str | None = None
    memory_mib: int | None = None
    index: int | None = None
    parent: str | None = None
    gpu_instance: int | None = None
    profile: str | None = None
    split: bool = False  # in MIG mode, so only its slices can be used
    lost: bool = False
    labelled: bool = False
    dra_name: str | None = None  # `pool/device`, where NVIDIA's DRA driver offers it

    @property
    def series(self) -> str:
        """The key of its readings: dcgm-exporter knows a slice by parent and GPU instance."""
        if self.parent and self.gpu_instance is not None:
            return series_key(self.parent, self.gpu_instance)
        return self.uuid


def series_key(gpu_uuid: str, gpu_instance: int | str | None) -> str:
    return gpu_uuid if gpu_instance is None else f"{gpu_uuid}/{gpu_instance}"


class Offer(Struct, frozen=True, gc=False):
    """What the device plugin advertises of one resource."""

    capacity: int
    allocatable: int
    replicas: int | None = None  # per device, where GPU feature discovery says


class Node(Struct, frozen=True, gc=False):
    name: str
    devices: Mapping[str, Device] = {}
    offers: Mapping[str, Offer] = {}
    has_inventory: bool = False  # `devices` is all of them, not only those labelled by hand
    cordoned: frozenset[str] = frozenset()
    reserved: Mapping[str, tuple[str, ...]] = {}
    product: str | None = None
    mig_strategy: str | None = None
    unavailable: str | None = None  # why an ordinary GPU pod cannot be scheduled here
    has_soft_taint: bool = False
    labels: Mapping[str, str] = {}
    problems: tuple[str, ...] = ()  # gpupin keys on the node that could not be read

    @property
    def uses_dra(self) -> bool:
        return any(device.dra_name for device in self.devices.values())

    def is_cordoned(self, device: Device) -> bool:
        return device.uuid in self.cordoned or device.parent in self.cordoned

    def reserved_for(self, device: Device) -> tuple[str, ...] | None:
        return self.reserved.get(device.uuid, self.reserved.get(device.parent or ""))

    def bar_to_pinning(self, device: Device, namespace: str) -> str | None:
        """Why no pod of this namespace may pin the device, however idle it is."""
        if device.lost:
            return "lost"
        if device.split:
            return "split into MIG slices"
        if self.is_cordoned(device):
            return "cordoned"
        namespaces = self.reserved_for(device)
        if namespaces is not None and namespace not in namespaces:
            return "reserved for other namespaces"
        return None


class DraSlice(Struct, frozen=True):
    """One ResourceSlice of NVIDIA's DRA driver."""

    name: str
    node: str
    pool: str
    generation: int
    devices: tuple[Device, ...]


class Claim(Struct, frozen=True):
    """An allocated ResourceClaim: `pool/device` names, and the UIDs of the pods that use it."""

    uid: str
    devices: tuple[str, ...]
    pods: tuple[str, ...]
