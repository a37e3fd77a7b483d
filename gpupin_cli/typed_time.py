"""Dates and times as people type them, and as they are echoed."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

from dateutil import parser, tz
from dateutil.relativedelta import relativedelta

from gpupin.errors import GpupinError
from gpupin.model.formats.period import parse_duration
from gpupin.model.reservations.terms import YEARS, time_zone
from gpupin.text import quoted

MAX_CHARACTERS = 100
EXAMPLES = 'Write it like "2027-01-11 08:00", "Jan 11 8am", "monday 9:00", tomorrow or "in 2h".'
_DAYS_AHEAD = {"today": 0, "tomorrow": 1}
_FILLERS = re.compile(r"^(next|on)\s+|\b(UTC|GMT)(?=[+-])", re.IGNORECASE)  # dateutil inverts UTC+1


def read_time(flag: str, text: str, zone: ZoneInfo, now: datetime, after: datetime) -> datetime:
    """What the text leaves out is chosen so that it is the first such time from `after` on."""
    try:
        moment = _read(" ".join(text[: MAX_CHARACTERS + 1].split()), zone, now, after)
    except (ValueError, OverflowError) as error:
        cause = "is no date or time" if isinstance(error, parser.ParserError) else error
        raise GpupinError(f"{flag} {quoted(text)} {cause}. {EXAMPLES}") from None
    return moment.astimezone(UTC).replace(microsecond=0)


def in_zone(moment: datetime | float, zone: ZoneInfo) -> str:
    at = datetime.fromtimestamp(moment, UTC) if isinstance(moment, int | float) else moment
    return f"{at.astimezone(zone):%a %Y-%m-%d %H:%M %Z}"


def _read(text: str, zone: ZoneInfo, now: datetime, after: datetime) -> datetime:
    if len(text) > MAX_CHARACTERS or re.fullmatch(r"\d{1,7}", text):
        raise parser.ParserError
    if text.lower() == "now":
        return now
    if (seconds := parse_duration(re.sub(r"^(in |\+)", "", text.lower()))) is not None:
        return now + timedelta(seconds=seconds)
    *words, last = text.split(" ")
    if re.match(r"[A-Za-z]+/[A-Za-z]", last):
        text, zone = " ".join(words), time_zone(last)
    first, _, rest = text.partition(" ")
    if first.lower() in _DAYS_AHEAD:
        day = now.astimezone(zone) + timedelta(days=_DAYS_AHEAD[first.lower()])
        text = f"{day:%Y-%m-%d} {rest}"
    moment = _first_from(_FILLERS.sub("", text), zone, after.astimezone(zone))
    if not tz.datetime_exists(moment):
        raise ValueError(f"does not exist in {zone}, since the clocks go forward then")
    if moment.year not in YEARS:
        raise ValueError(f"is in the year {moment.year}")
    return moment


def _first_from(text: str, zone: ZoneInfo, after: datetime) -> datetime:
    midnight = after.replace(hour=0, minute=0, second=0, microsecond=0)

    def zone_named(name: str | None, offset: int | None) -> tzinfo:
        if offset is not None:
            return timezone(timedelta(seconds=offset))
        if name in (None, *(midnight.replace(month=m, day=1).tzname() for m in (1, 7))):
            return zone
        raise ValueError(f"names the zone {name}, which may mean several; use --time-zone")

    def parse(default: datetime, *, dayfirst: bool = False) -> datetime:
        return parser.parse(text, default=default, tzinfos=zone_named, dayfirst=dayfirst)

    moment = parse(midnight)
    if re.search(r"(?<![\d.:/-])\d\d?[./-]\d", text) and parse(midnight, dayfirst=True) != moment:
        raise ValueError("could have the day or the month first")
    if moment >= after or moment == midnight:
        return moment
    # It has only a time of day or a weekday; or it has no year.
    later = parse(midnight + timedelta(days=1))
    if timedelta() < later - moment <= timedelta(days=7):
        return later
    return parse(midnight + relativedelta(years=1)) if moment < midnight else moment
