"""Reads a GPU's health through NVML.

XIDs are left to dcgm-exporter and the device plugin. NVML gives them only as events, within a
session that stays open, and that would stand in the way of the very reset that mends the GPU.
"""

from collections.abc import Callable
from typing import Any

import pynvml

from gpupin.model.formats.signals import Signals

# The card, the driver or our privileges lack the feature. Any other error is a fault.
LACKING = (
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_NOT_FOUND,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
# NVML_FI_DEV_GET_GPU_RECOVERY_ACTION and its values, for which older bindings have no names.
_RECOVERY_ACTION = 230
# NVML_FI_DEV_RESET_STATUS and DRAIN_AND_RESET_STATUS, which drivers before R570 have instead.
_RESET_STATUSES = (226, 227)
_RESETS = (1, 4, 6)  # GPU_RESET, DRAIN_AND_RESET, BUS_RESET
_REBOOTS = (2, 7)  # NODE_REBOOT, SYSTEM_REBOOT


def unless(codes: tuple[int, ...], call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError as error:
        if error.value not in codes:
            raise
        return None


def signals_of(gpu: object) -> Signals | None:
    """None if they cannot be read just now. Call it within an NVML session."""
    try:
        return _read(gpu)
    except pynvml.NVMLError as error:
        needs_reset = error.value == pynvml.NVML_ERROR_RESET_REQUIRED
        return Signals(needs_reset=True) if needs_reset else None


def _read(gpu: object) -> Signals:
    since_reset = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    errors = unless(LACKING, pynvml.nvmlDeviceGetTotalEccErrors, gpu, *since_reset)
    rows = unless(LACKING, pynvml.nvmlDeviceGetRemappedRows, gpu)
    _, remapped, pending, failed = rows or (0, 0, 0, 0)
    if rows is None:  # before Ampere, cards retire pages instead
        pending = unless(LACKING, pynvml.nvmlDeviceGetRetiredPagesPendingStatus, gpu)
    action = _field(gpu, _RECOVERY_ACTION)
    by_status = action is None and any(_field(gpu, each) for each in _RESET_STATUSES)
    return Signals(
        uncorrectable_errors=errors or 0,
        remapped_rows=remapped,
        remap_pending=bool(pending),
        remap_failed=bool(failed),
        needs_reset=action in _RESETS or by_status,
        needs_reboot=action in _REBOOTS,
    )


def _field(gpu: object, number: int) -> int | None:
    values = unless(LACKING, pynvml.nvmlDeviceGetFieldValues, gpu, [number])
    # An older driver takes the call, and refuses the field.
    return values[0].value.uiVal if values and values[0].nvmlReturn == pynvml.NVML_SUCCESS else None
