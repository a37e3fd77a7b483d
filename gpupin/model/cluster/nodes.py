"""A node: its devices, what it advertises, and what an admin has set on it."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from gpupin.model.cluster import health
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.health import Health
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Access, Reserved
from gpupin.model.cluster.taints import Taint
from gpupin.model.cluster.topology import Topology
from gpupin.model.formats import keys
from gpupin.model.formats.inventory import Unidentified
from gpupin.model.formats.relay_status import RelayStatus
from gpupin.model.formats.signals import Signals

Time = Annotated[datetime, Meta(tz=True)]


class Offer(Struct, frozen=True, gc=False):
    """What the kubelet advertises of one extended resource."""

    capacity: int
    allocatable: int
    replicas: int | None = None  # per device, according to GPU feature discovery's label
    model: str | None = None  # for a resource that stands for one model only
    devices: int | None = None  # according to GPU feature discovery's label


class CordonNote(Struct, frozen=True, omit_defaults=True, gc=False):
    since: Time
    reason: str | None = None


class Recovery(Struct, frozen=True, gc=False):
    """An admin has put a GPU back in use, in spite of these occurrences of faults."""

    at: Time
    dismissed: tuple[str, ...] = ()


class Node(Struct, frozen=True, gc=False):
    name: str
    devices: Mapping[str, Device] = {}
    offers: Mapping[str, Offer] = {}  # in a directory, only those that stand for GPUs
    other_resources: tuple[str, ...] = ()  # names under `nvidia.com/` that do not stand for GPUs
    # The limits that a DeviceClass has the cluster's scheduler serve from this node's DRA devices.
    mapped_resources: tuple[str, ...] = ()
    has_inventory: bool = False  # `devices` is all of them, not only those labelled by hand
    unidentified: tuple[Unidentified, ...] = ()  # but for these cards
    empty_mib: Mapping[str, int] = {}  # from the inventory, by series
    cordoned: frozenset[str] = frozenset()
    cordon_notes: Mapping[str, CordonNote] = {}
    reserved: Mapping[str, tuple[str, ...]] = {}  # by `gpupin reserve`
    reservations: tuple[Reserved, ...] = ()  # the GPUReservations, which a directory adds
    signals: Mapping[str, Signals] = {}  # from NVML, for the GPUs that show any
    recoveries: Mapping[str, Recovery] = {}
    replaced_by: Mapping[str, str] = {}  # for a device that is gone, the GPU now in its slot
    product: str | None = None
    mig_strategy: str | None = None
    uses_mps: bool = False  # its whole GPUs are shared by CUDA's Multi-Process Service
    relay: RelayStatus | None = None  # only while the device plugin is behind a live relay
    last_relay_status: RelayStatus | None = None  # what a relay that is now away reported last
    relay_label: str | None = None  # the mode that an admin has chosen
    topology: Topology | None = None
    unschedulable: bool = False
    ready: bool = True
    taints: tuple[Taint, ...] = ()
    gpu_taints: tuple[str, ...] = (keys.GPU_TAINT,)  # the patterns of those that mark a GPU node
    labels: Mapping[str, str] = {}
    problems: tuple[str, ...] = ()  # gpupin keys on the node that could not be read

    @property
    def follows_assignments(self) -> bool:
        """Whether its relay makes the kubelet hand out the very devices that gpupin chose."""
        return self.relay is not None and self.relay.mode == keys.EXACT_MODE

    @property
    def out_of_service(self) -> str | None:
        return "cordoned" if self.unschedulable else None if self.ready else "not ready"

    @property
    def blocking_taint(self) -> str | None:
        """The key of a taint that keeps off a pod which tolerates only the GPU taints."""
        blocking = (t for t in self.taints if not (t.is_soft or t.is_among(self.gpu_taints)))
        return next((taint.key for taint in blocking), None)

    @property
    def unavailable(self) -> str | None:
        """Why a pod that tolerates only the GPU taints is not scheduled here."""
        return self.out_of_service or (self.blocking_taint and f"tainted {self.blocking_taint}")

    def slices_of(self, uuid: str) -> list[str]:
        return [device.uuid for device in self.devices.values() if device.parent == uuid]

    def is_cordoned(self, device: Device) -> bool:
        return device.uuid in self.cordoned or device.parent in self.cordoned

    def cordon_note(self, device: Device) -> CordonNote | None:
        return self.cordon_notes.get(device.uuid) or self.cordon_notes.get(device.card)

    def is_faulty(self, device: Device) -> bool:
        """Whether the device plugin has reported it Unhealthy. Only a relay can tell."""
        reported = self.relay.devices if self.relay else ()
        return any(each.faulty and each.uuid == device.uuid for each in reported)

    def health_of(self, device: Device, exported: Signals | None = None) -> Health:
        """By NVML, and the device plugin or DRA driver. A caller that reads Prometheus adds
        dcgm-exporter's signals as `exported`."""
        if device.lost:
            return health.REPLACED if device.uuid in self.replaced_by else health.lost(exported)
        faults = []
        if exported or self.signals:
            recovery = self.recoveries.get(device.card)
            sources = filter(None, (self.signals.get(device.card), exported))
            faults = health.faults(sources, recovery.dismissed if recovery else ())
        if self.relay and self.is_faulty(device):
            faults.append(health.FAULTY)
        if device.claim_name:
            on_card = (each for each in self.devices.values() if each.card == device.card)
            faults += health.of_taints(taint for each in on_card for taint in each.taints)
        return health.worst(faults) if faults else health.HEALTHY

    def reservation_of(self, device: Device) -> Reserved | None:
        namespaces = self.reserved.get(device.uuid, self.reserved.get(device.parent or ""))
        if namespaces is not None:
            return Reserved(namespaces)
        for each in self.reservations:
            if device.uuid in each.devices:
                return each
        return None

    def access(self, device: Device, pod: Pod) -> Access:
        reserved = self.reservation_of(device)
        return reserved.access(pod) if reserved else Access.OPEN

    def owners(self) -> set[str]:
        of_reservations = (each.namespaces for each in self.reservations)
        return set[str]().union(*self.reserved.values(), *of_reservations)

    def has_owner(self, namespace: str) -> bool:
        by_annotation = any(namespace in namespaces for namespaces in self.reserved.values())
        return by_annotation or any(each.is_for(namespace) for each in self.reservations)

    def may_favour(self, pod: Pod) -> bool:
        """Whether a reservation here could treat the pod better than it treats any stranger."""
        return self.has_owner(pod.namespace) or any(
            each.may_admit(pod) for each in self.reservations
        )

    def serves_requests_from(self, uuids: Collection[str]) -> bool:
        """Whether requests could be given these devices, and be kept off them, as need be."""
        usable = (each for each in self.devices.values() if not (each.lost or each.split))
        is_whole = all(each.uuid in uuids for each in usable)
        return bool(self.offers) and (is_whole or self.relay_label == keys.EXACT_MODE)
