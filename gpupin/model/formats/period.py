"""Periods of time, as people type them and read them."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from gpupin.errors import GpupinError
from gpupin.text import quoted

MINUTE, HOUR, DAY = 60, 3600, 86400
MAX_DAYS = 400  # a year's report, with some time to ask for it

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)([wdhms])", re.ASCII)
_DURATION = re.compile(f"({_PART.pattern}){{1,5}}", re.ASCII)
_MONTH = re.compile(r"(\d{4})-(0[1-9]|1[0-2])", re.ASCII)


class Period(NamedTuple):
    since: float
    until: float

    @property
    def seconds(self) -> float:
        return self.until - self.since


def parse_period(since: str, until: str | None, now: float) -> Period:
    """A period that reaches into the future ends now, so that one can ask for this month.
    A month with no `until` is that whole month."""
    if not until and (month := _MONTH.fullmatch(since.strip())):
        years, index = divmod(int(month[2]), 12)
        until = f"{int(month[1]) + years:04}-{index + 1:02}"
    end = min(now, _moment("--until", until, now)) if until else now
    period = Period(_moment("--since", since, now), end)
    if period.seconds <= 0:
        limit = f"--until {quoted(until)}" if until and end < now else "now"
        raise GpupinError(f"--since {quoted(since)} is not before {limit}")
    if period.seconds > MAX_DAYS * DAY or period.since < 0:
        raise GpupinError(f"--since {quoted(since)} is too early: ask for up to {MAX_DAYS} days")
    return period


def timestamp(moment: float) -> str:
    """As Kubernetes writes one."""
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def duration(seconds: float) -> str:
    """In the two largest units, as kubectl writes an age: 3d4h, 12m."""
    parts: list[str] = []
    left = round(seconds)
    for unit in "dhms":
        amount, left = divmod(left, _UNITS[unit])
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"


def parse_duration(text: str) -> float | None:
    """The seconds in a text such as 7d or 1h30m."""
    if not _DURATION.fullmatch(text.strip()):
        return None
    return sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))


def _moment(flag: str, text: str, now: float) -> float:
    if (seconds := parse_duration(text)) is not None:
        return now - seconds
    try:
        moment = datetime.fromisoformat(text.strip() + "-01" * bool(_MONTH.fullmatch(text.strip())))
    except ValueError:
        raise GpupinError(
            f"{flag} {quoted(text)} is neither a duration in w, d, h, m or s, such as 7d or 1h30m, "
            "nor a month, date or time, such as 2026-03, 2026-03-01 or 2026-03-01T08:00+01:00"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
