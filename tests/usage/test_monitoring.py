"""The chart's Grafana dashboard and alert rules, in the real Prometheus."""

import json
from urllib.parse import urlencode

import pytest
import yaml

from sandbox.processes import fetch, wait_for
from tests.rendering import render
from tests.usage.history import END, A, B, hour, prometheus_scraping

NOW = hour(3.75)
THIRD = 41 / 60  # the hours of the third scene until then


def ask(url, route, **query):
    return json.loads(fetch(f"{url}/api/v1/{route}?{urlencode(query)}"))["data"]


@pytest.fixture(scope="module")
def objects():
    values = {
        "monitoring": {"enabled": True, "grafana": {"enabled": True}},
        "prometheus": {"url": "http://prometheus", "selector": '{cluster="prod"}'},
    }
    return render(values=values)


@pytest.fixture(scope="module")
def dashboard(objects):
    return json.loads(objects["ConfigMap", "gpupin-grafana"]["data"]["gpupin.json"])


def promql(target, selector):
    """With the variables as Grafana fills them in."""
    variables = {
        "${selector:raw}": selector,
        "$__interval_ms": "60000",
        "$__interval": "1m",
        "$__range": "6h",
    }
    text = target["expr"]
    for name, value in variables.items():
        text = text.replace(name, value)
    return text


def test_each_query_of_the_dashboard_gives_the_known_figures(dashboard, prometheus_url):
    selector = dashboard["templating"]["list"][-1]["query"]
    shown = {}
    for panel in dashboard["panels"]:
        for target in panel["targets"]:
            found = ask(prometheus_url, "query", query=promql(target, selector), time=NOW)["result"]
            shown[panel["title"], target["refId"]] = {
                next(iter(each["metric"].values()), ""): float(each["value"][1]) for each in found
            }

    a100, h100, l4 = A.gpus[0].model, "NVIDIA H100 80GB HBM3", B.gpus[0].model
    held, idle = 1 + 3 / 7, 0.8 + 3 / 7
    expected = {
        ("GPUs", "A"): {"": 9},
        ("Free", "A"): {"": 5},
        ("Held", "A"): {"": held},
        ("Idle", "A"): {"": idle},
        ("In outside use", "A"): {"": 1},
        ("Sick", "A"): {"": 1},
        ("GPUs over time", "A"): {"": held},
        ("GPUs over time", "B"): {"": idle},
        ("GPUs over time", "C"): {"": 1},
        ("GPUs over time", "D"): {"": 1},
        ("Free, by resource", "A"): {"whole": 5, "shared": 40},
        ("Held, by namespace", "A"): {"vision": 0.5 + 3 / 7, "007": 0.5},
        ("GPU-hours, by namespace", "A"): {
            "speech": 5,
            "vision": 2 + (0.5 + 3 / 7) * THIRD,
            "007": 0.5 * THIRD,
        },
        ("GPU-hours, by namespace", "B"): {
            "speech": 1,
            "vision": 1 + 0.1 * THIRD,
            "007": 0.1 * THIRD,
        },
        ("GPU-hours, by namespace", "C"): {
            "speech": 0,
            "vision": 1 + (0.4 + 3 / 7) * THIRD,
            "007": 0.4 * THIRD,
        },
        ("GPU-hours, by model", "A"): {l4: 4, a100: 3 + THIRD, h100: 3 / 7 * THIRD},
        ("GPU-hours, by model", "B"): {a100: 2 + 0.2 * THIRD, h100: 0},
        ("GPU-hours, by model", "C"): {a100: 1 + 0.8 * THIRD, h100: 3 / 7 * THIRD},
        ("Idle jobs", "A"): {"vision": 2},
        ("Idle jobs", "B"): {"vision": 2},
        ("Sick and degraded GPUs", "A"): {"sick": 1, "degraded": 1},
    }
    # Its windows of two minutes blur each change by about one.
    assert shown == {key: pytest.approx(values, abs=0.05) for key, values in expected.items()}


def test_each_panel_has_a_place_of_its_own(dashboard):
    """To Helm, YAML's unquoted key `y` is `true`."""
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [
        (at["x"] + across, at["y"] + down)
        for at in places
        for across in range(at["w"])
        for down in range(at["h"])
    ]
    assert len(cells) == len(set(cells)) > 0


def test_two_extenders_show_as_one_in_the_dashboard_and_a_gap_is_no_zero(dashboard, prometheus_url):
    held = next(panel for panel in dashboard["panels"] if panel["title"] == "Held")["targets"][0]
    query = {"query": promql(held, 'cluster="prod"'), "start": hour(1), "end": END, "step": "30m"}
    (series,) = ask(prometheus_url, "query_range", **query)["result"]
    values = {at: float(value) for at, value in series["values"]}
    assert (values[hour(1)], values.get(hour(4.5)), values[hour(5.5)]) == (3, None, 0)


def test_the_dashboard_needs_no_selector(dashboard, prometheus_url):
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        assert ask(prometheus_url, "query", query=promql(target, ""), time=NOW)["result"]


def test_the_namespace_of_a_gpu_is_not_taken_for_that_of_the_extender(objects):
    endpoints = objects["ServiceMonitor", "gpupin"]["spec"]["endpoints"]
    assert [endpoint["honorLabels"] for endpoint in endpoints] == [True, True]


# For each alert: series that raise it, series that do not, and words from its summary.
ALERTS = {
    "GpupinCollision": ('gpupin_collisions{node="n"} 1', "", "GPU on n has two holders"),
    "GpupinGpuSick": (
        'gpupin_gpu_health{uuid="GPU-1",node="n",status="sick",reason="lost",action="reboot"} 1',
        "",
        "GPU-1 on n is sick (lost)",
    ),
    "GpupinGpuDegraded": (
        'gpupin_gpu_health{uuid="GPU-2",status="degraded",reason="xid",action="reset"} 1',
        'gpupin_gpu_health{uuid="GPU-3",status="degraded",reason="xid",action=""} 1',
        "What to do: reset",
    ),
    "GpupinTelemetryStale": ("gpupin_unmeasured_nodes 1", "", "no recent readings"),
    "GpupinIdleJobs": (
        'gpupin_idle_wasted_gpu_seconds{namespace="vision"} 90000',
        'gpupin_idle_wasted_gpu_seconds{namespace="speech"} 80000',
        "vision have wasted 25 GPU-hours. `gpupin jobs --idle -n vision`",
    ),
    "GpupinEvictionsBraked": ("gpupin_braked_pods 1", "", "as fast as maxEvictionsPerMinute"),
    "GpupinReservationNotSatisfied": (
        'gpupin_reservation_satisfied{reservation="lab",phase="Active"} 0',
        'gpupin_reservation_satisfied{reservation="later",phase="Scheduled"} 0',
        "Reservation lab falls short",
    ),
    "GpupinReclaimNotice": (
        'gpupin_reclaim_notice_timestamp_seconds{namespace="hub",reason="unused"} 1800000000',
        "",
        "A pod in hub has notice (unused). From 2027-01-15 08:00:00 +0000 UTC it is evicted",
    ),
    "GpupinUsageNotRecorded": ("", "", "will have a gap"),
    "GpupinRelayDown": (
        'kube_daemonset_status_number_unavailable{namespace="gpupin",daemonset="gpupin-relay"} 1',
        "",
        "no GPU pod can start",
    ),
    "GpupinRelayBypassed": (
        'gpupin_relay_in_path{node="n"} 0',
        'gpupin_relay_in_path{node="fine"} 1',
        "plugin on n is not behind",
    ),
    "GpupinCertificateExpiring": (
        'gpupin_certificate_expiry_timestamp_seconds{pod="old"} 1',
        'gpupin_certificate_expiry_timestamp_seconds{pod="new"} 1e12',
        "certificate of old",
    ),
    "GpupinClientCertificateExpiring": (
        "gpupin_client_certificate_expiry_timestamp_seconds 1",
        "",
        "scheduler's certificate",
    ),
}


def test_each_alert_fires_for_its_cause_alone(objects, tmp_path):
    rules = objects["PrometheusRule", "gpupin"]["spec"]
    assert {rule["alert"] for rule in rules["groups"][0]["rules"]} == ALERTS.keys()
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(rules))
    page = "".join(f"{raising}\n{harmless}\n" for raising, harmless, _ in ALERTS.values())

    def summaries():
        found = ask(url, "alerts")["alerts"]
        names = [each["labels"]["alertname"] for each in found]
        texts = (each["annotations"]["summary"] for each in found)
        return sorted(names) == sorted(ALERTS) and dict(zip(names, texts, strict=True))

    with prometheus_scraping(lambda: page, tmp_path, rule_files=["rules.yml"]) as url:
        found = wait_for("one of each alert", summaries)
    for name, (_, _, words) in ALERTS.items():
        assert words in found[name]
