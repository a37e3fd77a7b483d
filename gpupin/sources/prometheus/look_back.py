"""Finds in Prometheus since when devices have been idle, or in outside use.

Nothing is kept anywhere else, so a command and a restarted server give the same answer.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

from gpupin.model.cluster.devices import Device
from gpupin.settings import IdleSettings, LedgerSettings
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.dcgm_queries import (
    Metrics,
    Poll,
    is_busy,
    mean_memory_percent,
    mean_percent,
    promql_duration,
)
from gpupin.sources.prometheus.series import DEVICE_LABELS
from gpupin.sources.prometheus.usage import HELD

# One round looks back over so many idle windows, which is a day by default. The first has steps a
# tenth as long, since a few minutes matter only in the recent past.
STEPS_PER_ROUND = 144
MAX_ROUNDS = 31
FINE_STEPS = 10
DEVICES_PER_QUERY = 32  # keeps the URL under the 8 KiB that proxies allow
FIRST_DIGITS = slice(4, 10)

Earliest = Mapping[Device, float]  # for each device, how far back it is worth looking
Times = Iterator[tuple[str, float]]  # by series; one for which Prometheus has nothing is left out


class LookBack:
    def __init__(self, dcgm: Dcgm, ledger: LedgerSettings, idle: IdleSettings) -> None:
        self._dcgm, self._ledger, self._idle = dcgm, ledger, idle

    def idle_since(self, devices: Earliest, now: float) -> Times:
        """The start of the unbroken run of windows in which each was idle."""
        window = self._idle.idle_seconds
        for batch in _batches(devices):
            for device, since in self._since(batch, self._is_working, window, now).items():
                yield device.series, min(since, now - window)

    def outside_since(self, devices: Earliest, now: float) -> Times:
        """Since when each has been busy, with no pod that held it."""
        for batch in _batches(devices):
            if busy_since := self._since(batch, self._is_quiet, 0, now):
                last_held = self._last_held(busy_since, now - min(busy_since.values()), now)
                for device, since in busy_since.items():
                    yield device.series, max(since, last_held.get(device.uuid, 0))

    def _since(
        self, devices: Earliest, ended_by: Callable[[Metrics], str], window: float, now: float
    ) -> dict[Device, float]:
        """Go back round by round, until `ended_by` holds or the device's series begin."""
        since: dict[Device, float] = {}
        open_ended, until = list(devices), now
        for step in self._steps():
            length = step * STEPS_PER_ROUND
            gpus = _pattern(device.parent or device.uuid for device in open_ended)
            # The empty alternative lets through exporters that spell the label `uuid`.
            metrics = self._dcgm.metrics.where(f'UUID=~"{gpus}|"')
            first = self._times("min", _has_series(metrics), length, step, until)
            last = self._times("max", ended_by(metrics), length, step, until)
            until -= length
            seen = [device for device in open_ended if device.series in first]
            for device in seen:
                ended = last.get(device.series)
                since[device] = min(now, ended + step) - window if ended else first[device.series]
            open_ended = [d for d in seen if d.series not in last and devices[d] < until]
            if not open_ended:
                break
        return since

    def _last_held(self, devices: Iterable[Device], seconds: float, now: float) -> dict[str, float]:
        """By UUID, from the extenders' metric."""
        step = max(self._idle.idle_seconds / FINE_STEPS, seconds / STEPS_PER_ROUND)
        metrics = self._dcgm.metrics.where(f'uuid=~"{_pattern(d.uuid for d in devices)}"')
        return self._times("max", metrics.selector(HELD), seconds + step, step, now)

    def _steps(self) -> list[float]:
        window = self._idle.idle_seconds
        return [window / FINE_STEPS, *[window] * (MAX_ROUNDS - 1)]

    def _times(
        self, which: str, promql: str, seconds: float, step: float, until: float
    ) -> dict[str, float]:
        """The first (`min`) or last (`max`) time at which each device is in the result."""
        per_device = f"max by ({DEVICE_LABELS}) ({promql})"
        times = f"timestamp({per_device})[{promql_duration(seconds)}:{promql_duration(step)}]"
        found = Poll(self._dcgm.prometheus).series(f"{which}_over_time({times})", at=until)
        return {series.key: series.value for series in found}

    def _is_working(self, metrics: Metrics) -> str:
        """The opposite of `waste.is_idle`, in PromQL."""
        window, limit = self._idle.idle_seconds, self._idle.idle_percent
        use = f"({mean_percent(metrics, window)})"
        fills_memory = f"({mean_memory_percent(metrics, window)}) >= {limit}"
        some_use = f"{use} > {self._ledger.busy_percent}"
        return f"{use} >= {limit} or ({some_use} and on ({DEVICE_LABELS}) {fills_memory})"

    def _is_quiet(self, metrics: Metrics) -> str:
        busy = is_busy(metrics, self._ledger)
        return f"({_has_series(metrics)}) unless on ({DEVICE_LABELS}) {busy}"


def _has_series(metrics: Metrics) -> str:
    return " or ".join(metrics.signs_of_use)


def _batches(devices: Earliest) -> Iterator[Earliest]:
    items = list(devices.items())
    for start in range(0, len(items), DEVICES_PER_QUERY):
        yield dict(items[start : start + DEVICES_PER_QUERY])


def _pattern(uuids: Iterable[str]) -> str:
    """Matches these UUIDs, and few others."""
    return f"(GPU|MIG)-({'|'.join(sorted({uuid[FIRST_DIGITS] for uuid in uuids}))}).*"
