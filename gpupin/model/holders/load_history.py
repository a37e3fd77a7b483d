"""A node's latest readings, and what must be remembered because readings run late.

For up to `max_lag_seconds` after a pod has ended, readings may still show its device busy. That is
stale load, and must not be taken for outside use. Devices are keyed by their series here.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from msgspec import Struct

from gpupin.model.readings import Reading
from gpupin.settings import LedgerSettings


class BusySince(Struct, frozen=True, gc=False):
    """When a device was first seen busy."""

    at: float
    seen_idle_before: bool  # if not, the load may be much older


# A node's devices are read at one time, and so can share one.
_busy_since = lru_cache(maxsize=16)(BusySince)


@dataclass(slots=True)
class EndedHolder:
    """A pod or claim that has ended. So many of the candidate devices may show its stale load."""

    at: float
    devices: int
    candidates: frozenset[str]


@dataclass(slots=True)
class LoadHistory:
    settings: LedgerSettings
    readings: dict[str, Reading] = field(default_factory=dict)
    busy: dict[str, BusySince] = field(default_factory=dict)
    ended: list[EndedHolder] = field(default_factory=list)

    def copy(self) -> "LoadHistory":
        ended = [replace(holder) for holder in self.ended]
        return LoadHistory(self.settings, dict(self.readings), dict(self.busy), ended)

    def record(self, series: str, reading: Reading) -> None:
        if not reading.is_busy(self.settings):
            self._went_idle(series)
        elif series not in self.busy:
            self._went_busy(series, _busy_since(reading.sampled_at, series in self.readings))
        self.readings[series] = reading

    def observe(self, readings: Mapping[str, Reading], now: float) -> None:
        """End a poll. An old reading stands until it is stale, in case a poll fails."""
        for series, reading in readings.items():
            self.record(series, reading)
        for series, reading in list(self.readings.items()):
            if now - reading.sampled_at > self.settings.stale_seconds:
                del self.readings[series]
                self.busy.pop(series, None)
        if self.ended:
            self._forget_old_holders(now)

    def backdate(self, series: str, went_busy_at: float) -> None:
        """Take in when a device went busy, from Prometheus' past.

        A time further back than the lag is no use: the device may have changed hands since.
        """
        if went_busy_at > self.latest_bind_time(series):
            self.busy[series] = BusySince(went_busy_at, seen_idle_before=True)

    def note_ended(self, candidates: Iterable[str], devices: int, now: float) -> None:
        if devices:
            self.ended.append(EndedHolder(now, devices, frozenset(candidates)))

    def stale_load(self, busy: Collection[str]) -> list[str]:
        """Those of these devices that look busy only because their holder has just ended."""
        stale: list[str] = []
        for holder in self.ended:
            stale += self._stale_load_of(holder, set(busy).difference(stale))
        return stale

    def was_just_held(self, series: str) -> bool:
        """Whether it is certain that a pod which has just ended had the device."""
        return any(series in e.candidates and len(e.candidates) <= e.devices for e in self.ended)

    def latest_bind_time(self, series: str) -> float:
        """A pod that was bound after this cannot be the cause of the device's load."""
        since = self.busy[series]
        if since.seen_idle_before:
            return since.at
        # The device was busy in its first reading, perhaps from outside use. So a new pod gets
        # the credit only once readings have had time to show its own device. That first reading
        # may also be stale load, on a device that a pod bound within one lag then took over.
        not_before = self.readings[series].not_before(self.settings)
        return min(not_before, since.at + self.settings.max_lag_seconds)

    def _stale_load_of(self, holder: EndedHolder, busy: Collection[str]) -> list[str]:
        """Where there are more candidates than it had devices, guess those busy the longest."""
        candidates = [series for series in holder.candidates if series in busy]
        return sorted(candidates, key=lambda s: (self.busy[s].at, s))[: holder.devices]

    def _went_idle(self, series: str) -> None:
        if series not in self.busy:
            return
        # Credit the device to the ended pod with the fewest candidate devices.
        holders = [holder for holder in self.ended if series in holder.candidates]
        uncredited = (holder for holder in holders if holder.devices)
        if likeliest := min(uncredited, key=lambda holder: len(holder.candidates), default=None):
            guessed = self._stale_load_of(likeliest, self.busy)
            if series not in guessed:
                # We had taken another device for that pod's. So that other one has the newer load.
                self.busy[guessed[0]] = self.busy[series]
            likeliest.devices -= 1
        for holder in holders:
            holder.candidates -= {series}
        del self.busy[series]

    def _went_busy(self, series: str, since: BusySince) -> None:
        self.busy[series] = since
        # A short job can end before any reading shows its load.
        if since.seen_idle_before and not any(series in each.candidates for each in self.ended):
            for holder in self.ended:
                if len(holder.candidates) < holder.devices:
                    holder.candidates |= {series}
                    break

    def _forget_old_holders(self, now: float) -> None:
        """Forget those that ended before the earliest moment that any reading can show."""
        earliest = min(
            (reading.not_before(self.settings) for reading in self.readings.values()),
            default=now - self.settings.max_lag_seconds,
        )
        unexplained = set(self.busy)
        for holder in self.ended:
            stale = self._stale_load_of(holder, unexplained)
            unexplained.difference_update(stale)
            if earliest > holder.at:
                self._redate(holder, stale)
        self.ended = [holder for holder in self.ended if earliest <= holder.at]

    def _redate(self, holder: EndedHolder, stale: Collection[str]) -> None:
        """Its candidates that are still busy may have been taken over by a later pod."""
        for series in holder.candidates & self.busy.keys():
            if series in stale:  # it was the ended pod's device, so this load is new
                self.busy[series] = BusySince(self.readings[series].sampled_at, True)
            elif self.busy[series].at < holder.at:  # or so it was, if the guess was wrong
                self.busy[series] = BusySince(holder.at, seen_idle_before=False)
