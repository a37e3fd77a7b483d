"""The chart's Grafana dashboard, in the real Prometheus."""

import json
from urllib.parse import urlencode

import pytest

from sandbox.processes import fetch
from tests.rendering import render
from tests.usage.history import END, A, B, hour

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
