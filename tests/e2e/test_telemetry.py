"""dcgm-exporter's output in its many forms, through the real Prometheus."""

import base64
import json
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpupin.errors import GpupinError, PrometheusError
from gpupin.model.cluster.readings import Average
from gpupin.model.state.ledger import Ledger
from gpupin.model.usage.waste import is_idle
from gpupin.settings import LedgerSettings, PrometheusSettings
from gpupin.sources.feed import Feed, Telemetry
from gpupin.sources.prometheus.dcgm import Dcgm
from sandbox.processes import fetch, wait_for
from sandbox.programs import programs
from sandbox.telemetry import Exporter, Prometheus, scrape_job
from tests.builders import ROOT, World, gpus, real_file
from tests.e2e.servers import Handler, https_server

U = gpus("n", 8).uuids
USED, UTIL, ENGINE = "DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
OWN = f"""\
{USED}{{UUID="{U[0]}",Hostname="n",namespace="team",pod="one"}} 900
{USED}{{UUID="{U[0]}",Hostname="n",namespace="team",pod="two"}} 700
{UTIL}{{UUID="{U[0]}",Hostname="n",namespace="team",pod="one"}} 40
{USED}{{UUID="{U[1]}",hostname="n",namespace="",pod=""}} 9223372036854775794
{UTIL}{{UUID="{U[1]}",hostname="n",namespace="",pod=""}} 7
{USED}{{UUID="{U[2]}"}} NaN
{UTIL}{{UUID="{U[2]}"}} 2147483632
{UTIL}{{UUID="{U[3]}",GPU_I_ID="7",GPU_I_PROFILE="1g.5gb"}} 0
{ENGINE}{{UUID="{U[3]}",GPU_I_ID="7",GPU_I_PROFILE="1g.5gb"}} 0.5
{USED}{{uuid="{U[4]}",pod_namespace="team",pod_name="old"}} 5
{UTIL}{{UUID="{U[6]}"}} 9
DCGM_FI_DEV_ENC_UTIL{{UUID="{U[6]}"}} 59
DCGM_FI_DEV_DEC_UTIL{{UUID="{U[6]}"}} 12
{UTIL}{{UUID="{U[7]}"}} 0
DCGM_FI_DEV_ENC_UTIL{{UUID="{U[7]}"}} 2147483634
DCGM_FI_DEV_DEC_UTIL{{UUID="{U[7]}"}} 46
renamed_memory{{UUID="{U[5]}"}} 123
"""
OWN_CASE = 'case="own"'
BROKEN = f"""\
{USED}{{UUID="{U[0]}",GPU_I_ID="{"9" * 4301}"}} 900
{USED}{{UUID="{U[1]}"}} -Inf
{USED}{{UUID="not-a-gpu"}} 900
{USED}{{UUID="{U[2]}"}} 900
"""
# MiB when idle on an A100 80GB, and with the smallest job that we have seen, which adds 62.
SLICES = {
    "1g.10gb": (36, 98),
    "2g.20gb": (71, 133),
    "3g.40gb": (107, 169),
    "1c.3g.40gb": (107, 169),
    "2g.48gb": (128, 400),  # of an RTX PRO 6000
    "1g.24gb": (64, 400),
}
MANY = gpus("many", 64).uuids
EXPORTER = "gpu-operator/nvidia-dcgm-exporter-x7k2p"


def real_pages():
    for path in (ROOT.parent / "shared/data/dcgm").glob("*"):
        text = path.read_text()
        if path.suffix == ".json":
            results = json.JSONDecoder().raw_decode(text)[0]["data"]["result"]
            text = "".join(
                result["metric"].pop("__name__")
                + "{"
                + ",".join(f'{k}="{v}"' for k, v in result["metric"].items())
                + "} "
                + f"{result['value'][1]}\n"
                for result in results
            )
        yield path.name, "".join(line for line in text.splitlines(True) if line.startswith("DCGM"))


def slices_page(in_use):
    return "".join(
        f'{USED}{{UUID="{U[0]}",GPU_I_ID="{at}",GPU_I_PROFILE="{profile}"}} {mib[in_use]}\n'
        for at, (profile, mib) in enumerate(SLICES.items())
    )


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    # With its own timestamps, Prometheus cannot mark a series stale, as behind remote write.
    frozen = f'{USED}{{UUID="{U[0]}"}} 900 {round(time.time() * 1000) - 60_000}\n'
    many = "".join(f'{USED}{{UUID="{uuid}"}} 900\n' for uuid in MANY)
    pages = {"frozen": frozen, "own": OWN, "broken": BROKEN, "many": many + OWN}
    with ExitStack() as stack:
        slices = Exporter(lambda: slices_page(in_use=False))
        stack.callback(slices.stop)
        jobs = [scrape_job(slices, "slices", case="slices")]
        for case, page in [*pages.items(), *real_pages()]:
            exporter = Exporter(page.__str__)
            stack.callback(exporter.stop)
            for honor in (True, False):
                job = scrape_job(exporter, f"{case}-{honor}", case=case, honor=str(honor))
                jobs.append(job | {"honor_labels": honor})
        running = Prometheus(
            programs(), tmp_path_factory.mktemp("prometheus"), {"scrape_configs": jobs}, 0.5
        )
        stack.callback(running.process.stop)
        query = f"{running.url}/api/v1/query?query=sum(up)=={len(jobs)}"
        wait_for("all scrapes", lambda: '"value"' in (fetch(query) or ""))
        running.slices = slices
        yield running


def read(url, selector=OWN_CASE, stale=30, **settings):
    return poll(Dcgm(url, PrometheusSettings(prometheus_selector=selector, **settings)), stale)


def poll(dcgm, stale=30):
    return {reading.series: reading for reading in dcgm.readings(stale)}


@pytest.mark.parametrize("honor", ["True", "False", "True|False"])
def test_odd_series_give_one_reading_per_device_and_missing_is_unknown(prometheus, honor):
    found = read(prometheus.url, f'{{case="own",honor=~"{honor}"}}')
    rows = {
        key: (r.memory_mib, r.percent, r.host, set(r.pods) - {EXPORTER}) for key, r in found.items()
    }
    assert rows == {
        U[0]: (900, 40, "n", {"team/one", "team/two"}),
        U[1]: (None, 7, "n", set()),
        f"{U[3]}/7": (None, 50, None, set()),
        U[4]: (5, None, None, {"team/old"}),
        U[6]: (None, 59, None, set()),
        U[7]: (None, 46, None, set()),
    }


@pytest.mark.parametrize("honor", [True, False])
@pytest.mark.parametrize(
    ("name", "devices", "busy", "named"),
    [
        ("runai-t4x2-one-pod.prom", 2, 1, 1),
        ("runai-a100-mig-4-active.prom", 4, 1, 0),
        ("cncf-kops-l4.excerpt.prom", 1, 0, 0),
        ("cncf-vks-vgpu-a100-10c.excerpt.prom", 1, 0, 0),
        ("aicr-h100-prometheus-query.excerpt.json", 16, 0, 1),
    ],
)
def test_real_exporters(prometheus, honor, name, devices, busy, named):
    real_file(f"dcgm/{name}")
    found = read(prometheus.url, f'case="{name}",honor="{honor}"').values()
    workloads = [pod for reading in found for pod in reading.pods if "dcgm-exporter" not in pod]
    assert (len(found), sum(r.is_busy(LedgerSettings()) for r in found)) == (devices, busy)
    assert len(workloads) == named


def test_a_slice_is_busy_above_the_least_that_it_has_shown(prometheus):
    settings = LedgerSettings(max_lag_seconds=10)
    dcgm = Dcgm(prometheus.url, PrometheusSettings(prometheus_selector='case="slices"'))

    def busy():
        return [reading.is_busy(settings) for reading in poll(dcgm).values()]

    first = min(reading.sampled_at for reading in poll(dcgm).values())
    wait_for("some idle history", lambda: time.time() > first + 1)
    assert (busy(), dcgm.busy_since(settings)) == ([False] * len(SLICES), {})
    prometheus.slices.render = lambda: slices_page(in_use=True)
    wait_for("the jobs to show", lambda: all(busy()))
    assert {f"{U[0]}/{at}" for at in (0, 4, 5)} <= dcgm.busy_since(settings).keys()
    started_later = poll(
        Dcgm(prometheus.url, PrometheusSettings(prometheus_selector='case="slices"'))
    )
    assert all(reading.is_busy(settings) for reading in started_later.values())


def test_a_video_job_is_not_idle(prometheus):
    dcgm = Dcgm(prometheus.url, PrometheusSettings(prometheus_selector=OWN_CASE))
    average = wait_for("a second of history", lambda: dict(dcgm.averages(1)).get(U[6]))
    assert (average.percent, is_idle(average, 50, 5)) == (59, False)


def test_a_card_that_reports_no_memory_has_an_average_all_the_same(prometheus):
    dcgm = Dcgm(prometheus.url, PrometheusSettings(prometheus_selector=OWN_CASE))
    average = wait_for("a second of history", lambda: dict(dcgm.averages(1)).get(U[1]))
    assert average == Average(7, None)


def test_readings_age_whatever_a_poll_raises(monkeypatch):
    world = World(gpus("n"), stale_seconds=1)
    world.read("n", busy=[0])  # long ago, by the real clock
    telemetry = Telemetry(world.ledger, PrometheusSettings("http://127.0.0.1:1"))
    monkeypatch.setattr(telemetry.dcgm, "readings", lambda stale_seconds: 1 / 0)
    telemetry.refresh()
    assert "ZeroDivisionError" in telemetry.problem
    assert not world.ledger.state("n").measured


def test_a_broken_series_costs_only_itself(prometheus):
    dcgm = Dcgm(prometheus.url, PrometheusSettings(prometheus_selector='case="broken"'))
    assert (list(poll(dcgm)), dcgm.devices) == ([U[2]], 1)
    assert ["was skipped" in warning for warning in dcgm.warnings] == [True]


def test_a_large_cluster_is_read_in_parts_that_leave_nothing_out(prometheus, gateway, monkeypatch):
    whole = read(prometheus.url, 'case="many"')
    monkeypatch.setattr("gpupin.sources.prometheus.dcgm_queries.MAX_SERIES_AT_ONCE", 10)
    parts = read(f"{gateway.url}/prometheus", 'case="many",', **gateway.settings)
    assert (parts.keys(), len(parts), gateway.queries) == (whole.keys(), 70, 2 + 16 * 3)


@pytest.mark.parametrize(
    ("devices", "refresh", "pause"),
    [(0, 5, 5), (2500, 5, 5), (5000, 5, 10), (40_000, 5, 15), (40_000, 30, 30)],
)
def test_a_large_cluster_is_polled_less_often_but_long_before_it_goes_stale(
    devices, refresh, pause
):
    settings = PrometheusSettings("http://127.0.0.1:1", refresh_seconds=refresh)
    feed = Feed(SimpleNamespace(namespace="gpupin"), Ledger(LedgerSettings()), settings)
    feed.telemetry.dcgm.devices = devices
    assert feed.refresh_seconds() == pause


def test_metric_names_are_settings(prometheus):
    assert read(prometheus.url, metric_memory_used="renamed_memory")[U[5]].memory_mib == 123


def test_a_dead_exporters_last_samples_go_stale_by_their_age(prometheus):
    assert read(prometheus.url, 'case="frozen"', stale=290)[U[0]].sampled_at < time.time() - 60
    with pytest.raises(PrometheusError, match="no recent"):
        read(prometheus.url, 'case="frozen"', stale=45)


@pytest.fixture
def gateway(prometheus, tmp_path):
    """What stands before a Thanos querier or Mimir: TLS, a path prefix, a login and a tenant."""
    state, done = SimpleNamespace(login=None, queries=0, extra={}), threading.Event()

    class Gateway(Handler):
        def do_GET(self):
            state.queries += 1
            _, prefix, path = self.path.split("/", 2)
            allowed = (self.headers["Authorization"], self.headers["X-Scope-OrgID"]) == (
                state.login,
                "a b",
            )
            if prefix == "hangs":
                done.wait()
            self.send_response(200 if allowed else 403)
            self.end_headers()
            while prefix == "drips" and not done.wait(0.1):
                self.wfile.write(b" ")
            body = fetch(f"{prometheus.url}/{path}") if prefix == "prometheus" else "<html>Log in"
            if state.extra:
                body = json.dumps(json.loads(body) | state.extra)
            while prefix == "floods":
                self.wfile.write(b" " * 2**20)
            self.wfile.write(body.encode() if allowed else b"Forbidden")

    with https_server(Gateway, tmp_path) as state.url:
        state.settings = {
            "prometheus_ca_file": str(tmp_path / "ca.crt"),
            "prometheus_header": ("X-Scope-OrgID: a b",),
        }
        yield state
        done.set()


def test_a_bearer_token_that_rotates(gateway, tmp_path):
    file = tmp_path / "token"
    settings = PrometheusSettings(prometheus_token_file=str(file), **gateway.settings)
    dcgm = Dcgm(f"{gateway.url}/prometheus/", settings)
    for token, encoding in (("first", "utf-8"), ("second", "utf-8-sig")):
        file.write_text(f"{token}\r\n", encoding)
        gateway.login = f"Bearer {token}"
        assert U[0] in poll(dcgm)
    assert gateway.queries == 2 * 6 + 1  # the slices' past is read once
    file.write_text("third", "utf-16")
    with pytest.raises(PrometheusError, match=r"cannot read .*token: 'utf-8' codec"):
        poll(dcgm)


@pytest.mark.parametrize("gap", [{"warnings": ["store eu-1 is down"]}, {"isPartial": True}])
def test_a_partial_answer_is_used_and_shown_as_partial(gateway, gap):
    settings = PrometheusSettings(f"{gateway.url}/prometheus", **gateway.settings)
    telemetry = Telemetry(Ledger(LedgerSettings()), replace(settings, prometheus_selector=OWN_CASE))
    gateway.extra = gap
    telemetry.refresh()
    assert telemetry.problem is None
    assert ["partial answer" in warning for warning in telemetry.warnings] == [True]
    gateway.extra = {}
    telemetry.refresh()
    assert telemetry.warnings == []


def test_basic_auth(gateway, tmp_path):
    (tmp_path / "password").write_text("s3cret\n")
    gateway.login = f"Basic {base64.b64encode(b'me:s3cret').decode()}"
    login = {"prometheus_username": "me", "prometheus_password_file": str(tmp_path / "password")}
    assert U[0] in read(f"{gateway.url}/prometheus", **gateway.settings, **login)


@pytest.mark.parametrize(
    ("prefix", "changes", "reason"),
    [
        ("prometheus", {"prometheus_header": ()}, 'it answered 403 "Forbidden"'),
        ("prometheus", {"prometheus_ca_file": None}, "set --prometheus-ca-file"),
        ("prometheus", {"prometheus_token_file": "/nonexistent"}, "cannot read /nonexistent"),
        ("prometheus", {"selector": 'cluster="other"'}, "no recent"),
        ("prometheus", {"selector": 'a="b"} or up{a="b"'}, "not a list of label matchers"),
        ("html", {}, "not a query result"),
        ("floods", {"prometheus_timeout_seconds": 60}, "over 32 MiB"),
        ("hangs", {"prometheus_timeout_seconds": 0.5}, "no answer in 0.5 s"),
        ("drips", {"prometheus_timeout_seconds": 0.5}, "no answer in 0.5 s"),
    ],
)
def test_each_failure_gives_its_reason(gateway, prefix, changes, reason):
    with pytest.raises(GpupinError, match=reason):
        read(f"{gateway.url}/{prefix}", **gateway.settings | changes)
