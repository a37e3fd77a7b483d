"""The chart's alert rules, tested by promtool."""

import json
import subprocess
from typing import NamedTuple

import pytest

from tests.builders import ROOT
from tests.installed import program
from tests.rendering import render
from tests.test_docs import anchors

WEBHOOK = 'namespace="gpupin",pod="w"'
# What a sound installation shows.
SOUND = {
    f'up{{{WEBHOOK},container="webhook"}}': 1,
    f"gpupin_ready{{{WEBHOOK}}}": 1,
    'gpupin_extender_leading{pod="leader"}': 1,
    'gpupin_extender_leading{pod="standby"}': 0,
    "gpupin_gpus": 8,
    'gpupin_gpu_health{uuid="GPU-3",status="degraded",reason="xid",action=""}': 1,
    'gpupin_idle_wasted_gpu_seconds{namespace="speech"}': 80_000,
    'gpupin_longest_wait_seconds{namespace="speech"}': 43_000,
    'gpupin_reservation_satisfied{reservation="later",phase="Scheduled"}': 0,
    'gpupin_relay_in_path{node="fine"}': 1,
    'up{namespace="gpupin",container="relay"}': 1,
    'gpupin_certificate_expiry_timestamp_seconds{pod="new"}': 10**9,
}


class Case(NamedTuple):
    alert: str
    series: str  # that differs from a sound installation's
    value: float | None  # None if it is gone
    after_minutes: int
    words: str  # of its summary


def labelled(name, **labels):
    return f"{name}{{{','.join(f'{key}={json.dumps(value)}' for key, value in labels.items())}}}"


CASES = [
    Case(
        "WebhookDown", f'up{{{WEBHOOK},container="webhook"}}', None, 2, "no GPU pod can be created"
    ),
    Case("WebhookDown", f'up{{{WEBHOOK},container="webhook"}}', 0, 2, "no GPU pod can be created"),
    Case("WebhookDown", f"gpupin_ready{{{WEBHOOK}}}", 0, 2, "no GPU pod can be created"),
    Case("SchedulerNotLeading", 'gpupin_extender_leading{pod="leader"}', 0, 5, "stay Pending"),
    Case(
        "LongWait",
        'gpupin_longest_wait_seconds{namespace="hub"}',
        46_800,
        0,
        "in hub has waited for 13h",
    ),
    Case("Collision", 'gpupin_collisions{node="n"}', 1, 2, "GPU on n has two holders"),
    Case(
        "GpuSick",
        labelled("gpupin_gpu_health", uuid="GPU-1", node="n", status="sick", reason="lost"),
        1,
        2,
        "GPU-1 on n is sick (lost)",
    ),
    Case(
        "GpuDegraded",
        labelled("gpupin_gpu_health", uuid="GPU-2", status="degraded", action="reset"),
        1,
        30,
        "What to do: reset",
    ),
    Case("TelemetryStale", "gpupin_unmeasured_nodes", 1, 10, "no recent readings"),
    Case(
        "IdleJobs",
        'gpupin_idle_wasted_gpu_seconds{namespace="vision"}',
        90_000,
        10,
        "vision have wasted 25 GPU-hours. `gpupin jobs --idle -n vision`",
    ),
    Case("EvictionsBraked", "gpupin_braked_pods", 1, 0, "as fast as maxEvictionsPerMinute"),
    Case(
        "ReservationNotSatisfied",
        'gpupin_reservation_satisfied{reservation="lab",phase="Active"}',
        0,
        5,
        "Reservation lab falls short",
    ),
    Case(
        "ReclaimNotice",
        'gpupin_reclaim_notice_timestamp_seconds{namespace="hub",reason="unused"}',
        1_800_000_000,
        0,
        "A pod in hub has notice (unused). From 2027-01-15 08:00:00 +0000 UTC it is evicted",
    ),
    Case("UsageNotRecorded", "gpupin_gpus", None, 15, "will have a gap"),
    Case("RelayDown", 'up{namespace="gpupin",container="relay"}', 0, 2, "no GPU pod can start"),
    Case(
        "RelayDown",
        labelled(
            "kube_daemonset_status_number_unavailable", namespace="gpupin", daemonset="gpupin-relay"
        ),
        1,
        2,
        "no GPU pod can start",
    ),
    Case("RelayBypassed", 'gpupin_relay_in_path{node="n"}', 0, 5, "plugin on n is not behind"),
    Case(
        "CertificateExpiring",
        'gpupin_certificate_expiry_timestamp_seconds{pod="old"}',
        1,
        10,
        "certificate of old",
    ),
    Case(
        "ClientCertificateExpiring",
        "gpupin_client_certificate_expiry_timestamp_seconds",
        1,
        10,
        "scheduler's certificate",
    ),
]


@pytest.fixture(scope="module")
def rules():
    values = {"monitoring": {"enabled": True}, "prometheus": {"url": "http://prometheus"}}
    return render(values=values)["PrometheusRule", "gpupin"]["spec"]


@pytest.fixture
def promtool(rules, tmp_path):
    def run(series, **checks):
        given = [
            {"series": name, "values": f"{v}+0x60"} for name, v in series.items() if v is not None
        ]
        tests = {
            "rule_files": ["rules.json"],
            "tests": [{"interval": "1m", "input_series": given, **checks}],
        }
        (tmp_path / "rules.json").write_text(json.dumps(rules))
        (tmp_path / "tests.json").write_text(json.dumps(tests))
        command = [program("promtool"), "test", "rules", "tests.json"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return run


def firing(minutes, *alerts):
    samples = [{"labels": labelled("", alertname=f"Gpupin{name}"), "value": 1} for name in alerts]
    expression = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {"expr": expression, "eval_time": f"{minutes}m", "exp_samples": samples}


@pytest.mark.parametrize(
    "replica", [{}, {f"gpupin_ready{{{WEBHOOK}}}": None}], ids=["new", "released"]
)
def test_a_sound_installation_raises_no_alert(promtool, replica):
    result = promtool(SOUND | replica, promql_expr_test=[firing(60)])
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.alert)
def test_each_cause_raises_its_alert_alone_and_not_too_early(promtool, case):
    series, early = SOUND | {case.series: case.value}, range(case.after_minutes)[-1:]
    checks = [*map(firing, early), firing(case.after_minutes, case.alert), firing(60, case.alert)]
    result = promtool(series, promql_expr_test=checks)
    assert result.returncode == 0, result.stdout + result.stderr
    # promtool prints the summary of an alert that it was told not to expect.
    unexpected = [{"alertname": f"Gpupin{case.alert}", "eval_time": "60m"}]
    result = promtool(series, alert_rule_test=unexpected)
    assert case.words in result.stdout + result.stderr


def test_each_alert_is_tested_and_has_a_section_in_the_docs(rules):
    names = {rule["alert"] for rule in rules["groups"][0]["rules"]}
    assert names == {f"Gpupin{case.alert}" for case in CASES}
    assert set(map(str.lower, names)) <= anchors(ROOT / "docs" / "troubleshooting.md")
