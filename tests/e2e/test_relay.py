"""The relay's webhook entry, policy and commands, and the extender on simulated relay nodes."""

import pytest

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.pods import pods_in
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.e2e.cluster import A, B, burst
from tests.e2e.relays import (
    SOCKETS,
    add_node,
    behind_a_relay,
    break_plugin_webhook,
    node_of,
    plugin_variables,
    run_plugin,
    status_of,
)


def test_pins_and_ordinary_pods_share_a_node_each_on_a_device_of_its_own(cluster, team):
    machine = add_node(cluster, relay=True)
    pinned, cordoned, busy, free = machine.uuids
    cluster.sandbox.kubelets.outside_use[busy] = 80
    cluster.gpupin("cordon", cordoned)
    wait_for("the relay", lambda: status_of(cluster, machine)["state"] == "active")
    team.create(pod("pin", pin=pinned))
    team.wait_until_running("pin")
    hidden = "1 cordoned, 1 outside-use, 1 pinned"
    wait_for("three hidden", lambda: hidden in cluster.gpupin("relay", "status").stdout)
    here = {"nodeSelector": {keys.HOSTNAME_LABEL: machine.name}}
    burst(team, [pod(name, gpus=1, **here) for name in ("one", "two")])

    def holders():
        devices = status_of(cluster, machine)["devices"]
        return {each["uuid"]: each["holders"] for each in devices if "holders" in each}

    assert list(wait_for("a holder", holders)) == [free]
    del cluster.sandbox.kubelets.outside_use[busy]
    wait_for("both to run", lambda: len(team.running()) == 3)
    uids = {(team.get(name)["metadata"]["uid"],) for name in ("one", "two")}
    wait_for("both holders", lambda: set(map(tuple, holders().values())) == uids)
    assert holders().keys() == {free, busy}


@pytest.mark.parametrize("container_name", keys.PLUGIN_CONTAINERS)
def test_enable_and_disable_redirect_the_plugin_of_that_node_alone(cluster, container_name):
    machine = add_node(cluster)
    run_plugin(cluster, container_name, machine, A)
    result = cluster.gpupin("relay", "enable", machine.name, "--mode", "fence")
    assert (result.exit_code, "device plugin restarts" in result.stderr) == (0, True)
    assert result.stdout.endswith("gpu-relay: the relay is active, with 4 devices\n")
    variable = {"name": "KUBELET_SOCKET", "value": f"{SOCKETS}/gpupin.sock"}
    assert plugin_variables(cluster) == {machine.name: [variable], A.name: None}
    assert "restart" not in cluster.gpupin("relay", "enable", machine.name).stdout
    assert (
        "restart" not in cluster.gpupin("relay", "enable", machine.name, "--mode", "exact").stdout
    )
    assert (
        '"mode":"exact"' in node_of(cluster, machine)["metadata"]["annotations"][keys.RELAY_STATUS]
    )
    cluster.gpupin("relay", "enable", machine.name)
    assert status_of(cluster, machine)["mode"] == "exact"

    assert cluster.gpupin("relay", "disable", "--all-nodes").exit_code == 0
    assert plugin_variables(cluster) == {machine.name: None, A.name: None}
    node = node_of(cluster, machine)
    assert node["status"]["allocatable"][keys.GPU_RESOURCE] == "4"
    assert "gpupin.io/relay" not in str(
        (node["metadata"]["labels"], node["metadata"]["annotations"])
    )


def test_a_webhook_without_the_route_lets_the_plugin_start_and_enable_undoes_itself(cluster):
    break_plugin_webhook(cluster)
    machine = add_node(cluster)
    run_plugin(cluster, "nvidia-device-plugin", machine)
    result = cluster.gpupin("relay", "enable", machine.name)
    assert (result.exit_code, "webhook did not set KUBELET_SOCKET" in result.stderr) == (1, True)
    assert status_of(cluster, machine)["state"] == "off"

    cluster.patch_node(machine, {"metadata": {"labels": {keys.RELAY_LABEL: "exakt"}}}, {})
    wait_for("a relay", lambda: status_of(cluster, machine)["state"] == "bypassed")
    assert "the modes are fence and exact" in cluster.gpupin("relay", "status").stderr


def test_enable_takes_nodes_by_label_or_all_and_leaves_out_those_that_can_have_no_relay(cluster):
    crowded = add_node(cluster, replicas=1025)
    run_plugin(cluster, "nvidia-device-plugin", A, B, crowded)
    cluster.cleanup.callback(cluster.gpupin, "relay", "disable", "--all-nodes")
    assert cluster.gpupin("relay", "enable", "--selector=zone in (b, c)").exit_code == 0
    assert behind_a_relay(cluster) == {B.name}

    result = cluster.gpupin("relay", "enable", "--all-nodes")
    assert (result.exit_code, behind_a_relay(cluster)) == (0, {A.name, B.name})
    assert "left out: NVIDIA's device plugin does not run on gpu-mig" in result.stderr
    assert "left out: on gpu-relay the device plugin offers 4,100 replicas" in result.stderr


def test_enable_begins_no_further_node_after_one_that_fails(cluster):
    run_plugin(cluster, "nvidia-device-plugin", A, B)
    break_plugin_webhook(cluster)
    result = cluster.gpupin("relay", "enable", "--all-nodes", "--at-once=1")
    assert (result.exit_code, "No further node was begun" in result.stderr) == (1, True)
    assert {line.partition(":")[0] for line in result.stdout.splitlines()} == {A.name}
    assert keys.RELAY_LABEL not in node_of(cluster, A)["metadata"]["labels"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("enable gpu-a nowhere", 'there is no node "nowhere"'),
        ("enable gpu-a", "device plugin does not run on gpu-a"),
        ("enable gpu-a --mode exakt", "'exakt' is not one of 'fence', 'exact'"),
        ("enable gpu-a --install-namespace default", "has no DaemonSet gpupin-relay"),
        ("enable", "Name the nodes, or pass --all-nodes or --selector"),
        ("enable gpu-a --all-nodes", "Name the nodes, or pass --all-nodes or --selector"),
        ("enable -l zone=nowhere", "none of those nodes offers GPUs"),
        ("enable -l zone===", "unable to parse requirement"),
        ("disable", "Name the nodes, or pass --all-nodes"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(cluster, arguments, words):
    result = cluster.gpupin("relay", *arguments.split())
    assert (result.exit_code != 0, words in result.stderr) == (True, True)
    assert keys.RELAY_LABEL not in node_of(cluster, A)["metadata"]["labels"]


def test_the_relay_may_write_only_its_status_and_only_on_its_own_node(cluster, tmp_path):
    machine = add_node(cluster, relay=True)
    its_pod = {
        "labelSelector": "app.kubernetes.io/component=relay",
        "fieldSelector": f"spec.nodeName={machine.name}",
    }
    (found,) = wait_for("its pod", lambda: cluster.kube.items(pods_in("gpupin"), its_pod))
    bound_to = {"kind": "Pod", "name": found["metadata"]["name"], "uid": found["metadata"]["uid"]}
    account = "/api/v1/namespaces/gpupin/serviceaccounts/gpupin-relay"
    token = cluster.kube.create(f"{account}/token", {"spec": {"boundObjectRef": bound_to}})
    path = cluster.sandbox.plane.write_kubeconfig(tmp_path / "config", token["status"]["token"])
    relay, status = Kube(str(path)), {"metadata": {"annotations": {keys.RELAY_STATUS: "{}"}}}

    relay.patch(f"{NODES}/{machine.name}", status)
    with pytest.raises(ApiError, match="only the node that it runs on"):
        relay.patch(f"{NODES}/{B.name}", status)
    for patch in (
        {"metadata": {"labels": {keys.RELAY_LABEL: None}}},
        {"metadata": {"annotations": {keys.CORDONED: machine.uuids[0]}}},
        {"spec": {"unschedulable": True}},
    ):
        with pytest.raises(ApiError, match="only its status annotation"):
            relay.patch(f"{NODES}/{machine.name}", patch)
