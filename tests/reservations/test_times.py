"""When a reservation is in force, and times as people type them."""

import itertools
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec
import pytest

from gpupin.errors import GpupinError
from gpupin.model.formats.reservation import Spec
from gpupin.model.reservations.terms import terms_of
from gpupin_cli.typed_time import in_zone, read_time

BERLIN = ZoneInfo("Europe/Berlin")
NOW = datetime(2026, 12, 30, 14, 30, tzinfo=BERLIN)  # a Wednesday


def periods(after, schedule, duration="3h", number=2, **spec):
    repeat = {"schedule": schedule, "duration": duration, "timeZone": BERLIN.key}
    terms = terms_of(msgspec.convert({"namespaces": ["a"], "repeat": repeat, **spec}, Spec))
    found = itertools.islice(terms.periods(datetime.fromisoformat(after).timestamp()), number)
    return [" to ".join(in_zone(at, BERLIN)[9:] for at in period) for period in found]


def test_a_weekly_class_keeps_its_local_time_when_the_clocks_change():
    assert periods("2027-03-22T00:00Z", "0 9 * * TUE") == [
        "03-23 09:00 CET to 03-23 12:00 CET",
        "03-30 09:00 CEST to 03-30 12:00 CEST",
    ]


def test_a_start_that_the_change_skips_comes_after_it_and_one_that_it_repeats_comes_once():
    assert periods("2027-03-28T00:00Z", "30 2 * * *", "1h") == [
        "03-28 03:00 CEST to 03-28 04:00 CEST",
        "03-29 02:30 CEST to 03-29 03:30 CEST",
    ]
    assert periods("2027-10-30T23:00Z", "30 2 * * *", "1h") == [
        "10-31 02:30 CEST to 10-31 02:30 CET",
        "11-01 02:30 CET to 11-01 03:30 CET",
    ]


@pytest.mark.parametrize("day", ["2027-03-28", "2027-10-31"])
def test_at_every_minute_around_a_change_the_same_period_is_found(day):
    (night,) = periods(f"{day}T00:00Z", "30 2 * * *", "1h", 1)
    end = 120 if "03-28" in day else 90  # in minutes after midnight UTC
    for minute in range(240):
        (found,) = periods(f"{day}T{minute // 60:02}:{minute % 60:02}Z", "30 2 * * *", "1h", 1)
        assert (found == night) == (minute < end), minute


def test_start_and_end_bound_the_repeats():
    bounds = {"start": "2027-01-12T09:00:00Z", "end": "2027-01-19T09:00:00Z"}
    assert periods("2027-01-01T00:00Z", "0 9 * * 2", number=9, **bounds) == [
        "01-12 10:00 CET to 01-12 12:00 CET",
        "01-19 09:00 CET to 01-19 10:00 CET",
    ]


def test_a_cronjobs_shorthands_work():
    assert periods("2027-01-01T12:00Z", "@daily") == periods("2027-01-01T12:00Z", "0 0 ? * *")


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2027-01-11 08:00", "Mon 2027-01-11 08:00 CET"),
        ("2027-01-11", "Mon 2027-01-11 00:00 CET"),
        ("2027-01-02T08:00Z", "Sat 2027-01-02 09:00 CET"),
        ("2027-07-01T08:00:00-04:00", "Thu 2027-07-01 14:00 CEST"),
        ("2027-01-11 08:00 UTC+2", "Mon 2027-01-11 07:00 CET"),
        ("2027-01-11 08:00 CET", "Mon 2027-01-11 08:00 CET"),
        ("2027-01-11 08:00 America/New_York", "Mon 2027-01-11 14:00 CET"),
        ("  Jan 11   8am ", "Mon 2027-01-11 08:00 CET"),
        ("11 January 2027 20:15", "Mon 2027-01-11 20:15 CET"),
        ("25.01.2027 9:00", "Mon 2027-01-25 09:00 CET"),
        ("monday 9:00", "Mon 2027-01-04 09:00 CET"),
        ("next Monday", "Mon 2027-01-04 00:00 CET"),
        ("wednesday 9:00", "Wed 2027-01-06 09:00 CET"),
        ("17:00", "Wed 2026-12-30 17:00 CET"),
        ("9am", "Thu 2026-12-31 09:00 CET"),
        ("today 9:00", "Wed 2026-12-30 09:00 CET"),
        ("Tomorrow", "Thu 2026-12-31 00:00 CET"),
        ("tomorrow at 9:30", "Thu 2026-12-31 09:30 CET"),
        ("now", "Wed 2026-12-30 14:30 CET"),
        ("in 2h", "Wed 2026-12-30 16:30 CET"),
        ("+1d12h", "Fri 2027-01-01 02:30 CET"),
    ],
)
def test_times_are_read_as_people_type_them(text, meant):
    assert in_zone(read_time("--from", text, BERLIN, NOW, NOW), BERLIN) == meant


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("soon", "is no date or time"),
        ("9", "is no date or time"),
        ("2027-02-30", "is no date or time"),
        ("1" * 10_000, "is no date or time"),
        ("01/02/2027", "could have the day or the month first"),
        ("2027-03-28 02:30", "does not exist in Europe/Berlin"),
        ("2027-01-11 08:00 CST", "may mean several"),
        ("2027-01-11 08:00 Europe/Bern", "is no time zone"),
        ("0027-01-11", "is in the year 27"),
        ("in 999999999w", "--from"),
    ],
    ids=lambda value: value[:20],
)
def test_a_time_that_is_not_sure_is_refused(text, cause):
    with pytest.raises(GpupinError, match=cause):
        read_time("--from", text, BERLIN, NOW, NOW)
