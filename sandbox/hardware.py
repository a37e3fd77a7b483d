"""Simulated machines, and what NVIDIA's device plugin or DRA driver would advertise of them."""

import hashlib
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from uuid import UUID

from msgspec.structs import replace

from gpupin.model.formats import keys
from gpupin.model.formats.inventory import Gpu, Profile, Slice
from gpupin.sources import dra
from gpupin.sources.kube.client import Json

BRIDGE_LINKS = 12


@dataclass(frozen=True)
class Card:
    model: str
    memory_mib: int
    profiles: tuple[Profile, ...] = ()


def _profiles(*rows: tuple[str, int, int]) -> tuple[Profile, ...]:
    return tuple(Profile(name=name, memory_mib=mib, instances=n) for name, mib, n in rows)


L4 = Card("NVIDIA L4", 23034)
A100 = Card(
    "NVIDIA A100-SXM4-40GB",
    40960,
    _profiles(("1g.5gb", 4864, 7), ("2g.10gb", 9856, 3), ("3g.20gb", 20096, 2)),
)
H100 = Card(
    "NVIDIA H100 80GB HBM3",
    81559,
    _profiles(("1g.10gb", 9984, 7), ("2g.20gb", 20096, 3), ("3g.40gb", 40448, 2)),
)


def device_uuid(prefix: str, *seed: object) -> str:
    """The same in every run, so that the examples can name it."""
    return f"{prefix}-{UUID(bytes=hashlib.sha256(repr(seed).encode()).digest()[:16])}"


@dataclass
class Machine:
    name: str
    gpus: list[Gpu] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    replicas: int = 1  # time-slicing
    mig_strategy: str = "mixed"
    uses_dra: bool = False
    # Its relay's mode, or True for `fence`. The relay is in the path as soon as its pod runs.
    relay: bool | str = False

    def add(
        self, card: Card, count: int = 1, slices: Sequence[str] = (), nvlink: bool = False
    ) -> "Machine":
        """With `nvlink`, bridges join the new cards in pairs."""
        memory = {profile.name: profile.memory_mib for profile in card.profiles}
        for index in range(len(self.gpus), len(self.gpus) + count):
            parts = tuple(
                Slice(
                    uuid=device_uuid("MIG", self.name, index, at, profile),
                    profile=profile,
                    memory_mib=memory[profile],
                    gpu_instance=at + 1,
                )
                for at, profile in enumerate(slices)
            )
            gpu = Gpu(
                uuid=device_uuid("GPU", self.name, index),
                index=index,
                model=card.model,
                memory_mib=card.memory_mib,
                pci_address=f"00000000:{0x10 * index + 7:02X}:00.0",
                mig_mode="enabled" if parts else "disabled" if card.profiles else "unsupported",
                mig_profiles=card.profiles,
                slices=parts,
            )
            self.gpus.append(gpu)
        for first in range(len(self.gpus) - count, len(self.gpus) - 1, 2) if nvlink else ():
            a, b = self.gpus[first : first + 2]
            self.gpus[first] = replace(a, nvlinks={b.uuid: BRIDGE_LINKS})
            self.gpus[first + 1] = replace(b, nvlinks={a.uuid: BRIDGE_LINKS})
        return self

    @property
    def devices(self) -> list[tuple[Gpu, Slice | None]]:
        return [(gpu, part) for gpu in self.gpus for part in gpu.slices or [None]]

    @property
    def uuids(self) -> list[str]:
        """Of the devices that a pod can use."""
        return [(part or gpu).uuid for gpu, part in self.devices]

    def plugin_devices(self) -> list[tuple[str, str]]:
        """(resource, UUID), once for each replica."""
        mixed = self.mig_strategy == "mixed"
        devices = [
            (f"{keys.MIG_RESOURCE}{part.profile}" if part and mixed else keys.GPU_RESOURCE, uuid)
            for (_, part), uuid in zip(self.devices, self.uuids, strict=True)
        ]
        return [] if self.uses_dra else devices * self.replicas

    def node(self) -> Json:
        offers = Counter(resource for resource, _ in self.plugin_devices())
        capacity = {"cpu": "64", "memory": "512Gi", "pods": "250"} | {
            resource: str(amount) for resource, amount in offers.items()
        }
        labels = {"kubernetes.io/hostname": self.name, **self.labels}
        if self.relay:
            labels[keys.RELAY_LABEL] = keys.FENCE_MODE if self.relay is True else self.relay
        if self.gpus:
            labels["nvidia.com/gpu.present"] = "true"
            labels["nvidia.com/mig.strategy"] = self.mig_strategy
        taints = [{"key": keys.GPU_TAINT, "effect": "NoSchedule"}] if self.gpus else []
        ready = [{"type": "Ready", "status": "True"}]
        return {
            "metadata": {"name": self.name, "labels": labels},
            "spec": {"taints": taints},
            "status": {"capacity": capacity, "allocatable": capacity, "conditions": ready},
        }

    def dra_devices(self) -> dict[str, tuple[Gpu, Slice | None]]:
        """By their names in the ResourceSlice."""
        return {_dra_name(gpu, part): (gpu, part) for gpu, part in self.devices}

    def resource_slice(self) -> Json:
        devices = []
        for name, (gpu, part) in self.dra_devices().items():
            strings = {"type": "gpu", "uuid": gpu.uuid, "productName": gpu.model, "brand": "Nvidia"}
            if part:
                strings |= {"type": "mig", "uuid": part.uuid, "profile": part.profile}
                strings["parentUUID"] = gpu.uuid
            attributes = {key: {"string": value} for key, value in strings.items()}
            attributes["driverVersion"] = {"version": "550.163.1"}
            attributes["cudaDriverVersion"] = {"version": "12.4.0"}
            attributes["resource.kubernetes.io/pciBusID"] = {"string": gpu.pci_address or ""}
            gib, rest = divmod(mib := (part or gpu).memory_mib or 0, 1024)
            capacity = {"memory": {"value": f"{mib}Mi" if rest else f"{gib}Gi"}}
            devices.append({"name": name, "attributes": attributes, "capacity": capacity})
        random.Random(self.name).shuffle(devices)  # NVIDIA's driver lists them in any order
        pool = {"name": self.name, "generation": 1, "resourceSliceCount": 1}
        return {
            "apiVersion": dra.API_VERSION,
            "kind": "ResourceSlice",
            "metadata": {"name": self.name},
            "spec": {
                "driver": keys.DRA_DRIVER,
                "nodeName": self.name,
                "pool": pool,
                "devices": devices,
            },
        }


def _dra_name(gpu: Gpu, part: Slice | None) -> str:
    """A slice's name ends in the ID of its profile and its place on the card."""
    if part is None:
        return f"gpu-{gpu.index}"
    profile_id = next(n for n, each in enumerate(gpu.mig_profiles) if each.name == part.profile)
    profile = str(part.profile).replace(".", "")
    return f"gpu-{gpu.index}-mig-{profile}-{profile_id}-{gpu.slices.index(part)}"


def device_classes() -> list[Json]:
    """As in the chart of NVIDIA's DRA driver. The API server drops `extendedResourceName` unless
    the feature DRAExtendedResource is on."""
    classes = []
    for name, kind in ((keys.DRA_GPU_CLASS, "gpu"), (keys.DRA_MIG_CLASS, "mig")):
        driver = repr(keys.DRA_DRIVER)
        expression = f"device.driver == {driver} && device.attributes[{driver}].type == '{kind}'"
        spec: Json = {"selectors": [{"cel": {"expression": expression}}]}
        spec |= {"extendedResourceName": keys.GPU_RESOURCE} if kind == "gpu" else {}
        header = {"apiVersion": dra.API_VERSION, "kind": "DeviceClass"}
        classes.append(header | {"metadata": {"name": name}, "spec": spec})
    return classes
