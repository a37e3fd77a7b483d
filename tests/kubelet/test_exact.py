"""Mode `exact`: the kubelet hands out the very devices that the extender chose."""

import time

import pytest

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.sources.objects.reservations import RESERVATIONS
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from sandbox.real_node.cluster import VALUES
from sandbox.real_node.workload import mixed_pods
from tests.e2e.contested import wait_until_told
from tests.e2e.reserving import BORROWS, reservation, wait_for_phase
from tests.kubelet.burst import A100S, GPUS, H100S, TWO_MODELS, run_a_burst, with_selectors
from tests.kubelet.node import MACHINE, PROMPT


@pytest.fixture
def machine():
    return TWO_MODELS


@pytest.fixture
def mode():
    return keys.EXACT_MODE


def test_in_a_burst_each_container_gets_the_devices_that_it_was_assigned(team):
    run_a_burst(team)


def test_reserved_gpus_go_to_their_owner_a_borrower_gives_way_and_a_stranger_comes_last(
    cluster, new_team, request
):
    owners, guests, bypassing = new_team(), new_team(), new_team(through_gpupin=False)
    reserved, others = set(GPUS[2:5]), {*GPUS[:2], *GPUS[5:]}
    cluster.kube.create(
        RESERVATIONS, reservation("lab", owners, devices=sorted(reserved), lend=True)
    )
    request.addfinalizer(lambda: cluster.kube.delete(f"{RESERVATIONS}/lab"))
    wait_for_phase(cluster, "Active")
    owners.create(pod("first", gpus=1))
    assert owners.wait_for_devices("first") < reserved
    bypassing.create(pod("steered", gpus=len(others)))
    assert bypassing.wait_for_devices("steered") == others

    guests.create(pod("borrower", gpus=1, annotations=BORROWS))
    lent = guests.wait_for_devices("borrower")
    bypassing.create(pod("last", gpus=1))
    assert bypassing.wait_for_devices("last") < reserved, "the kubelet had no other"
    wait_until_told(cluster, bypassing, "last", "GPUReserved")
    owners.create(pod("second", gpus=1))
    assert owners.wait_for_devices("second") == lent
    assert (guests.devices(), len(bypassing.devices())) == ({}, 2)


def test_the_gpus_of_the_last_pod_to_complete_go_to_the_next(team):
    """Before 1.32, the kubelet goes on listing that pod's devices until it admits another."""
    for name in ("first", "second"):
        main = container(gpus=len(GPUS), command=["sleep", "0.1"])
        team.create(pod(name, gpus=1, containers=[main], restartPolicy="Never"))
        team.wait_until_ended(90)


@pytest.mark.pods_fail
def test_between_another_schedulers_pods_none_runs_on_a_device_that_it_may_not_have(new_team):
    ours, theirs = new_team(), new_team(through_gpupin=False)
    pods = mixed_pods(8, GPUS, seed=3)
    allowed = with_selectors(pods)
    for our_pod, their_pod in zip(pods, mixed_pods(8, (), seed=4), strict=True):
        ours.create(our_pod)
        theirs.create(their_pod)
    ours.wait_until_ended()
    theirs.wait_until_ended()

    assert ours.runs()
    assert theirs.runs()
    assert [run for run in ours.runs() if not set(run.devices) <= allowed[run.pod]] == []


def test_a_gpu_that_only_prometheus_shows_busy_is_avoided(cluster, team):
    *busy, idle = GPUS
    cluster.node.set_outside_use(busy, seen_by_nvml=False)
    wait_for("a reading", lambda: cluster.node.extender_metric("gpupin_foreign_gpus") == len(busy))
    team.create(pod("job", gpus=1))
    assert team.wait_for_devices("job") == {idle}
    assert cluster.node.healthy_devices()[keys.GPU_RESOURCE] == set(GPUS)


def test_a_pin_is_in_the_pod_resources_list_and_quota_charges_it(cluster, team):
    quotas, name = f"/api/v1/namespaces/{team.name}/resourcequotas", f"requests.{keys.GPU_RESOURCE}"
    cluster.kube.create(quotas, {"metadata": {"name": "gpus"}, "spec": {"hard": {name: "2"}}})
    wait_for("its status", lambda: cluster.kube.get(f"{quotas}/gpus")["status"].get("used"))

    pair = {A100S[3], H100S[2]}
    team.create(pod("pin", pin=",".join(pair)))
    assert team.wait_for_devices("pin") == pair
    assert cluster.node.listed_devices(team.name, "pin") == pair
    with pytest.raises(ApiError, match="exceeded quota"):
        team.create(pod("one-too-many", pin=GPUS[0]))


@pytest.mark.pods_fail
def test_when_the_relay_is_bypassed_a_pin_fails_instead_of_running_on_another_gpu(cluster, team):
    cluster.kube.patch(cluster.node_path, {"spec": {"unschedulable": True}})
    try:
        team.create(pod("pin", pin=GPUS[5]))
        cluster.bypass_relay()
        cluster.wait_until_offered(GPUS, by_relay=False)
        # As a Binding would that was sent just before.
        binding = {"metadata": {"name": "pin"}, "target": {"name": MACHINE.name}}
        cluster.kube.create(f"{team.path}/pin/binding", binding)
        assert keys.RELAY_RESOURCE in wait_for("the pin to fail", team.failures)["pin"]
        assert team.runs() == []
    finally:
        cluster.kube.patch(cluster.node_path, {"spec": {"unschedulable": False}})
        cluster.enable_relay(keys.EXACT_MODE)


def test_a_change_of_mode_harms_no_running_pod_and_keeps_their_devices_from_others(cluster, team):
    def assert_the_rest_goes_to_a_new_pod():
        rest = set(GPUS) - team.devices_in_use()
        team.create(pod("rest", gpus=len(rest)))
        assert team.wait_for_devices("rest") == rest
        team.delete("rest")

    team.create(pod("pin-by-limit", pin=A100S[1]))
    team.create(pod("selected", gpus=2, annotations={"gpupin.io/model": "H100"}))
    assert team.wait_for_devices("pin-by-limit") == {A100S[1]}
    assert team.wait_for_devices("selected") < set(H100S)

    cluster.enable_relay(keys.FENCE_MODE)
    team.create(pod("pin-by-variable", pin=A100S[2]))
    assert team.wait_for_devices("pin-by-variable") == {A100S[2]}
    assert_the_rest_goes_to_a_new_pod()

    cluster.enable_relay(keys.EXACT_MODE)
    cluster.node.start_kubelet(PROMPT)  # it admits every running pod again
    cluster.wait_until_offered(set(GPUS) - {A100S[2]})
    assert_the_rest_goes_to_a_new_pod()
    kept = sorted((run.pod, run.running) for run in team.runs() if run.pod != "rest")
    assert kept == [("pin-by-limit", True), ("pin-by-variable", True), ("selected", True)]


def assert_that_the_pin_restarts(cluster, team):
    cluster.node.crash_containers(team.name, "pin")
    wait_for("its second run", lambda: len(team.runs()) == 2)
    assert team.devices() == {"pin": {GPUS[3]}}


@pytest.mark.slow
def test_without_its_relay_a_pins_limit_is_served_for_as_long_as_the_pin_runs(cluster, team):
    def times_registered():
        return (cluster.logs / "relay-limit.log").read_text().count("offering gpupin.io/relay")

    team.create(pod("pin", pin=GPUS[3]))
    team.wait_for_devices("pin")
    assert cluster.disable_relay().splitlines()[0].endswith(f"gpupin.io/relay: {team.name}/pin")
    before = wait_for("it to register", times_registered)
    cluster.node.start_kubelet(PROMPT)
    wait_for("it to register again", lambda: times_registered() > before)
    cluster.wait_until_offered(GPUS, by_relay=False)
    assert_that_the_pin_restarts(cluster, team)
    assert "cannot restart" not in cluster.node.gpupin("doctor").stdout

    jobs = "/apis/batch/v1/namespaces/gpupin/jobs"
    cluster.enable_relay(keys.EXACT_MODE)
    wait_for("the Job to make way for the relay", lambda: not cluster.kube.items(jobs))
    cluster.disable_relay()
    assert cluster.kube.items(jobs)
    team.delete("pin")
    wait_for("the Job to end with the pin", lambda: not cluster.kube.items(jobs))


@pytest.mark.slow
def test_a_pin_restarts_after_an_uninstall_once_the_kubelet_would_have_forgotten_its_limit(
    cluster, team
):
    team.create(pod("pin", pin=GPUS[3]))
    team.wait_for_devices("pin")
    cluster.node.helm_uninstall()
    try:
        time.sleep(5 * 60 + 20)
        assert_that_the_pin_restarts(cluster, team)
    finally:
        cluster.node.helm_install(VALUES)
