"""What Prometheus says of a device."""

from msgspec import Struct

from gpupin.settings import LedgerSettings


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

    def is_busy(self, settings: LedgerSettings) -> bool:
        memory, percent = self.memory_mib or 0, self.percent or 0
        return memory > settings.busy_memory_mib or percent > settings.busy_percent

    def not_before(self, settings: LedgerSettings) -> float:
        """The earliest moment that this reading can show."""
        return self.sampled_at - settings.max_lag_seconds


class Average(Struct, frozen=True):
    """A device's use over the idle window."""

    percent: float
    memory_percent: float
