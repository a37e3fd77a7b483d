"""A node's recent readings, and the memory that it takes to read them although they run late."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from msgspec import Struct

from gpupin.model.readings import Reading
from gpupin.settings import LedgerSettings


class Onset(Struct, frozen=True, gc=False):
    """When a device was first seen busy. Not `witnessed` if it was never seen idle before."""

    at: float
    witnessed: bool


@dataclass(slots=True)
class Release:
    """A holder has ended: `devices` of the `suspects` may go on looking busy for one lag."""

    at: float
    devices: int
    suspects: frozenset[str]


@dataclass(slots=True)
class History:
    settings: LedgerSettings
    readings: dict[str, Reading] = field(default_factory=dict)
    busy: dict[str, Onset] = field(default_factory=dict)
    releases: list[Release] = field(default_factory=list)

    def copy(self) -> "History":
        releases = [replace(release) for release in self.releases]
        return History(self.settings, dict(self.readings), dict(self.busy), releases)

    def observe(self, readings: Mapping[str, Reading], now: float) -> None:
        """Take in new readings. An old one stands until it is stale, so a blip loses nothing."""
        for series, reading in readings.items():
            if not reading.is_busy(self.settings):
                self._saw_idle(series)
            elif series not in self.busy:
                self._saw_busy(series, Onset(reading.sampled_at, series in self.readings))
            self.readings[series] = reading
        for series, reading in list(self.readings.items()):
            if now - reading.sampled_at > self.settings.stale_seconds:
                del self.readings[series]
                self.busy.pop(series, None)
        if self.releases:
            self._expire_releases(now)

    def recall(self, series: str, turned_busy_at: float) -> None:
        """Take in an onset from before the first look.

        An old one says no more than the lag does: the device may have changed hands since.
        """
        if turned_busy_at > self.bound_by(series):
            self.busy[series] = Onset(turned_busy_at, witnessed=True)

    def release(self, suspects: Iterable[str], devices: int, now: float) -> None:
        if devices:
            self.releases.append(Release(now, devices, frozenset(suspects)))

    def echoes(self, candidates: Collection[str]) -> list[str]:
        """The candidates that look busy only because a holder has just ended."""
        echoes: list[str] = []
        for release in self.releases:
            echoes += self._echoes_of(release, set(candidates).difference(echoes))
        return echoes

    def bound_by(self, series: str) -> float:
        """The latest moment at which a pod can have been bound, and still cause this load."""
        onset = self.busy[series]
        if onset.witnessed:
            return onset.at
        # Load that was there at the first look may be old and foreign, so a young pod is not
        # believed until readings have had time to show its own device. For one lag after that
        # look it may also be an echo, on a device that the next pod then takes over.
        not_before = self.readings[series].not_before(self.settings)
        return min(not_before, onset.at + self.settings.max_lag_seconds)

    def _echoes_of(self, release: Release, candidates: Collection[str]) -> list[str]:
        busy = [series for series in release.suspects if series in candidates]
        return sorted(busy, key=lambda series: (self.busy[series].at, series))[: release.devices]

    def _saw_idle(self, series: str) -> None:
        if series not in self.busy:
            return
        suspecting = [release for release in self.releases if series in release.suspects]
        # One device has gone quiet, so one echo has faded: that of the surest release.
        owing = (release for release in suspecting if release.devices)
        if surest := min(owing, key=lambda release: len(release.suspects), default=None):
            # Which suspect was the echo was a guess. If wrong, the two onsets were swapped.
            guessed = self._echoes_of(surest, self.busy)
            if series not in guessed:
                self.busy[guessed[0]] = self.busy[series]
            surest.devices -= 1
        for release in suspecting:
            release.suspects -= {series}
        del self.busy[series]

    def _saw_busy(self, series: str, onset: Onset) -> None:
        self.busy[series] = onset
        # A short job can end before any reading shows it.
        if onset.witnessed and not any(series in r.suspects for r in self.releases):
            for release in self.releases:
                if len(release.suspects) < release.devices:
                    release.suspects |= {series}
                    break

    def _expire_releases(self, now: float) -> None:
        oldest = min(
            (reading.not_before(self.settings) for reading in self.readings.values()),
            default=now - self.settings.max_lag_seconds,
        )
        unclaimed = set(self.busy)
        for release in self.releases:
            echoes = self._echoes_of(release, unclaimed)
            unclaimed.difference_update(echoes)
            if oldest > release.at:
                # No echo after all, but new load, which a pod bound since then may explain.
                for series in echoes:
                    self.busy[series] = Onset(self.readings[series].sampled_at, witnessed=True)
        self.releases = [release for release in self.releases if oldest <= release.at]
