"""A node's latest readings, and what must be remembered because readings run late.

For up to `max_lag_seconds` after a pod has ended, readings may still show its device busy. That is
stale load, and must not be taken for outside use. Devices are keyed by their series here.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from msgspec import Struct

from gpupin.model.cluster.readings import Reading
from gpupin.settings import LedgerSettings


class BusySince(Struct, frozen=True, gc=False):
    """When a device's present load began."""

    first_seen: float
    # Later than `first_seen` if a holder has ended since. The next pod can have taken the device
    # over with no idle reading in between.
    at_the_latest: float
    may_be_old_outside_use: bool = False
    since_first_reading: bool = False  # and no holder is known to have ended since


# A node's devices are read at the same time, so they can share one object, which saves memory.
_busy_since = lru_cache(maxsize=16)(BusySince)


@dataclass(slots=True, eq=False)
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
    ended: list[EndedHolder] = field(default_factory=list)  # the first to end first
    # The last reading of each lost device, which alone still names the pod that has it.
    of_lost: tuple[Reading, ...] = ()
    # Since `take_news`, readings may have changed what is known of any moment after this.
    _news_after: float = math.inf

    def copy(self) -> "LoadHistory":
        ended = [replace(holder) for holder in self.ended]
        return LoadHistory(self.settings, dict(self.readings), dict(self.busy), ended, self.of_lost)

    def record(self, series: str, reading: Reading) -> None:
        old, was_busy = self.readings.get(series), series in self.busy
        if not (is_busy := reading.is_busy(self.settings)):
            self._went_idle(series)
        elif not was_busy:
            self._went_busy(series, reading.sampled_at)
        self.readings[series] = reading
        if old and is_busy == was_busy and old.describes_the_same(reading):
            older = old if old.sampled_at < reading.sampled_at else reading
            self._news_after = min(self._news_after, older.not_before(self.settings))
        else:
            self._news_after = -math.inf

    def observe(
        self, readings: Mapping[str, Reading], now: float, lost: Collection[str] = ()
    ) -> None:
        """End a poll. An old reading stands until it is stale, in case a poll fails."""
        if self.of_lost or self.ended:
            self._news_after = -math.inf
        self.of_lost = tuple(each for each in self.of_lost if each.series in lost)
        for series, reading in readings.items():
            self.record(series, reading)
        for series, reading in list(self.readings.items()):
            if now - reading.sampled_at > self.settings.stale_seconds:
                del self.readings[series]
                self.of_lost += (reading,) * (series in lost)
                self.busy.pop(series, None)
                self._news_after = -math.inf
        if self.ended:
            self._forget_old_holders(now)

    def take_news(self, bind_times: Iterable[float]) -> bool:
        """Whether the polls since the last call can have changed the node's state. Readings that
        are only newer still tell more of pods and load that came after the old ones."""
        after, self._news_after = self._news_after, math.inf
        beginnings = (
            each.at_the_latest for each in self.busy.values() if each.may_be_old_outside_use
        )
        return after == -math.inf or any(at > after for at in (*bind_times, *beginnings))

    def naming_holders(self, series: str) -> Reading | None:
        of_lost = (each for each in reversed(self.of_lost) if each.series == series)
        return self.readings.get(series) or next(of_lost, None)

    def backdate(self, series: str, went_busy_at: float) -> None:
        """Take in when a device went busy, from Prometheus' past.

        A time further back than the lag is no use: the device may have changed hands since.
        """
        if went_busy_at > self.latest_bind_time(series):
            self.busy[series] = BusySince(went_busy_at, went_busy_at)

    def note_ended(
        self, candidates: Collection[str], devices: int, now: float, *, beside_outside_use: bool
    ) -> None:
        """Note that a holder has ended which had so many `devices` among the `candidates`.

        `beside_outside_use` says that more of the candidates are busy than pods can account for.
        """
        if candidates:
            self.ended.append(EndedHolder(now, devices, frozenset(candidates)))
            for series in self.busy.keys() & candidates:
                first_seen, latest = self.busy[series].first_seen, self._taken_over_by(now)
                self.busy[series] = _busy_since(first_seen, latest, beside_outside_use)

    def stale_load(self, busy: Collection[str]) -> list[str]:
        """As many of these devices as can look busy only because their holder has just ended.

        Given the choice, those that were busy first, since a running pod may explain the others.
        """
        if not self.ended:
            return []
        matched: dict[EndedHolder, list[str]] = {holder: [] for holder in self.ended}
        oldest_first = sorted(busy, key=lambda series: (self.busy[series].first_seen, series))
        return [series for series in oldest_first if _match(series, matched, tried=set())]

    def latest_bind_time(self, series: str) -> float:
        """The latest time at which a pod can have been bound, if it causes this device's load."""
        since = self.busy[series]
        if since.may_be_old_outside_use:
            # A new pod gets the credit only once readings have had time to show its own device.
            return min(since.at_the_latest, self.readings[series].not_before(self.settings))
        return since.at_the_latest

    def latest_bind_time_to_guess_by(self, series: str) -> float:
        """The same, for a pod that is not known to have the device. Load that was there from the
        start is not put down to a pod that came later, or that pod's own GPU would look free."""
        since, latest = self.busy[series], self.latest_bind_time(series)
        return min(latest, since.first_seen) if since.since_first_reading else latest

    def _taken_over_by(self, ended_at: float) -> float:
        """The latest time at which another pod can have taken over an ended holder's device
        unseen. After a longer pause, some reading would have shown the device idle."""
        return ended_at + self.settings.max_lag_seconds

    def _went_idle(self, series: str) -> None:
        since = self.busy.pop(series, None)
        if since and since.may_be_old_outside_use:
            # This was an ended holder's device. Take it off that holder's count, or the holder
            # would now seem to explain the outside use. Readings catch up with the holders in the
            # order in which they ended.
            holders = (each for each in self.ended if each.devices and series in each.candidates)
            if first := next(holders, None):
                first.devices -= 1

    def _went_busy(self, series: str, at: float) -> None:
        # A first reading may be the stale load of a holder that ended before the ledger started.
        is_first = series not in self.readings
        ends = [at] if is_first else [each.at for each in self.ended if series in each.candidates]
        at_the_latest = max([at, *map(self._taken_over_by, ends)])
        self.busy[series] = _busy_since(at, at_the_latest, is_first, is_first)

    def _forget_old_holders(self, now: float) -> None:
        """Forget those that ended before the earliest moment that any reading can show."""
        earliest = min(
            (reading.not_before(self.settings) for reading in self.readings.values()),
            default=now - self.settings.max_lag_seconds,
        )
        self.ended = [holder for holder in self.ended if earliest <= holder.at]


def _match(series: str, matched: dict[EndedHolder, list[str]], tried: set[EndedHolder]) -> bool:
    """Give the device to a holder that has too few, or to one that can pass another device on.

    This is the augmenting path of a bipartite matching, so a first choice never costs a later one.
    """
    for holder, devices in matched.items():
        if series in holder.candidates and holder not in tried:
            tried.add(holder)
            if len(devices) < holder.devices:
                devices.append(series)
                return True
            for position, other in enumerate(devices):
                if _match(other, matched, tried):
                    devices[position] = series
                    return True
    return False
