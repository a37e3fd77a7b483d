"""One look at the machine's GPUs, through NVML."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import pynvml

from gpupin.errors import GpupinError
from gpupin.model import uuids
from gpupin.model.inventory import Gpu, MigMode, Profile, Slice

MIB = 2**20
# The card, the driver or our privileges lack the feature. Any other error is a fault.
_LACKING = (
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
_EMPTY_SLOT = (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_INVALID_ARGUMENT)
_NO_MIG = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)


@dataclass
class Look:
    gpus: list[Gpu] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # one per GPU that could not be read whole
    any_lost: bool = False


def look() -> Look:
    # NVML is started anew each time: an open handle would block a MIG change or a driver upgrade.
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise GpupinError(
            f"NVML did not start: {error}. It needs NVIDIA's driver and, in a container, "
            "NVIDIA's runtime (the chart's agent.runtimeClassName)."
        ) from error
    try:
        found = Look()
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                found.gpus.append(_gpu(index))
            except pynvml.NVMLError as error:
                found.faults.append(f"GPU {index}: {error}")
                # Current drivers report a card that fell off the bus as an unknown error.
                lost = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_UNKNOWN)
                found.any_lost |= error.value in lost
        return found
    except pynvml.NVMLError as error:
        raise GpupinError(f"NVML could not count the GPUs: {error}") from error
    finally:
        pynvml.nvmlShutdown()


def _unless(codes: tuple[int, ...], call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value not in codes:
            raise
        return None


def _gpu(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory = _unless(_LACKING, pynvml.nvmlDeviceGetMemoryInfo, handle)
    pci = _unless(_LACKING, pynvml.nvmlDeviceGetPciInfo, handle)
    modes = _unless(_NO_MIG, pynvml.nvmlDeviceGetMigMode, handle)
    mode: MigMode = "unsupported" if modes is None else "enabled" if modes[0] else "disabled"
    return Gpu(
        uuid=_uuid(handle),
        index=index,
        model=_unless(_LACKING, pynvml.nvmlDeviceGetName, handle),
        memory_mib=memory and memory.total // MIB,
        pci_address=pci and pci.busId,
        mig_mode=mode,
        mig_profiles=tuple(_profiles(handle)) if modes else (),
        slices=tuple(_slices(handle)) if mode == "enabled" else (),
    )


def _uuid(handle: object) -> str:
    uuid = uuids.canonical(pynvml.nvmlDeviceGetUUID(handle))
    if uuid is None:  # drivers before R470 name a slice MIG-GPU-<uuid>/<gi>/<ci>, which is no label
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return uuid


def _profiles(handle: object) -> Iterator[Profile]:
    # Past the binding's own count, so that a driver newer than the binding is heard out.
    for number in range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT + 16):
        if info := _unless(_LACKING, pynvml.nvmlDeviceGetGpuInstanceProfileInfo, handle, number):
            name = info.name.removeprefix("MIG ")
            yield Profile(name=name, memory_mib=info.memorySizeMB, instances=info.instanceCount)


def _slices(parent: object) -> Iterator[Slice]:
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        handle = _unless(_EMPTY_SLOT, pynvml.nvmlDeviceGetMigDeviceHandleByIndex, parent, slot)
        if handle is None:
            continue
        name = _unless(_LACKING, pynvml.nvmlDeviceGetName, handle) or ""
        memory = _unless(_LACKING, pynvml.nvmlDeviceGetMemoryInfo, handle)
        yield Slice(
            uuid=_uuid(handle),
            profile=name.rpartition("MIG ")[2] if "MIG " in name else None,
            memory_mib=memory and memory.total // MIB,
            gpu_instance=_unless(_LACKING, pynvml.nvmlDeviceGetGpuInstanceId, handle),
        )
