"""Restarts, a reboot, and parts that hang or stay away."""

import itertools
import json
import time

import pytest

from gpupin.model.formats import keys
from node_agent.relay.plugin import RESTART_SECONDS
from sandbox.pods import pod
from sandbox.processes import wait_for
from sandbox.real_node.cluster import VALUES
from tests.kubelet.node import GPUS, PROMPT

PINNED, CORDONED, *OTHERS = GPUS


@pytest.fixture
def team(cluster, team):
    """With a pin and an ordinary pod running, next to a cordoned GPU."""
    cluster.gpupin("cordon", CORDONED)
    team.create(pod("pin", pin=PINNED))
    team.create(pod("holder", gpus=2))
    team.wait_for_devices("pin")
    team.wait_for_devices("holder")
    cluster.wait_until_offered(OTHERS)
    return team


def assert_the_rest_goes_to_a_new_pod(team, name="rest"):
    rest = set(OTHERS) - team.devices_in_use()
    team.create(pod(name, gpus=len(rest)))
    assert team.wait_for_devices(name) == rest, team.failures()


def assert_never_restarted(team):
    runs = [(run.pod, run.running) for run in team.runs() if run.pod in ("holder", "pin")]
    assert sorted(runs) == [("holder", True), ("pin", True)]


@pytest.mark.slow
def test_restarts_in_any_order_harm_no_pod_and_keep_the_fence(cluster, team):
    for order in (("agent", "kubelet"), *itertools.permutations(("kubelet", "relay", "plugin"))):
        for part in order:
            if part == "kubelet":
                cluster.node.start_kubelet(PROMPT)
            else:
                cluster.crash(part)
        cluster.wait_until_offered(OTHERS)
        name = "after-" + "-".join(order)
        assert_the_rest_goes_to_a_new_pod(team, name)
        cluster.kube.delete(f"{team.path}/{name}")
        wait_for(f"{name} to stop", lambda: len(team.devices()) == 2)
    assert_never_restarted(team)


@pytest.mark.pods_fail
@pytest.mark.parametrize(
    "late",
    [("plugin", "relay"), pytest.param(("relay", "plugin"), marks=pytest.mark.slow)],
    ids="-then-".join,
)
def test_after_a_reboot_the_pin_runs_again_and_is_fenced_before_any_gpu_is_offered(
    cluster, team, late
):
    cluster.node.power_off()
    for daemon in late:
        cluster.node.delay_start(daemon)
    cluster.node.start_kubelet(PROMPT)
    assert team.wait_for_devices("pin") == {PINNED}
    # As on stock Kubernetes: the kubelet admits its pods again before any plugin has registered.
    assert "UnexpectedAdmissionError" in wait_for("the holder to fail", team.failures)["holder"]

    for daemon in late:
        assert keys.GPU_RESOURCE not in cluster.node.healthy_devices()
        cluster.node.allow_start(daemon)
        wait_for(f"the {daemon}", lambda daemon=daemon: cluster.node.pid(daemon))
    first_offer = wait_for("GPUs", lambda: cluster.node.healthy_devices().get(keys.GPU_RESOURCE))
    assert first_offer <= set(OTHERS)
    assert_the_rest_goes_to_a_new_pod(team)
    assert team.failures().keys() == {"holder"}


@pytest.mark.pods_fail
def test_a_frozen_relay_is_replaced_though_the_kubelet_hangs_on_it(cluster, team):
    frozen = cluster.node.pid("relay")
    cluster.node.freeze_relay()
    team.create(pod("caught", gpus=1))

    wait_for("a new relay", lambda: cluster.node.pid("relay") not in (None, frozen))
    # The kubelet was waiting for the relay's answer, so this pod may fail.
    assert team.wait_for_devices("caught") <= set(OTHERS)
    cluster.wait_until_offered(OTHERS)
    assert_the_rest_goes_to_a_new_pod(team)
    assert_never_restarted(team)


@pytest.mark.slow
def test_a_gone_relays_status_is_not_trusted_and_an_admin_gets_the_gpus_back_by_hand(cluster, team):
    cluster.node.delay_start("relay")
    cluster.node.kill("relay")
    wait_for("the Node to lose its GPUs", lambda: cluster.allocatable() == 0)
    team.create(pod("job", gpus=1))
    team.wait_until_waiting("job")

    cluster.patch_node_metadata(labels={keys.RELAY_LABEL: None})
    cluster.replace_plugin_pod()
    cluster.wait_until_offered(GPUS, by_relay=False)
    assert cluster.relay_status()[PINNED].hidden
    # The kubelet could now hand out the pinned GPU, so the node is closed, as any without a relay.
    team.create(pod("next", gpus=1))
    team.wait_until_waiting("next", "pinned")
    assert team.devices().keys() == {"pin", "holder"}

    cluster.node.allow_start("relay")
    cluster.enable_relay()
    assert team.wait_for_devices("job") | team.wait_for_devices("next") < set(OTHERS)
    assert_never_restarted(team)


@pytest.mark.slow
def test_a_bypassed_relay_leaves_the_node_its_gpus_and_enable_puts_it_back(cluster, team):
    cluster.bypass_relay()
    cluster.wait_until_offered(GPUS, by_relay=False)
    (row,) = json.loads(cluster.gpupin("relay", "status", "-o", "json"))["nodes"]
    assert row["state"] == "bypassed"
    team.create(pod("job", gpus=1))
    team.wait_until_waiting("job", "pinned")

    time.sleep(RESTART_SECONDS)  # after which the relay withdraws a plugin that has gone
    assert cluster.node.healthy_devices() == {keys.GPU_RESOURCE: set(GPUS)}

    cluster.enable_relay()
    assert team.wait_for_devices("job") < set(OTHERS)
    assert_never_restarted(team)


@pytest.mark.slow
def test_without_the_api_server_the_relay_still_fences_and_follows_outside_use(cluster, team):
    busy = min(set(OTHERS) - team.devices_in_use())

    def offered():
        return cluster.node.healthy_devices().get(keys.GPU_RESOURCE)

    cluster.node.stop_api_server()
    try:
        cluster.node.set_outside_use([busy])
        wait_for("the busy GPU to be hidden", lambda: offered() == set(OTHERS) - {busy})
        cluster.crash("plugin")
        cluster.node.set_outside_use([])
        wait_for("the busy GPU to come back", lambda: offered() == set(OTHERS))
    finally:
        cluster.node.start_api_server()
    wait_for("the webhook", lambda: team.create(pod("probe", gpus=1)))
    team.wait_for_devices("probe")
    assert_the_rest_goes_to_a_new_pod(team)
    assert_never_restarted(team)


@pytest.mark.slow
def test_disable_enable_upgrade_and_uninstall_harm_no_running_pod(cluster, team):
    assert "restart" in cluster.disable_relay()
    cluster.wait_until_offered(GPUS, by_relay=False)

    assert "restart" in cluster.enable_relay()
    cluster.wait_until_offered(OTHERS)

    before = cluster.node.pid("relay")
    cluster.node.helm_install(VALUES | {"image": {"tag": "next"}})
    assert cluster.node.pid("relay") != before
    assert_the_rest_goes_to_a_new_pod(team)
    team.delete("rest")

    cluster.node.helm_uninstall()
    try:
        cluster.wait_until_offered(GPUS, by_relay=False)
        assert cluster.relay_mode() is None
        assert_never_restarted(team)
    finally:
        cluster.node.helm_install(VALUES)
