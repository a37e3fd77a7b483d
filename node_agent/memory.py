"""Reads from NVML how much of a device's memory is in use, and how much of that by processes."""

import math
from pathlib import Path
from typing import NamedTuple

import pynvml

from node_agent.signals import LACKING, unless

MIB = 2**20
# More than this share of the memory, with no process to account for it, is a leak.
MAX_EMPTY_SHARE = 0.01
# Linux gives the machine's own PID namespace this inode.
HOST_PID_NAMESPACE = 0xEFFFFFFC


class Memory(NamedTuple):
    used_mib: float | None
    empty_mib: float | None = None  # the part of that which would stay if all processes ended

    @property
    def is_empty(self) -> bool:
        return self.empty_mib is not None and self.empty_mib == self.used_mib


def memory_of(device: object) -> Memory:
    # Version 1 counts the hundreds of MiB that the driver reserves as used.
    memory = unless(LACKING, pynvml.nvmlDeviceGetMemoryInfo, device, pynvml.nvmlMemory_v2)
    processes = processes_on(device)
    by_processes = sum((processes or {}).values())
    if memory is None:  # as on a GB10, which has the machine's memory
        return Memory(by_processes if processes else None)
    used = memory.used / MIB
    is_plausible = used - by_processes <= MAX_EMPTY_SHARE * memory.total / MIB
    if processes is None or not (is_plausible and sees_all_processes()):
        return Memory(used)
    return Memory(used, max(0, used - by_processes))


def processes_on(device: object) -> dict[int, float] | None:
    """The MiB of each, by PID: infinite where the driver does not say. None if it cannot list."""
    # On a driver that lacks these, the names without a version raise what is no NVMLError.
    compute = unless(LACKING, pynvml.nvmlDeviceGetComputeRunningProcesses_v3, device)
    graphics = unless(LACKING, pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, device)
    if compute is None and graphics is None:
        return None
    return {
        each.pid: math.inf if each.usedGpuMemory is None else each.usedGpuMemory / MIB
        for each in (*(graphics or ()), *(compute or ()))
    }


def sees_all_processes() -> bool:
    """In a PID namespace of its own, NVML may leave out the processes of others."""
    return Path("/proc/self/ns/pid").stat().st_ino == HOST_PID_NAMESPACE
