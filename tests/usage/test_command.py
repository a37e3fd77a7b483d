"""`gpupin usage`, and what it makes of its flags."""

import csv
import io
import json
from unittest import mock

import pytest
from click.testing import CliRunner

from gpupin.errors import GpupinError
from gpupin.model.formats.period import DAY, HOUR, duration, parse_period, timestamp
from gpupin.model.reports.usage import labels_for
from gpupin.sources.kube.client import Kube
from gpupin_cli import output
from gpupin_cli.main import main
from tests.commands.canned import CannedCluster
from tests.usage.history import END, START, A

NOW = 1_772_366_400  # noon on 1 March 2026


@pytest.fixture
def usage(prometheus_url):
    def run(*flags):
        known = [f"--prometheus-url={prometheus_url}", '--prometheus-selector=cluster="prod"']
        known += [f"--since={timestamp(START)}", f"--until={timestamp(END)}"]
        # The class keeps its name, or a module that is first imported here would keep the mock.
        with mock.patch.multiple(Kube, __init__=lambda *flags: None, get=CannedCluster().get):
            return CliRunner().invoke(main, ["usage", *known, *flags], catch_exceptions=False)

    return run


def test_the_table_has_a_row_for_outside_use_and_a_note_of_the_gaps(usage):
    result = usage()
    assert [line.split() for line in result.stdout.splitlines()] == [
        ["NAMESPACE", "HELD", "USED", "IDLE", "UNMEASURED", "USE"],
        ["speech", "5.00", "1.00", "0.00", "4.00", "100%"],
        ["vision", "2.87", "1.09", "1.77", "0.00", "38%"],
        ["007", "0.47", "0.09", "0.37", "0.00", "20%"],
        ["(outside", "use)", "0.93", "0.75", "0.19", "0.00", "80%"],
    ]
    assert "no record of 1h4m of these 6h" in result.stderr
    last = usage("--by=gpu").stdout.splitlines()[-1]
    assert last.startswith(A.uuids[1])
    assert "(outside use)" in last


def test_json_has_the_fields_of_its_grouping_alone(usage):
    report = json.loads(usage("--output=json", "--namespace=speech").stdout)
    figures = {"heldHours": 5, "usedHours": 1, "idleHours": 0, "unmeasuredHours": 4}
    figures["borrowedHours"] = 0
    assert report["usage"] == [{"namespace": "speech", "foreign": False, **figures}]
    assert (report["since"], report["until"], len(report["gaps"])) == (START, END, 2)


def test_each_row_of_the_csv_has_the_period_and_its_gaps(usage):
    rows = list(csv.DictReader(io.StringIO(usage("--output=csv").stdout)))
    assert [row["namespace"] for row in rows] == ["speech", "vision", "'007", "(outside use)"]
    assert [row["foreign"] for row in rows] == ["false", "false", "false", "true"]
    assert (rows[0]["held_hours"], rows[0]["gap_hours"]) == ("5.0", "1.0667")
    assert rows[0]["since"] == timestamp(START)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("A100;=1+1", "A100;'=1+1"),
        ("\t=1\n=2", "\\t=1\\n=2"),
        ("1e5", "'1e5"),
        ("2026-03", "'2026-03"),
        ('A100, "SXM"', 'A100, "SXM"'),
        ("3d-team", "3d-team"),
        ("10.0.0.7", "10.0.0.7"),
    ],
)
def test_text_in_a_csv_stays_text(text, cell, capsys):
    output.print_csv([text], {"text": str, "number": lambda row: -1.5})
    assert list(csv.reader(io.StringIO(capsys.readouterr().out)))[1:] == [[cell, "-1.5"]]


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        (["--by=node", "-n", "speech"], [["b", 4], ["a", 1]]),
        (["--by=user", "--model=a100"], [["ada", 2], [None, 1.9333], [None, 0.9333]]),
        (["--by=Namespace, model", "--user=grace"], [["speech", "NVIDIA L4", 4]]),
        (["--by=model", "--node=mig"], [["NVIDIA H100 80GB HBM3", 0.4]]),
    ],
)
def test_any_filter_goes_with_any_grouping(usage, flags, rows):
    report = json.loads(usage("--output=json", *flags).stdout)
    names = labels_for(report["by"])
    assert [[*map(row.get, names), row["heldHours"]] for row in report["usage"]] == rows


def test_people_have_rows_of_their_own_and_a_slip_is_refused(usage):
    names = [line.split("  ")[0] for line in usage("--by=user").stdout.splitlines()]
    assert names == ["USER", "grace", "(unknown)", "ada", "(outside use)"]
    result = usage("--by=namespace,person")
    assert (result.exit_code, "not one of: namespace, user" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("since", "until", "hours_ago"),
    [
        ("7d", None, (168, 0)),
        (" 1w1h30m ", "0.5h", (169.5, 0.5)),
        ("2026-02-28", "2026-03-01", (36, 12)),
        ("2026-03-01T08:00+01:00", "2026-03-01 11:00Z", (5, 1)),
        ("2026-03-01", "2026-04-01", (12, 0)),
        ("2026-02", None, (28 * 24 + 12, 12)),
        ("2025-12", None, (90 * 24 + 12, 59 * 24 + 12)),
        (" 2026-03", None, (12, 0)),
        ("2026-02", "2026-02-02", (28 * 24 + 12, 27 * 24 + 12)),
    ],
)
def test_a_period_is_given_by_durations_or_times(since, until, hours_ago):
    assert parse_period(since, until, NOW) == tuple(NOW - hours * HOUR for hours in hours_ago)


@pytest.mark.parametrize(
    ("since", "until", "complaint"),
    [
        *(
            (text, None, "such as 7d")
            for text in ("7", "", "-7d", "1M", "1mo", "2026-13", "7 days", "nan")
        ),
        ("9" * 5000 + "d", None, "such as 7d"),
        ("1d]) or vector(1", None, "such as 7d"),
        ("7d", "2026-02-30", '--until "2026-02-30" is neither'),
        ("0d", None, "is not before now"),
        ("2027-01-01", None, "is not before now"),
        ("1d", "2d", 'is not before --until "2d"'),
        ("401d", None, "up to 400 days"),
        ("0001-01-01", "0001-01-02", "too early"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_period_is_refused_with_the_way_out(since, until, complaint):
    with pytest.raises(GpupinError, match=complaint):
        parse_period(since, until, NOW)


def test_a_duration_has_at_most_two_units():
    lengths = (0, 59, 600, HOUR + 61, 3 * DAY + 59)
    assert [duration(seconds) for seconds in lengths] == ["0s", "59s", "10m", "1h1m", "3d"]
