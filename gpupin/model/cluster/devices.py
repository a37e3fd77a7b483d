"""A device, which is a whole GPU or a MIG slice."""

from enum import StrEnum

from msgspec import Struct

from gpupin.model.cluster.taints import Taint
from gpupin.model.formats import keys, uuids
from gpupin.model.formats.inventory import Profile


class Kind(StrEnum):
    """What a pod that requests a device gets, whatever its resource is called."""

    WHOLE = "whole"
    SLICE = "slice"
    SHARED = "shared"  # a replica, of a GPU or a slice that other pods use too


class Device(Struct, frozen=True, gc=False):
    """Only the UUID is certain to be known, since a label that is set by hand gives no more."""

    uuid: str
    model: str | None = None
    memory_mib: int | None = None
    index: int | None = None
    parent: str | None = None
    gpu_instance: int | None = None
    profile: str | None = None
    split: bool = False  # in MIG mode, so only its slices can be used
    lost: bool = False
    labelled: bool = False  # its node has the label that a pin's node affinity requires
    claim_name: str | None = None  # `pool/device`, where a ResourceClaim can ask for it
    taints: tuple[Taint, ...] = ()  # those that keep claims off it
    numa_node: int | None = None
    position: int | None = None  # of a whole GPU in the inventory, and so in the node's topology
    mig_profiles: tuple[Profile, ...] = ()  # those that a whole GPU can be split into
    # These two are set only on a device as its resource offers it. A pin gets all of it.
    shared: bool = False
    mps_replicas: int = 1  # MPS divides the memory between replicas, which time-slicing does not

    @property
    def kind(self) -> Kind:
        return Kind.SHARED if self.shared else Kind.SLICE if self.is_slice else Kind.WHOLE

    @property
    def pods_memory_mib(self) -> int:
        """What one pod may use of it. 0 if that is not known."""
        return (self.memory_mib or 0) // self.mps_replicas

    @property
    def is_slice(self) -> bool:
        return self.parent is not None or uuids.is_slice(self.uuid)

    @property
    def others_taints(self) -> list[Taint]:
        """Without gpupin's own, which only follows from the device's other reasons."""
        return [taint for taint in self.taints if taint.key != keys.DEVICE_TAINT]

    @property
    def card(self) -> str:
        """The UUID of the whole GPU, whose health its slices share."""
        return self.parent or self.uuid

    @property
    def series(self) -> str:
        """The key of its readings: dcgm-exporter knows a slice by parent and GPU instance."""
        if self.parent and self.gpu_instance is not None:
            return series_key(self.parent, self.gpu_instance)
        return self.uuid


def series_key(gpu_uuid: str, gpu_instance: int | str | None) -> str:
    return gpu_uuid if gpu_instance is None else f"{gpu_uuid}/{gpu_instance}"
