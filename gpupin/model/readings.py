"""What Prometheus says of a device."""

import re
from functools import lru_cache

from msgspec import Struct

from gpupin.model.devices import series_key
from gpupin.model.health import Signals
from gpupin.settings import LedgerSettings

# A MIG profile names its size in compute units: `3g.40gb` and `1c.3g.40gb` both have three.
SLICE_SIZES = range(1, 9)
# The driver's own memory grows with the slice. Idle on an A100 80GB, the most that we have
# seen, 1g shows 36 MiB, 2g shows 71 and 3g shows 107.
DRIVER_MIB_PER_UNIT = 36


def profile_pattern(size: int) -> str:
    """Matches the MIG profiles of that size, in Python and in PromQL alike."""
    return f"([0-9]c[.])?{size}g[.].*"


def idle_memory_mib(settings: LedgerSettings, size: int = 1) -> float:
    """The most memory that an idle device shows. A whole GPU counts as size 1."""
    return settings.busy_memory_mib + DRIVER_MIB_PER_UNIT * (size - 1)


@lru_cache(maxsize=64)
def _size_of(profile: str | None) -> int:
    return next((n for n in SLICE_SIZES if re.fullmatch(profile_pattern(n), profile or "")), 1)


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

    @property
    def series(self) -> str:
        return series_key(self.gpu_uuid, self.gpu_instance)

    def is_busy(self, settings: LedgerSettings) -> bool:
        memory, percent = self.memory_mib or 0, self.percent or 0
        return percent > settings.busy_percent or memory > self.idle_memory_mib(settings)

    def idle_memory_mib(self, settings: LedgerSettings) -> float:
        return idle_memory_mib(settings, _size_of(self.profile))

    def not_before(self, settings: LedgerSettings) -> float:
        """The earliest moment that this reading can show."""
        return self.sampled_at - settings.max_lag_seconds


class Average(Struct, frozen=True, gc=False):
    """A device's use over the idle window."""

    percent: float
    memory_percent: float | None  # None for a card that reports no memory, such as a GB10
