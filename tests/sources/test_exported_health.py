"""dcgm-exporter's health signals, with a known past, through the real Prometheus."""

import time

import pytest

from gpupin.errors import PrometheusError
from gpupin.model.cluster import health
from gpupin.settings import PrometheusSettings
from gpupin.sources.prometheus import dcgm_health
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.dcgm_health import (
    BLANK,
    REMAP_FAILED,
    REMAPPED_ROWS,
    UNCORRECTABLE_ERRORS,
    XID,
)
from gpupin.sources.prometheus.dcgm_queries import Poll
from sandbox.hardware import device_uuid
from tests.usage.history import History, prometheus_scraping

USED = "DCGM_FI_DEV_FB_USED"
GAP = None
MINUTES_AHEAD = 9  # the page is written once, and a slow machine reads it late
SICK, OLD = "sick (XID 48, unc", "degraded (an old XID 48"
# The code that a GPU has shown since so many minutes ago, and the verdict.
XIDS = {
    "new": ({150: 0, 10: 48}, SICK),
    "there from its first scrape": ({10: 48}, SICK),
    "masked": ({150: 0, 10: 48, 9: 45}, SICK),
    "again": ({150: 48, 90: 45, 10: 48}, SICK),
    "again after a restart of the exporter": ({150: 48, 30: 0, 10: 48}, SICK),
    "old": ({150: 0, 70: 48}, OLD),
    "older than the look back": ({150: 48}, OLD),
    "old, across a gap": ({150: 48, 80: GAP, 20: 48}, OLD),
    "old and masked": ({150: 48, 10: 31}, "healthy"),
    "cleared": ({150: 0, 10: 48, 8: 0}, "healthy"),
    "an application's": ({150: 0, 10: 13}, "healthy"),
    "blank": ({150: BLANK + 2}, "healthy"),
}
# Older exporters have one series, with 0 for none. Newer ones have a series for each code.
FORMS = ("value", "label", "old names", "slices")


def add_xids(history, now, uuid, form, codes):
    labels = {"uuid" if form == "old names" else "UUID": uuid, "case": "xids"}
    times = [now - 60 * minutes for minutes in (*codes, -MINUTES_AHEAD)]
    for code, since, until in zip(codes.values(), times, times[1:], strict=False):
        for part in ({"GPU_I_ID": 1}, {"GPU_I_ID": 2}) if form == "slices" else ({},):
            if code is not GAP:
                history.add(USED, 5, since, until, **labels, **part)
            if code is not GAP and (code or form != "label"):
                told_apart = {"err_code": code} if form == "label" else {}
                history.add(XID, code, since, until, **labels, **part, **told_apart)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    history, now = History(), int(time.time())
    for name, (codes, _) in XIDS.items():
        for form in FORMS:
            add_xids(history, now, device_uuid("GPU", name, form), form, codes)
    lately = (now - 60, now + 60 * MINUTES_AHEAD)
    for metric in (REMAP_FAILED, REMAPPED_ROWS, UNCORRECTABLE_ERRORS):
        for each in (USED, metric):
            history.add(each, 1, *lately, UUID=device_uuid("GPU", metric), case="counters")
    history.add(XID, 79, *lately, UUID=device_uuid("GPU", XID), case="counters")
    page = history.page()
    with prometheus_scraping(lambda: page, tmp_path_factory.mktemp("prometheus")) as url:
        page = ""
        yield url


def connect(url, case):
    settings = PrometheusSettings(
        prometheus_selector=f'case="{case}"', prometheus_timeout_seconds=60
    )
    return Dcgm(url, settings)


def verdicts(dcgm):
    return {
        reading.gpu_uuid: health.worst(health.faults(filter(None, [reading.signals])))
        for reading in dcgm.readings(stale_seconds=90)
    }


def test_an_xid_counts_by_when_it_appeared_in_every_form_of_the_series(url):
    found = verdicts(dcgm := connect(url, "xids"))
    for name, (_, summary) in XIDS.items():
        for form in FORMS:
            assert found[device_uuid("GPU", name, form)].summary.startswith(summary), (name, form)
    assert dcgm.warnings == []


def test_a_ledger_that_starts_later_has_the_same_dates_and_neither_looks_back_twice(
    url, monkeypatch
):
    first = verdicts(running := connect(url, "xids"))
    assert verdicts(connect(url, "xids")) == first
    monkeypatch.setattr(dcgm_health, "STEP_SECONDS", 1000)  # however long these polls have taken
    monkeypatch.delattr(Poll, "past")
    assert verdicts(running) == first


def test_each_counter_is_read_and_so_is_an_xid_of_a_gpu_with_no_other_series(url):
    found = verdicts(connect(url, "counters"))
    metrics = (REMAP_FAILED, REMAPPED_ROWS, UNCORRECTABLE_ERRORS, XID)
    reasons = [found[device_uuid("GPU", metric)].reason for metric in metrics]
    assert reasons == ["remap-failed", "remapped-rows", "memory-errors", "xid"]


def test_a_look_back_that_fails_costs_no_reading_and_is_tried_again(url, monkeypatch):
    def refuse(poll, subquery):
        raise PrometheusError("too many samples")

    dcgm, new = connect(url, "xids"), device_uuid("GPU", "new", "value")
    with monkeypatch.context() as patch:
        patch.setattr(Poll, "past", refuse)
        assert verdicts(dcgm)[new] == health.HEALTHY
    assert "may show as healthy: too many samples" in dcgm.warnings[0]
    assert verdicts(dcgm)[new].is_sick


def test_many_xids_are_read_over_several_polls_with_the_fatal_ones_first(url, monkeypatch):
    monkeypatch.setattr(dcgm_health, "GPUS_PER_POLL", 28)
    monkeypatch.setattr(dcgm_health, "GPUS_PER_QUERY", 14)
    dcgm, masked = connect(url, "xids"), device_uuid("GPU", "masked", "value")
    found = verdicts(dcgm)
    assert found[device_uuid("GPU", "new", "value")].is_sick
    assert (found[masked].is_sick, len(dcgm.warnings)) == (False, 1)
    assert (verdicts(dcgm)[masked].is_sick, dcgm.warnings) == (True, [])
