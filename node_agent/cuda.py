"""Puts load on a GPU through the driver's own library, so that it takes no CUDA toolkit."""

import ctypes

from gpupin.errors import GpupinError
from node_agent.memory import MIB


class GpuMemory:
    """On the first GPU that the process sees. It is held until the process ends."""

    def __init__(self, mib: int) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise GpupinError(f"there is no CUDA driver here: {error}") from error
        self._address, self._size = ctypes.c_uint64(), ctypes.c_size_t(mib * MIB)
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self._call("cuInit", 0)
        self._call("cuDeviceGet", ctypes.byref(device), 0)
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemAlloc_v2", ctypes.byref(self._address), self._size)

    def fill(self) -> None:
        """This runs on the GPU, so in a loop it shows as use."""
        self._call("cuMemsetD8_v2", self._address, ctypes.c_ubyte(1), self._size)
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._library, function)(*arguments):
            raise GpupinError(f"{function} failed with CUDA error {code}")
