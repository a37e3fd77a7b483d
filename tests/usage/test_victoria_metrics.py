"""The real VictoriaMetrics, whose subqueries take other steps than Prometheus' do."""

import json

import pytest

from gpupin.model.formats.period import MINUTE, Period
from gpupin.settings import PrometheusSettings
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.usage import read_usage
from sandbox.processes import Process, fetch, free_port, wait_for
from tests.e2e.cluster import http
from tests.installed import program
from tests.usage.history import END, hour, known_history


@pytest.fixture(scope="module")
def victoria_metrics(tmp_path_factory):
    directory, address = tmp_path_factory.mktemp("victoria"), f"127.0.0.1:{free_port()}"
    flags = (f"-httpListenAddr={address}", f"-storageDataPath={directory / 'data'}")
    process = Process([program("victoria-metrics"), *flags], directory / "log")
    try:
        url, page = f"http://{address}", known_history().page()
        process.wait_until("VictoriaMetrics", lambda: fetch(f"{url}/health"))
        http("POST", f"{url}/api/v1/import/prometheus", data=page).raise_for_status()

        def has_every_sample():
            fetch(f"{url}/internal/force_flush")
            exported = http("GET", f"{url}/api/v1/export", params={"match": '{cluster="prod"}'})
            series = map(json.loads, exported.text.splitlines())
            return sum(len(each["values"]) for each in series) == page.count('cluster="prod"')

        wait_for("the samples", has_every_sample, 30, poll_seconds=1)
        settings = PrometheusSettings(
            prometheus_selector='cluster="prod"', prometheus_timeout_seconds=60
        )
        yield Dcgm(url, settings)
    finally:
        process.stop()


@pytest.mark.parametrize(
    ("period", "gaps"),
    [
        (Period(hour(0.5), hour(2)), []),
        (Period(hour(0), END), [(hour(3), hour(3) + 4 * MINUTE), (hour(4), hour(5))]),
    ],
)
def test_it_gives_the_gaps_and_hours_that_prometheus_does(victoria_metrics, dcgm_of, period, gaps):
    report = read_usage(victoria_metrics, period, "namespace")
    assert [(gap.since, gap.until) for gap in report.gaps] == gaps
    assert report.usage == read_usage(dcgm_of("prod"), period, "namespace").usage
