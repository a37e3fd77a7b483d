"""`gpupin verify` on the real kubelet. Its pods run as processes, and see through the stand-in NVML
the devices that the runtime was told to give them."""

import json
import re

import pytest

from gpupin.model.formats import keys
from gpupin.sources.objects.pods import PODS
from gpupin_cli.verify.workspace import NAMESPACES, PRIORITY_CLASSES
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.kubelet.node import GPUS, MACHINE


@pytest.fixture
def verify(cluster):
    def run(*checks, flags=()):
        result = cluster.node.gpupin("verify", "-ojson", *(f"--check={c}" for c in checks), *flags)
        print(result.stderr)
        lines = json.loads(result.stdout)["results"]
        assert result.returncode == any(line["verdict"] == "failed" for line in lines)
        return {line["check"]: line["verdict"] for line in lines}, result.stderr

    yield run
    cluster.node.force_devices(None)
    cluster.node.delay_readings(0.5)
    cluster.node.name_pods_in_readings(True)
    assert_nothing_is_left(cluster)


def assert_nothing_is_left(cluster):
    def ours(path, key="name"):
        found = (each["metadata"] for each in cluster.kube.items(path))
        return [each for each in found if each[key].startswith("gpupin-verify-")]

    assert all(each.get("deletionTimestamp") for each in ours(NAMESPACES))
    assert ours(PRIORITY_CLASSES) == []
    assert keys.CORDONED not in cluster.kube.get(cluster.node_path)["metadata"]["annotations"]
    wait_for("its pods to go", lambda: not ours(PODS, "namespace"))


def test_on_a_sound_node_every_check_passes_and_the_report_names_nothing(cluster):
    result = cluster.node.gpupin("verify")
    assert result.returncode == 0, result.stderr
    assert result.stderr.startswith(f"On node {MACHINE.name}, with image ")
    assert len(re.findall(r"^passed ", result.stdout, re.MULTILINE)) == 11, result.stderr
    for told in ("driver 580.65.06", "relay fence", f"8 x {MACHINE.gpus[0].model} (whole)"):
        assert told in result.stdout
    assert not re.search(rf"GPU-|{MACHINE.name}|gpupin-verify|localhost", result.stdout)
    assert_nothing_is_left(cluster)


def test_a_runtime_that_ignores_the_pin_is_put_down_to_injection(cluster, verify):
    cluster.node.force_devices([])
    verdicts, said = verify("no-gpu", "pin", "request")
    assert verdicts == {"no-gpu": "passed", "pin": "failed", "request": "failed"}
    assert "The chart's injection or runtimeClass does not fit" in said


@pytest.mark.slow
def test_a_runtime_that_shows_every_gpu_fails_every_check(cluster, verify):
    cluster.node.force_devices(GPUS)
    verdicts, said = verify()
    assert set(verdicts.values()) == {"failed"}
    assert "it sees 8 GPUs, and was promised one" in said


@pytest.mark.slow
@pytest.mark.parametrize("mode", [keys.EXACT_MODE])
def test_a_runtime_that_always_gives_the_same_gpu_fails_where_that_shows(cluster, verify):
    assert set(verify("pin", "selector", "side-by-side", "cordon")[0].values()) == {"passed"}
    cluster.node.force_devices(GPUS[:1])
    verdicts, said = verify("pin", "selector", "side-by-side", "cordon")
    assert set(verdicts.values()) == {"failed"}
    for cause in ("another GPU than it was promised", "both see the same", "sees the cordoned GPU"):
        assert cause in said


@pytest.mark.slow
def test_a_request_that_sees_another_pods_gpu_fails(cluster, team, verify):
    team.create(pod("pin", pin=GPUS[3]))
    team.wait_for_devices("pin")
    cluster.node.force_devices([GPUS[3]])
    verdicts, said = verify("request")
    assert (verdicts, f"{GPUS[3]}, of {team.name}/pin" in said) == ({"request": "failed"}, True)


@pytest.mark.slow
def test_late_readings_and_a_high_threshold_fail_with_the_values_to_set(cluster, verify):
    cluster.node.delay_readings(6)
    verdicts, said = verify("load", flags=("--busy-memory-mib=1e6", "--busy-percent=100"))
    failed = {check for check, verdict in verdicts.items() if verdict == "failed"}
    assert failed == {"load: lag", "load: thresholds"}
    assert re.search(r"Set maxLagSeconds=\d+", said)
    assert "Lower busyMemoryMib" in said


@pytest.mark.slow
def test_a_silent_agent_and_a_prometheus_without_the_series_fail(cluster, verify):
    cluster.node.delay_start("agent")
    try:
        cluster.node.kill("agent")
        flags = ('--prometheus-selector=cluster="other"', "--timeout-seconds=20")
        verdicts, _ = verify("load", flags=flags)
    finally:
        cluster.node.allow_start("agent")
    assert (verdicts["load: agent"], verdicts["load: prometheus"]) == ("failed", "failed")
    wait_for("the agent", lambda: cluster.node.pid("agent"))


@pytest.mark.slow
def test_without_a_relay_the_cordon_is_skipped_and_readings_must_name_the_pod(cluster, verify):
    cluster.disable_relay()
    cluster.wait_until_offered(GPUS, by_relay=False)
    cluster.node.name_pods_in_readings(False)
    verdicts, said = verify()
    others = {check: verdict for check, verdict in verdicts.items() if verdict != "passed"}
    assert others == {"cordon": "skipped", "load: pod name": "failed"}
    assert "DCGM_EXPORTER_KUBERNETES=true" in said


def test_on_a_full_node_nobody_is_evicted_and_nothing_is_said_to_be_proven(cluster, team):
    team.create(pod("all", gpus=len(GPUS)))
    team.wait_for_devices("all")
    result = cluster.node.gpupin("verify", "--check=pin", "--check=load")
    assert result.returncode == 1
    assert "nothing is proven" in result.stderr
    assert len(re.findall(r"^skipped ", result.stdout, re.MULTILINE)) == 2
    assert list(team.running()) == ["all"]


@pytest.mark.slow
def test_an_interrupt_during_the_cordon_leaves_nothing(cluster):
    def is_cordoned():
        return keys.CORDONED in cluster.kube.get(cluster.node_path)["metadata"]["annotations"]

    cluster.node.start_gpupin("verify", "--check=cordon")
    wait_for("the cordon", is_cordoned)
    assert cluster.node.interrupt_gpupin() == 1
    assert_nothing_is_left(cluster)
