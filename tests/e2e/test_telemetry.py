"""dcgm-exporter's output in its many forms, through the real Prometheus."""

import base64
import json
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from gpupin.errors import GpupinError, PrometheusError
from gpupin.settings import LedgerSettings, PrometheusSettings
from gpupin.sources.dcgm import Dcgm
from sandbox.processes import fetch, wait_for
from sandbox.programs import programs
from sandbox.telemetry import Exporter, Prometheus, scrape_job
from tests.builders import ROOT, gpus, real_file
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
renamed_memory{{UUID="{U[5]}"}} 123
"""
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


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    # With its own timestamps, Prometheus cannot mark a series stale, as behind remote write.
    frozen = f'{USED}{{UUID="{U[0]}"}} 900 {round(time.time() * 1000) - 60_000}\n'
    with ExitStack() as stack:
        jobs = []
        for case, page in [("frozen", frozen), ("own", OWN), *real_pages()]:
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
        yield running


def read(url, selector='case="own"', stale=30, **settings):
    return Dcgm(url, PrometheusSettings(prometheus_selector=selector, **settings)).readings(stale)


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


def test_metric_names_are_settings(prometheus):
    assert read(prometheus.url, metric_memory_used="renamed_memory")[U[5]].memory_mib == 123


def test_a_dead_exporters_last_samples_go_stale_by_their_age(prometheus):
    assert read(prometheus.url, 'case="frozen"', stale=290)[U[0]].sampled_at < time.time() - 60
    with pytest.raises(PrometheusError, match="no recent"):
        read(prometheus.url, 'case="frozen"', stale=45)


@pytest.fixture
def gateway(prometheus, tmp_path):
    """What stands before a Thanos querier or Mimir: TLS, a path prefix, a login and a tenant."""
    state, done = SimpleNamespace(login=None, queries=0), threading.Event()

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
    for token, encoding in (("first", "utf-8"), ("second", "utf-8-sig"), ("third", "utf-16")):
        file.write_text(f"{token}\r\n", encoding)
        gateway.login = f"Bearer {token}"
        assert U[0] in dcgm.readings(30)
    assert gateway.queries == 9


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
        ("hangs", {"prometheus_timeout_seconds": 0.5}, "no answer in 0.5 s"),
        ("drips", {"prometheus_timeout_seconds": 0.5}, "no answer in 0.5 s"),
    ],
)
def test_each_failure_gives_its_reason(gateway, prefix, changes, reason):
    with pytest.raises(GpupinError, match=reason):
        read(f"{gateway.url}/{prefix}", **gateway.settings | changes)
