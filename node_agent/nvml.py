"""Reads the machine's GPUs, their health and the load on them, through NVML."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import pynvml

from gpupin.errors import GpupinError
from gpupin.model.cluster.readings import Reading
from gpupin.model.formats import uuids
from gpupin.model.formats.inventory import Gpu, MigMode, Profile, Slice
from gpupin.model.formats.signals import Signals
from node_agent.links import with_links
from node_agent.memory import MIB, memory_of
from node_agent.signals import LACKING, signals_of, unless

# Current drivers report a card that fell off the bus as an unknown error.
LOST_ERRORS = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_UNKNOWN)
NEEDS_RESET = pynvml.NVML_ERROR_RESET_REQUIRED
_EMPTY_SLOT = (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_NO_MIG = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


class NotStartedError(GpupinError):
    """There is no NVML here, or none that fits the driver."""


@dataclass
class Scan:
    gpus: list[Gpu] = field(default_factory=list)
    at: float = field(default_factory=time.time)
    signals: dict[str, Signals | None] = field(default_factory=dict)  # by UUID
    # By index, for the GPUs that could not be read whole.
    errors: dict[int, pynvml.NVMLError] = field(default_factory=dict)
    uuids: dict[int, str] = field(default_factory=dict)  # by index, also of some of those
    empty_mib: dict[str, int] = field(default_factory=dict)  # of the devices with no process now

    @property
    def faults(self) -> list[str]:
        return [f"GPU {index}: {error}" for index, error in self.errors.items()]


def scan() -> Scan:
    found = Scan()
    with session() as indexes:
        for index in indexes:
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                found.uuids[index] = uuid_of(handle)
                found.gpus.append(gpu := _gpu(handle, index))
                found.signals[gpu.uuid] = signals_of(handle)
                with suppress(pynvml.NVMLError):
                    found.empty_mib |= _empty_memory(handle)
            except pynvml.NVMLError as error:
                found.errors[index] = error
        found.gpus = with_links(found.gpus)
    return found


def readings() -> dict[str, Reading]:
    """The load and the health of each device, by UUID. A GPU that cannot be read is left out."""
    found: dict[str, Reading] = {}
    with session() as indexes:
        for index in indexes:
            with suppress(pynvml.NVMLError):
                gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                signals = signals_of(gpu)
                found |= {uuid_of(each): _reading(gpu, each, signals) for each in devices_of(gpu)}
    return found


@contextmanager
def session() -> Iterator[range]:
    """Gives the GPUs' indexes. It is short: an open one blocks a MIG change or a driver upgrade."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise NotStartedError(
            f"NVML did not start: {error}. It needs NVIDIA's driver and, in a container, "
            "NVIDIA's runtime (the chart's agent.runtimeClassName)."
        ) from error
    try:
        yield range(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError as error:
        raise GpupinError(f"NVML could not count the GPUs: {error}") from error
    finally:
        pynvml.nvmlShutdown()


def _gpu(handle: object, index: int) -> Gpu:
    memory = unless(LACKING, pynvml.nvmlDeviceGetMemoryInfo, handle)
    pci = unless(LACKING, pynvml.nvmlDeviceGetPciInfo, handle)
    mode = mig_mode(handle)
    return Gpu(
        uuid=uuid_of(handle),
        index=index,
        model=unless(LACKING, pynvml.nvmlDeviceGetName, handle),
        memory_mib=memory and memory.total // MIB,
        pci_address=pci and pci.busId,
        mig_mode=mode,
        mig_profiles=tuple(_profiles(handle)) if mode != "unsupported" else (),
        slices=tuple(map(_slice, slice_handles(handle))) if mode == "enabled" else (),
    )


def uuid_of(handle: object) -> str:
    uuid = uuids.canonical(pynvml.nvmlDeviceGetUUID(handle))
    # A Jetson's has no prefix, and drivers before R470 name a slice MIG-GPU-<uuid>/<gi>/<ci>.
    if uuid is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return uuid


def _profiles(handle: object) -> Iterator[Profile]:
    # Past the binding's own count, since a newer driver can have more profiles.
    for number in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT + 16):
        if info := unless(LACKING, pynvml.nvmlDeviceGetGpuInstanceProfileInfo, handle, number):
            name = info.name.removeprefix("MIG ")
            yield Profile(name=name, memory_mib=info.memorySizeMB, instances=info.instanceCount)


def mig_mode(handle: object) -> MigMode:
    modes = unless(_NO_MIG, pynvml.nvmlDeviceGetMigMode, handle)
    return "unsupported" if modes is None else "enabled" if modes[0] else "disabled"


def devices_of(gpu: object) -> Iterable[object]:
    """Those that a pod can use."""
    return slice_handles(gpu) if mig_mode(gpu) == "enabled" else [gpu]


def _empty_memory(gpu: object) -> dict[str, int]:
    found = {uuid_of(device): memory_of(device) for device in devices_of(gpu)}
    return {uuid: round(each.empty_mib or 0) for uuid, each in found.items() if each.is_empty}


def slice_handles(parent: object) -> Iterator[object]:
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        handle = unless(_EMPTY_SLOT, pynvml.nvmlDeviceGetMigDeviceHandleByIndex, parent, slot)
        if handle is not None:
            yield handle


def _slice(handle: object) -> Slice:
    memory = unless(LACKING, pynvml.nvmlDeviceGetMemoryInfo, handle)
    return Slice(
        uuid=uuid_of(handle),
        profile=_profile_name(handle),
        memory_mib=memory and memory.total // MIB,
        gpu_instance=unless(LACKING, pynvml.nvmlDeviceGetGpuInstanceId, handle),
    )


def _profile_name(handle: object) -> str | None:
    name: str = unless(LACKING, pynvml.nvmlDeviceGetName, handle) or ""
    return name.rpartition("MIG ")[2] if "MIG " in name else None


def _reading(gpu: object, device: object, signals: Signals | None) -> Reading:
    use = unless(LACKING, pynvml.nvmlDeviceGetUtilizationRates, device)  # a slice has none
    video = (pynvml.nvmlDeviceGetEncoderUtilization, pynvml.nvmlDeviceGetDecoderUtilization)
    percents = [found[0] for call in video if (found := unless(LACKING, call, device))]
    memory = memory_of(device)
    return Reading(
        uuid_of(gpu),
        memory_mib=memory.used_mib,
        empty_mib=memory.empty_mib,
        percent=max([*percents, use.gpu] if use else percents, default=None),
        profile=_profile_name(device),
        signals=signals,
    )
