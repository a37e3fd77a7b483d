"""Reads what a reservation's spec has as text. A mistake raises an error that says what to do."""

import math
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from gpupin.errors import GpupinError
from gpupin.model.cluster.selector_annotations import MIN_MEMORY, MODEL, NVLINK, read_selector
from gpupin.model.cluster.selectors import Selector
from gpupin.model.formats.period import DAY, MAX_DAYS, Period, parse_duration
from gpupin.model.formats.reservation import CountSelector, Repeat, Spec
from gpupin.text import quoted

# A CronJob takes these too.
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
YEARS = range(2000, 2200)
_FIELD_OF = {MODEL: "model", MIN_MEMORY: "minMemory"}


class Terms(NamedTuple):
    spec: Spec
    notice_seconds: float
    selector: Selector

    def periods(self, after: float) -> Iterator[Period]:
        """Those that end after that time, in order. Without a start it is 0, without an end inf."""
        spec = self.spec
        first = spec.start.timestamp() if spec.start else 0
        last = spec.end.timestamp() if spec.end else math.inf
        if last <= max(first, after):
            return
        repeats = _repeats(spec.repeat, max(first, after)) if spec.repeat else [Period(first, last)]
        for since, until in repeats:
            if since >= last:
                return
            yield Period(max(since, first), min(until, last))


@lru_cache(maxsize=1024)
def terms_of(spec: Spec) -> Terms:
    for moment in filter(None, (spec.start, spec.end)):
        if moment.year not in YEARS:
            raise GpupinError(
                f"it names the year {moment.year}. For no limit, leave that time out."
            )
    if spec.start and spec.end and spec.end <= spec.start:
        raise GpupinError("its end is not after its start. Set a later end, or none.")
    if spec.repeat and next(_repeats(spec.repeat, 0), None) is None:
        raise GpupinError(f"repeat.schedule {quoted(spec.repeat.schedule)} never comes. Change it.")
    return Terms(spec, _seconds("notice", spec.notice), _selector(spec.selector))


def overlap(a: Period, b: Period) -> bool:
    return a.since < b.until and b.since < a.until


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise GpupinError(
            f"{quoted(name)} is no time zone. Write one such as Europe/Berlin or America/New_York."
        ) from None


def _repeats(repeat: Repeat, after: float) -> Iterator[Period]:
    """A start that a change of the clocks skips comes right after the change. One that the change
    repeats comes once. The duration is elapsed time."""
    seconds = _seconds("repeat.duration", repeat.duration)
    if not seconds:
        raise GpupinError("repeat.duration is zero. Write one such as 3h.")
    schedule = _MACROS.get(repeat.schedule.strip(), repeat.schedule).replace("?", "*")
    earliest = datetime.fromtimestamp(after - seconds, time_zone(repeat.time_zone))
    try:
        if len(schedule.split()) != 5:
            raise CronSimError("It does not have five fields")
        starts = CronSim(schedule, earliest)
    except CronSimError as error:
        raise GpupinError(
            f"repeat.schedule {quoted(repeat.schedule)} cannot be read ({str(error).lower()}). "
            'Write minute, hour, day, month and weekday, as in a CronJob: "0 9 * * TUE".'
        ) from None
    periods = (Period(start.timestamp(), start.timestamp() + seconds) for start in starts)
    return (period for period in periods if period.until > after)


def _seconds(field: str, text: str) -> float:
    seconds = parse_duration(text)
    if seconds is None or seconds > MAX_DAYS * DAY:
        raise GpupinError(
            f"{field} {quoted(text)} is no duration of up to {MAX_DAYS} days. "
            "Write one such as 30m, 1h30m or 2d."
        )
    return seconds


def _selector(given: CountSelector) -> Selector:
    nvlink = "required" if given.nvlink else ""
    selector = read_selector({MODEL: given.model, MIN_MEMORY: given.min_memory, NVLINK: nvlink})
    for problem in selector.problems:
        raise GpupinError(
            f"selector.{_FIELD_OF[problem.annotation]} {problem.cause}. {problem.remedy}"
        )
    return selector
