"""A stand-in for libnvidia-ml, beneath the real nvidia-ml-py binding.

It has the C library's functions, takes their ctypes arguments and returns their codes. As a
program, it runs `gpupin` with the GPUs that a JSON file describes:

    python -m sandbox.nvml FILE inventory
"""

import ctypes
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import pynvml

from gpupin.model.formats.inventory import Gpu, Slice

MIB = 2**20
SLOTS = 7
IDLE_MIB, RESERVED_MIB = 4, 571
NVLINK_PORTS = 18
CORRECTED_ERRORS, ERRORS_BEFORE_THE_LAST_RESET = 3, 1  # a healthy card may well have both
PCIE_LEVELS = {"BOARD": 0, "PIX": 10, "PXB": 20, "PHB": 30, "NODE": 40, "SYS": 50}


class Hardware(msgspec.Struct):
    gpus: list[Gpu]
    # Error codes, by a function's name without `nvml`, or by that name, a space and a UUID.
    errors: dict[str, int] = {}
    load: dict[str, float] = {}  # percent of the engines and of the memory, by UUID
    processes: dict[str, dict[int, str]] = {}  # the name of each PID, by UUID
    video: dict[str, tuple[int, int]] = {}  # percent of the encoder and the decoder, by UUID
    empty_mib: dict[str, float] = {}  # in use with no process, by UUID
    driver: int = 580
    nvswitch: bool = False  # the GPUs' NVLinks go through a switch


class Library:
    def __init__(self, read: Callable[[], Hardware]) -> None:
        self._read = read
        self._hardware: Hardware | None = None
        self._handles: list[Gpu | Slice] = []

    def __getattr__(self, symbol: str) -> Callable[..., int]:
        name = symbol.removeprefix("nvml").split("_v")[0]
        function = object.__getattribute__(self, f"_{name}")

        def call(*arguments: Any) -> int:
            if name == "InitWithFlags":
                self._hardware, self._handles = self._read(), []
            if self._hardware is None:
                return int(pynvml.NVML_ERROR_UNINITIALIZED)
            values = [self._unwrap(argument) for argument in arguments]
            errors = self._hardware.errors
            uuid = getattr(values[0], "uuid", "") if values else ""
            return errors.get(name) or errors.get(f"{name} {uuid}") or function(*values) or 0

        return call

    def _unwrap(self, argument: Any) -> Any:
        if isinstance(argument, pynvml.c_nvmlDevice_t):
            return self._handles[(ctypes.cast(argument, ctypes.c_void_p).value or 0) - 1]
        return getattr(argument, "_obj", argument)  # what `byref` points to

    def _hand_out(self, device: Gpu | Slice, out: Any) -> None:
        self._handles.append(device)
        ctypes.c_void_p.from_buffer(out).value = len(self._handles)

    @property
    def _gpus(self) -> list[Gpu]:
        return self._hardware.gpus if self._hardware else []

    @property
    def _processes(self) -> dict[str, dict[int, str]]:
        return self._hardware.processes if self._hardware else {}

    def _load(self, device: Gpu | Slice) -> float:
        return self._hardware.load.get(device.uuid, 0) if self._hardware else 0

    def _nvlink_peers(self, gpu: Gpu) -> list[str | None]:
        """For each of its ports that is in use, a UUID or None for the switch."""
        if self._hardware and self._hardware.nvswitch:
            return [None] * max(gpu.nvlinks.values(), default=0)
        return [peer for peer, count in gpu.nvlinks.items() for _ in range(count)]

    def _InitWithFlags(self, flags: Any) -> None:
        pass

    def _Shutdown(self) -> None:
        self._hardware = None

    def _DeviceGetCount(self, out: Any) -> None:
        out.value = len(self._gpus)

    def _DeviceGetHandleByIndex(self, index: Any, out: Any) -> Any:
        gpu = self._gpus[index.value]
        return pynvml.NVML_ERROR_GPU_IS_LOST if gpu.lost else self._hand_out(gpu, out)

    def _DeviceGetUUID(self, device: Gpu | Slice, out: Any, size: Any) -> None:
        out.value = device.uuid.encode()

    def _DeviceGetName(self, device: Gpu | Slice, out: Any, size: Any) -> None:
        gpu = next(gpu for gpu in self._gpus if device is gpu or device in gpu.slices)
        suffix = f" MIG {device.profile}" if isinstance(device, Slice) else ""
        out.value = f"{gpu.model}{suffix}".encode()

    def _DeviceGetMemoryInfo(self, device: Gpu | Slice, out: Any) -> None:
        out.total = (device.memory_mib or 0) * MIB
        empty = self._hardware.empty_mib.get(device.uuid, IDLE_MIB) if self._hardware else 0
        out.used = int(empty * MIB) + self._bytes_of_load(device)
        if not hasattr(out, "reserved"):  # version 1 counts the driver's own share as used
            out.used += RESERVED_MIB * MIB

    def _DeviceGetUtilizationRates(self, device: Gpu | Slice, out: Any) -> Any:
        out.gpu = int(self._load(device))
        under_mig = isinstance(device, Slice) or device.mig_mode == "enabled"
        return under_mig and pynvml.NVML_ERROR_NOT_SUPPORTED

    def _DeviceGetEncoderUtilization(self, device: Gpu | Slice, out: Any, period: Any) -> Any:
        return self._video(device, out, 0)

    def _DeviceGetDecoderUtilization(self, device: Gpu | Slice, out: Any, period: Any) -> Any:
        return self._video(device, out, 1)

    def _video(self, device: Gpu | Slice, out: Any, engine: int) -> Any:
        out.value = self._hardware.video.get(device.uuid, (0, 0))[engine] if self._hardware else 0
        return isinstance(device, Slice) and pynvml.NVML_ERROR_NOT_SUPPORTED

    def _bytes_of_load(self, device: Gpu | Slice) -> int:
        return int((device.memory_mib or 0) * MIB * self._load(device) / 100)

    def _DeviceGetComputeRunningProcesses(self, device: Gpu | Slice, count: Any, out: Any) -> Any:
        pids = self._processes.get(device.uuid, {})
        count.value = len(pids)
        if out is None:
            return bool(pids) and pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for pid, info in zip(pids, out, strict=False):
            info.pid, info.usedGpuMemory = pid, self._bytes_of_load(device) // len(pids)
        return None

    def _SystemGetProcessName(self, pid: Any, out: Any, size: Any) -> Any:
        name = next(pids[pid.value] for pids in self._processes.values() if pid.value in pids)
        out.value = os.fsencode(name)
        return not name and pynvml.NVML_ERROR_NOT_FOUND

    def _DeviceGetPciInfo(self, gpu: Gpu, out: Any) -> None:
        out.busId = (gpu.pci_address or "").encode()

    def _DeviceGetMemoryAffinity(self, gpu: Gpu, size: int, out: Any, scope: Any) -> Any:
        out[0] = 1 << (gpu.numa_node or 0)
        return gpu.numa_node is None and pynvml.NVML_ERROR_NOT_SUPPORTED

    def _DeviceGetTopologyCommonAncestor(self, gpu: Gpu, peer: Gpu, out: Any) -> None:
        out.value = PCIE_LEVELS[gpu.pcie_paths.get(peer.uuid, "SYS")]

    def _DeviceGetNvLinkState(self, gpu: Gpu, link: int, out: Any) -> Any:
        if not gpu.nvlinks:
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        out.value = link < len(self._nvlink_peers(gpu))
        return link >= NVLINK_PORTS and pynvml.NVML_ERROR_INVALID_ARGUMENT

    def _DeviceGetNvLinkRemoteDeviceType(self, gpu: Gpu, link: int, out: Any) -> None:
        to_gpu, to_switch = (
            pynvml.NVML_NVLINK_DEVICE_TYPE_GPU,
            pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH,
        )
        out.value = to_gpu if self._nvlink_peers(gpu)[link] else to_switch

    def _DeviceGetNvLinkRemotePciInfo(self, gpu: Gpu, link: int, out: Any) -> Any:
        peer = next((g for g in self._gpus if g.uuid == self._nvlink_peers(gpu)[link]), None)
        return self._DeviceGetPciInfo(peer, out) if peer else pynvml.NVML_ERROR_NOT_SUPPORTED

    def _DeviceGetTotalEccErrors(self, gpu: Gpu, kind: Any, counter: Any, out: Any) -> None:
        is_fatal = kind.value == pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        earlier = 0 if counter.value == pynvml.NVML_VOLATILE_ECC else ERRORS_BEFORE_THE_LAST_RESET
        out.value = gpu.health.uncorrectable_errors + earlier if is_fatal else CORRECTED_ERRORS

    def _DeviceGetRemappedRows(
        self, gpu: Gpu, correctable: Any, uncorrectable: Any, pending: Any, failed: Any
    ) -> None:
        correctable.value, uncorrectable.value = CORRECTED_ERRORS, gpu.health.remapped_rows
        pending.value, failed.value = gpu.health.remap_pending, gpu.health.remap_failed

    def _DeviceGetRetiredPagesPendingStatus(self, gpu: Gpu, out: Any) -> None:
        out.value = gpu.health.remap_pending

    def _DeviceGetFieldValues(self, gpu: Gpu, count: Any, fields: Any) -> None:
        is_old = self._hardware is not None and self._hardware.driver < 570
        for field in fields:
            if field.fieldId == pynvml.NVML_FI_DEV_RESET_STATUS:
                field.value.uiVal = gpu.health.needs_reset
            elif is_old or field.fieldId != pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION:
                field.nvmlReturn = pynvml.NVML_ERROR_NOT_SUPPORTED
            elif gpu.health.needs_reboot:
                field.value.uiVal = pynvml.NVML_GPU_RECOVERY_ACTION_NODE_REBOOT
            elif gpu.health.needs_reset:
                field.value.uiVal = pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET

    def _DeviceGetMigMode(self, gpu: Gpu, current: Any, pending: Any) -> Any:
        current.value = pending.value = gpu.mig_mode == "enabled"
        return gpu.mig_mode == "unsupported" and pynvml.NVML_ERROR_NOT_SUPPORTED

    def _DeviceGetGpuInstanceProfileInfoV(self, gpu: Gpu, number: int, out: Any) -> Any:
        if number % 2 or number // 2 >= len(gpu.mig_profiles):  # real cards have gaps too
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        profile = gpu.mig_profiles[number // 2]
        out.name = f"MIG {profile.name}".encode()
        out.memorySizeMB, out.instanceCount = profile.memory_mib, profile.instances
        return None

    def _DeviceGetMaxMigDeviceCount(self, gpu: Gpu, out: Any) -> None:
        out.value = SLOTS

    def _DeviceGetMigDeviceHandleByIndex(self, gpu: Gpu, slot: Any, out: Any) -> Any:
        # Spread over the slots, which leaves gaps between them as deleted slices do.
        slots = {at * SLOTS // len(gpu.slices): part for at, part in enumerate(gpu.slices)}
        found = slots.get(slot.value)
        return self._hand_out(found, out) if found else pynvml.NVML_ERROR_NOT_FOUND

    def _DeviceGetGpuInstanceId(self, part: Slice, out: Any) -> None:
        out.value = part.gpu_instance


if __name__ == "__main__":
    description = Path(sys.argv.pop(1))
    pynvml.nvmlLib = Library(lambda: msgspec.json.decode(description.read_bytes(), type=Hardware))
    runpy.run_module("gpupin_cli", run_name="__main__")
