"""The `gpupin.io/inventory` annotation. It is stored on nodes, so fields are only ever added."""

from typing import Literal

from msgspec import Struct, field

VERSION = 1

MigMode = Literal["enabled", "disabled", "unsupported"]


class Slice(Struct, frozen=True, kw_only=True, rename="camel"):
    uuid: str
    profile: str | None = None
    memory_mib: int | None = field(default=None, name="memoryMiB")
    gpu_instance: int | None = None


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


class Inventory(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    gpus: tuple[Gpu, ...] = ()

    def uuids(self) -> list[str]:
        return [uuid for gpu in self.gpus for uuid in (gpu.uuid, *(s.uuid for s in gpu.slices))]
