"""GPU-hours from the real Prometheus, against the history in history.py."""

import pytest

from gpupin.errors import GpupinError
from gpupin.model.formats.period import DAY, MINUTE, Period
from gpupin.model.reports.usage import labels_for, total_of, visible_to
from gpupin.sources.prometheus import usage
from gpupin.sources.prometheus.usage import read_usage
from tests.usage.history import END, MIG, START, A, hour

WHOLE = Period(START, END)
THIRD = 56 / 60  # the hours of the third scene
SLICE = 3 / 7


def hours(report):
    """Held, used, idle and unmeasured, by the first label of each row and whether it is foreign."""
    return {
        (getattr(row, labels_for(report.by)[0]), row.foreign): pytest.approx(
            (row.held_hours, row.used_hours, row.idle_hours, row.unmeasured_hours), abs=2e-4
        )
        for row in report.usage
    }


@pytest.mark.parametrize("cluster", ["prod", "relabelled"])
def test_no_hour_counts_twice_through_two_extenders_a_failover_and_a_restart(dcgm_of, cluster):
    assert hours(read_usage(dcgm_of(cluster), WHOLE, "namespace")) == {
        ("speech", False): (4 + 1, 1, 0, 4),
        ("vision", False): (
            2 + (0.5 + SLICE) * THIRD,
            1 + 0.1 * THIRD,
            1 + (0.4 + SLICE) * THIRD,
            0,
        ),
        ("007", False): (0.5 * THIRD, 0.1 * THIRD, 0.4 * THIRD, 0),
        (None, True): (THIRD, 0.8 * THIRD, 0.2 * THIRD, 0),
    }


def test_a_gpu_that_changes_hands_is_one_row_and_unknown_ones_are_another(dcgm_of):
    report = read_usage(dcgm_of("prod"), WHOLE, "gpu")
    assert hours(report) == {
        (None, False): (4, 0, 0, 4),
        (A.uuids[0], False): (3, 2, 1, 0),
        (A.uuids[2], False): (THIRD, 0.2 * THIRD, 0.8 * THIRD, 0),
        (MIG.uuids[0], False): (SLICE * THIRD, 0, SLICE * THIRD, 0),
        (A.uuids[1], True): (THIRD, 0.8 * THIRD, 0.2 * THIRD, 0),
    }
    assert (report.usage[0].node, report.usage[0].model) == ("b", "NVIDIA L4")


def test_models_and_nodes_add_up_to_the_same(dcgm_of):
    by_model, by_node = (read_usage(dcgm_of("prod"), WHOLE, by) for by in ("model", "node"))
    assert [(row.node, row.foreign) for row in by_node.usage] == [
        *((node, False) for node in ("b", "a", "mig")),
        ("a", True),
    ]
    assert by_model.usage[0].model == "NVIDIA L4"
    assert total_of(by_model.usage) == total_of(by_node.usage)


def test_a_gap_is_reported_even_if_shorter_than_the_lookback_and_an_empty_cluster_is_none(dcgm_of):
    report = read_usage(dcgm_of("prod"), Period(hour(-1), END), "namespace")
    assert [(gap.since, gap.until) for gap in report.gaps] == [
        (hour(-1), hour(0)),
        (hour(3), hour(3) + 4 * MINUTE),
        (hour(4), hour(5)),
    ]
    assert "no record of 2h4m of these 7h" in report.notes[0]


@pytest.mark.parametrize("cluster", ["slow", "twice"])
def test_the_scrape_interval_and_a_second_prometheus_change_nothing(dcgm_of, cluster):
    report = read_usage(dcgm_of(cluster), Period(hour(0), hour(2)), "namespace")
    assert hours(report) == {("speech", False): (4, 0, 0, 4), ("vision", False): (2, 1, 1, 0)}
    assert report.gaps == []


def test_a_selector_that_lets_several_clusters_through_gets_a_warning(dcgm_of):
    assert read_usage(dcgm_of("prod|larger"), WHOLE, "node").notes[0] == usage.SEVERAL_CLUSTERS


def test_periods_that_meet_add_up(dcgm_of):
    middle = hour(1.5) + 17
    periods = (Period(START, middle), Period(middle, END), WHOLE)
    *parts, whole = (read_usage(dcgm_of("prod"), period, "node").usage for period in periods)
    together = total_of(row for part in parts for row in part)
    assert together.held_hours == pytest.approx(total_of(whole).held_hours, abs=1e-3)


def test_a_period_is_read_in_as_many_queries_as_prometheus_needs(dcgm_of, monkeypatch):
    at_once = read_usage(dcgm_of("prod"), WHOLE, "gpu")
    monkeypatch.setattr(usage, "POINTS_PER_QUERY", 77 * usage.MIN_SERIES)
    in_parts = read_usage(dcgm_of("prod"), WHOLE, "gpu")
    assert (in_parts.usage, in_parts.gaps) == (at_once.usage, at_once.gaps)


def test_a_long_period_is_sampled_and_says_so(dcgm_of):
    report = read_usage(dcgm_of("prod"), Period(END - 365 * DAY, END), "namespace")
    assert report.step_seconds == 5 * MINUTE
    assert report.usage[0].held_hours == 5
    assert "estimates from one sample every 5m" in report.notes[-1]


def test_without_series_the_whole_period_is_a_gap_and_the_note_says_what_to_do(dcgm_of):
    report = read_usage(dcgm_of("another"), WHOLE, "namespace")
    assert (report.usage, report.gap_seconds) == ([], WHOLE.seconds)
    assert "monitoring.enabled" in report.notes[0]


def test_a_period_shorter_than_a_step_is_refused(dcgm_of):
    with pytest.raises(GpupinError, match="shorter than one step of 1m"):
        read_usage(dcgm_of("prod"), Period(hour(1) + 1, hour(1) + 9), "namespace")


def test_hidden_namespaces_share_one_row_and_no_hour_is_lost(dcgm_of):
    report = read_usage(dcgm_of("prod"), WHOLE, "namespace")
    shown = visible_to(report, "007".__eq__)
    assert [(row.namespace, row.foreign) for row in shown.usage] == [
        (None, False),
        ("007", False),
        (None, True),
    ]
    assert total_of(shown.usage) == total_of(report.usage)
    assert len(visible_to(shown, lambda name: False).usage) == 2


@pytest.mark.parametrize("cluster", ["slowed", "hastened"])
def test_a_change_of_the_scrape_interval_loses_no_hour(dcgm_of, cluster):
    report = read_usage(dcgm_of(cluster), Period(hour(0), hour(2)), "namespace")
    assert ([row.held_hours for row in report.usage], report.gaps) == ([4, 2], [])


def test_a_person_is_named_only_to_those_who_may_see_the_namespace(dcgm_of):
    report = visible_to(read_usage(dcgm_of("prod"), WHOLE, "namespace,user"), "vision".__eq__)
    assert {row.user for row in report.usage} == {"ada", None}


def test_prometheus_says_for_how_long_it_keeps_its_samples(dcgm_of):
    assert dcgm_of("prod").prometheus.retention_seconds() == 45 * DAY
