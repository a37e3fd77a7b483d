"""What Prometheus says of a device."""

import math
import re
from functools import lru_cache
from operator import attrgetter

from msgspec import Struct

from gpupin.model.cluster.devices import series_key
from gpupin.model.formats.signals import Signals
from gpupin.settings import LedgerSettings

# A MIG profile names its size in compute units: `3g.40gb` and `1c.3g.40gb` both have three.
SLICE_SIZES = range(1, 9)
# The driver's own memory grows with a slice, by up to this much for each unit: 128 MiB on an idle
# 2g of an RTX PRO 6000. It stands in for what a device shows when empty, until that is known.
MAX_DRIVER_MIB_PER_UNIT = 64
# An empty device's figure wavers by a few MiB. The smallest process seen took 62.
NOISE_MIB = 16
_DESCRIPTION = attrgetter("pods", "host", "model", "profile", "signals")


def profile_pattern(size: int) -> str:
    """Matches the MIG profiles of that size, in Python and in PromQL alike."""
    return f"([0-9]c[.])?{size}g[.].*"


def most_when_empty(size: int) -> int:
    """The most that an empty MIG slice of that size is taken to show, without the agent's word."""
    return MAX_DRIVER_MIB_PER_UNIT * size + NOISE_MIB if size else 0


@lru_cache(maxsize=64)
def _size_of(profile: str | None) -> int:
    """0 for a whole GPU."""
    return next((n for n in SLICE_SIZES if re.fullmatch(profile_pattern(n), profile or "")), 0)


class Reading(Struct, gc=False):
    """None is unknown, never zero."""

    gpu_uuid: str
    gpu_instance: int | None = None
    sampled_at: float = 0  # when it was scraped; the values may be a whole lag older
    memory_mib: float | None = None
    percent: float | None = None
    pods: tuple[str, ...] = ()  # `namespace/name` from the series' labels, the exporter's too
    host: str | None = None
    model: str | None = None
    profile: str | None = None
    signals: Signals | None = None  # of the whole GPU, if it shows any
    empty_mib: float | None = None  # what NVML shows in use with no process on it
    lowest_mib: float | None = None  # the least that Prometheus has lately seen in use

    @property
    def series(self) -> str:
        return series_key(self.gpu_uuid, self.gpu_instance)

    def describes_the_same(self, other: "Reading") -> bool:
        """Whether it differs only in its time and its load."""
        return _DESCRIPTION(self) == _DESCRIPTION(other)

    def is_busy(self, settings: LedgerSettings) -> bool:
        memory, percent = self.memory_mib or 0, self.percent or 0
        return percent > settings.busy_percent or memory > self.idle_memory_mib(settings)

    def idle_memory_mib(self, settings: LedgerSettings) -> float:
        """The most memory that the device shows in use while it is idle."""
        if self.empty_mib is not None:
            empty = self.empty_mib + NOISE_MIB
        else:  # it may never have been empty in all that time, so that can only lower the guess
            lowest = math.inf if self.lowest_mib is None else self.lowest_mib + NOISE_MIB
            empty = min(lowest, most_when_empty(_size_of(self.profile)))
        return max(settings.busy_memory_mib, empty)

    @property
    def may_be_empty(self) -> bool:
        """Whether it takes the device's past to tell."""
        return NOISE_MIB < (self.memory_mib or 0) <= most_when_empty(_size_of(self.profile))

    def not_before(self, settings: LedgerSettings) -> float:
        """The earliest moment that this reading can show."""
        return self.sampled_at - settings.max_lag_seconds


class Average(Struct, frozen=True, gc=False):
    """A device's use over the idle window."""

    percent: float
    memory_percent: float | None  # None for a card that reports no memory, such as a GB10
