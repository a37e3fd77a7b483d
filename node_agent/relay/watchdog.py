"""Has Linux kill a relay that has frozen.

The liveness probe is not enough. The kubelet waits for the relay, with no time-out, in the same
loop that acts on probes, so once a GPU pod is being admitted nothing on the node starts or stops.

Python's own timers need the process to run, and a stopped process takes no signal but SIGKILL.
"""

import ctypes
import os
import signal
import time

_SIGEV_SIGNAL = 0


class _SigEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("signal", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("unused", ctypes.c_byte * 64),
    )


class Watchdog:
    """It cannot kill a container's first process, so the chart has the pod share its PIDs."""

    def __init__(self) -> None:
        self._librt = ctypes.CDLL("librt.so.1", use_errno=True)
        self._timer = ctypes.c_void_p()
        event = _SigEvent(signal=signal.SIGKILL, notify=_SIGEV_SIGNAL)
        pointers = ctypes.byref(event), ctypes.byref(self._timer)
        _check(self._librt.timer_create(time.CLOCK_MONOTONIC, *pointers))

    def kill_in(self, seconds: int) -> None:
        """Each call replaces the one before."""
        no_interval_then_delay = (ctypes.c_long * 4)(0, 0, seconds, 0)
        _check(self._librt.timer_settime(self._timer, 0, no_interval_then_delay, None))


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
