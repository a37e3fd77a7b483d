"""The one rule for a GPU's health. NVML and dcgm-exporter give it the same signals."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.cluster.taints import Taint
from gpupin.model.formats import keys
from gpupin.model.formats.signals import Signals, Xid


class Status(StrEnum):
    HEALTHY = "healthy"
    DEGRADED = "degraded"  # it stays in use
    SICK = "sick"  # it gets no new pod


class Action(StrEnum):
    """What an admin should do, from the least to the most."""

    RESET = "reset"
    REBOOT = "reboot"
    REPLACE = "replace"

    @property
    def advice(self) -> str:
        return {
            Action.RESET: "reset the GPU",
            Action.REBOOT: "reboot the node",
            Action.REPLACE: "replace the GPU",
        }[self]


class Health(Struct, frozen=True, gc=False):
    """One fault of a GPU. The worst one is the GPU's health."""

    status: Status = Status.HEALTHY
    reason: str | None = None  # one of a few words that never change, for metrics
    cause: str | None = None  # the same for people, with figures
    action: Action | None = None
    since: int | None = None  # in Unix seconds, where that is known

    @property
    def is_sick(self) -> bool:
        return self.status is Status.SICK

    @property
    def summary(self) -> str:
        """Completes "the GPU is ..."."""
        advice = f"; {self.action.advice}" if self.action else ""
        return f"{self.status} ({self.cause}{advice})" if self.cause else self.status

    @property
    def occurrence(self) -> str:
        """What `gpupin recover` stores. It differs when the fault comes again, or grows.

        So a cause that is reworded brings back the faults that were dismissed.
        """
        return f"{self.cause}" + (f" at {self.since}" if self.since else "")


HEALTHY = Health()
LOST = Health(Status.SICK, "lost", "NVML no longer shows it", Action.REBOOT)
REPLACED = Health(Status.SICK, "replaced", "another card is in its slot")
FAULTY = Health(Status.SICK, "device-plugin", "the device plugin reports it", Action.RESET)

# After NVIDIA's XID catalogue. Any other code is an application's own fault, or harmless.
_XID_KINDS = {
    "uncorrectable memory error": ((48, 95, 140), Status.SICK, Action.RESET),
    "memory remapping failed": ((64,), Status.SICK, Action.RESET),
    "stopped responding": ((46, 62, 119, 120, 158), Status.SICK, Action.RESET),
    "hardware error": ((110, 136, 143, 155, 156), Status.SICK, Action.RESET),
    "fell off the bus": ((79,), Status.SICK, Action.REBOOT),
    # NVIDIA advises a reset, but an application can cause it, and the device plugin ignores it.
    "context switch timed out": ((109,), Status.DEGRADED, Action.RESET),
    "NVLink error": ((74, *range(144, 151)), Status.DEGRADED, Action.RESET),
}
HARDWARE_XIDS = {
    code: (name, status, action)
    for name, (codes, status, action) in _XID_KINDS.items()
    for code in codes
}


def faults(sources: Iterable[Signals], dismissed: Collection[str] = ()) -> list[Health]:
    """All that the sources show, but for the occurrences that an admin has dismissed."""
    found = (fault for signals in sources for fault in _faults(signals))
    return [fault for fault in found if fault.occurrence not in dismissed]


def of_taints(taints: Iterable[Taint]) -> Iterator[Health]:
    """NVIDIA's DRA driver has taken the device out of use, whatever gpupin makes of the XID."""
    for taint in taints:
        if taint.key == keys.DRA_LOST_TAINT:
            yield replace(LOST, cause="the DRA driver has lost it")
        elif taint.key == keys.DRA_XID_TAINT:
            known = HARDWARE_XIDS.get(int(taint.value)) if taint.value.isdecimal() else None
            cause = f"the DRA driver reports XID {taint.value}" + (f", {known[0]}" if known else "")
            yield Health(Status.SICK, "xid", cause, known[2] if known else Action.RESET)


def lost(exported: Signals | None) -> Health:
    """With the XID that it has left behind, which says why."""
    codes = [xid.code for xid in (exported.xids if exported else ()) if xid.code in HARDWARE_XIDS]
    if not codes:
        return LOST
    after = ", ".join(f"XID {code}, {HARDWARE_XIDS[code][0]}" for code in codes)
    return replace(LOST, cause=f"{LOST.cause}, after {after}")


def to_dismiss(sources: Sequence[Signals]) -> tuple[str, ...]:
    """The occurrences that the sources show, and those that their XIDs will turn into with age."""
    aged = Signals(xids=tuple(Xid(xid.code) for signals in sources for xid in signals.xids))
    return tuple(dict.fromkeys(fault.occurrence for fault in faults([*sources, aged])))


def worst(found: Iterable[Health]) -> Health:
    """Of equally bad faults, the one that takes the most to mend."""
    statuses, actions = list(Status), [None, *Action]

    def gravity(fault: Health) -> tuple[int, int]:
        return statuses.index(fault.status), actions.index(fault.action)

    return max(found, key=gravity, default=HEALTHY)


def _faults(signals: Signals) -> Iterator[Health]:
    sick, degraded, since = Status.SICK, Status.DEGRADED, signals.since
    yield from (_of_xid(xid) for xid in signals.xids if xid.code in HARDWARE_XIDS)
    if signals.remap_failed:
        cause = "bad memory could not be remapped"
        yield Health(sick, "remap-failed", cause, Action.REPLACE, since)
    if count := signals.uncorrectable_errors:
        cause = f"{count} uncorrectable memory error{'s' * (count > 1)}"
        yield Health(sick, "memory-errors", cause, Action.RESET, since)
    if signals.needs_reboot:
        yield Health(sick, "needs-recovery", "the driver asks for a reboot", Action.REBOOT, since)
    if signals.needs_reset:
        yield Health(sick, "needs-recovery", "the driver asks for a reset", Action.RESET, since)
    if signals.unreadable:
        yield Health(sick, "unreadable", "NVML cannot read it", Action.RESET, since)
    if signals.remap_pending:
        cause = "bad memory waits to be remapped"
        yield Health(degraded, "remap-pending", cause, Action.RESET, since)
    if count := signals.remapped_rows:
        cause = f"{count} memory row{'s' * (count > 1)} remapped after uncorrectable errors"
        yield Health(degraded, "remapped-rows", cause, None, since)


def _of_xid(xid: Xid) -> Health:
    """dcgm-exporter shows an XID even after a repair, so an old one keeps no GPU out of use."""
    name, status, action = HARDWARE_XIDS[xid.code]
    if xid.at is None:
        return Health(Status.DEGRADED, "old-xid", f"an old XID {xid.code}, {name}", action)
    return Health(status, "xid", f"XID {xid.code}, {name}", action, xid.at)
