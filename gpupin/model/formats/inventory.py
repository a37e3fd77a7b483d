"""The `gpupin.io/inventory` annotation. It is stored on nodes, so fields are only ever added."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from gpupin.model.formats.signals import NO_SIGNALS, Signals

VERSION = 1

# NVIDIA's allocator gives two GPUs so many points for the PCIe path between them.
PCIE_SCORES = {"SYS": 10, "NODE": 20, "PHB": 30, "PXB": 40, "PIX": 50, "BOARD": 60}

MigMode = Literal["enabled", "disabled", "unsupported"]


class Slice(Struct, frozen=True, kw_only=True, rename="camel"):
    uuid: str
    profile: str | None = None
    memory_mib: int | None = field(default=None, name="memoryMiB")
    gpu_instance: int | None = None
    empty_mib: int | UnsetType = field(default=UNSET, name="emptyMiB")


class Profile(Struct, frozen=True, kw_only=True):
    name: str
    memory_mib: int = field(name="memoryMiB")
    instances: int


class Gpu(Struct, frozen=True, kw_only=True, rename="camel"):
    uuid: str
    index: int | None = None
    model: str | None = None
    memory_mib: int | None = field(default=None, name="memoryMiB")
    pci_address: str | None = None
    mig_mode: MigMode = "unsupported"
    mig_profiles: tuple[Profile, ...] = ()
    slices: tuple[Slice, ...] = ()
    lost: bool = False
    numa_node: int | None = None
    # By peer UUID. Through an NVSwitch a GPU reaches every peer, with all of its links.
    nvlinks: dict[str, int] = {}
    # By peer UUID, as `nvidia-smi topo -m` names it. SYS, the longest path, is left out.
    pcie_paths: dict[str, str] = {}
    health: Signals = NO_SIGNALS
    # The UUIDs of the cards that were in its slot before and of their slices, the latest first.
    replaces: tuple[str, ...] = ()
    retired: bool = False  # it is lost, and an admin has said that it will not come back
    # The memory in use with no process on it, where that is more than a few MiB.
    empty_mib: int | UnsetType = field(default=UNSET, name="emptyMiB")

    def uuids(self) -> list[str]:
        return [self.uuid, *(part.uuid for part in self.slices)]


class Unidentified(Struct, frozen=True, kw_only=True, gc=False):
    """A card that NVML counts, but whose devices the agent has never had usable UUIDs of."""

    index: int
    error: str
    broken: bool  # if not, it works: it is a Jetson, say, or the agent may not see its slices


class Inventory(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    gpus: tuple[Gpu, ...] = ()
    unidentified: tuple[Unidentified, ...] | UnsetType = UNSET

    def uuids(self) -> list[str]:
        return [uuid for gpu in self.gpus for uuid in gpu.uuids()]
