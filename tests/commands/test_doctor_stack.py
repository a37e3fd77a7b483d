"""What `doctor` says of autoscalers, of NVIDIA's NRI plugin, and of a relay that has gone."""

import pytest
import yaml

from gpupin.model.formats import keys
from gpupin_cli.relay.nodes import KEEPER_LABELS
from sandbox.pods import container, pod
from sandbox.runtime import running_status
from tests.builders import gpus, with_relay
from tests.commands.canned import CannedCluster, workload
from tests.rendering import render

A, B = gpus("gpu-a"), gpus("gpu-b")
RESERVED = {keys.RESERVED: f'{{"{A.uuids[0]}": ["vision"]}}'}
IN_A_POOL = {"karpenter.sh/nodepool": "gpus"}
NAMESPACES = "NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES"


@pytest.fixture
def cluster():
    cluster = CannedCluster()
    cluster.add_node(A)
    cluster.add_node(B)
    return cluster


def cluster_autoscaler(cluster):
    status = {"kind": "ConfigMap", "metadata": {"name": "cluster-autoscaler-status"}}
    cluster.add(status, "kube-system")


def its_deployment_alone(cluster):
    deployment = workload("Deployment", pod(), "scaler")
    deployment["metadata"]["labels"] = {"app.kubernetes.io/instance": "cluster-autoscaler"}
    cluster.add(deployment, "platform")


def karpenter(cluster):
    cluster.add_node(A, labels=IN_A_POOL)


def test_without_an_autoscaler_none_is_mentioned(cluster):
    cluster.add(workload("Deployment", pod()))
    cluster.add_node(A, annotations=RESERVED)
    assert not cluster.about("Autoscaler") + cluster.about("Karpenter")


@pytest.mark.parametrize(
    ("install", "name"),
    [
        (cluster_autoscaler, "Cluster Autoscaler"),
        (its_deployment_alone, "Cluster Autoscaler"),
        (karpenter, "Karpenter"),
    ],
)
def test_the_routing_that_stops_an_autoscaler(cluster, install, name):
    install(cluster)
    assert cluster.about(f"ok {name} runs")
    (found,) = cluster.about(name, "--routing=default-scheduler")
    assert found.startswith(f"warn {name} adds no node for any GPU pod")


@pytest.mark.parametrize(
    ("labels", "keeps"),
    [
        ({}, "cluster-autoscaler.kubernetes.io/scale-down-disabled"),
        (IN_A_POOL, "karpenter.sh/do-not-disrupt"),
    ],
)
@pytest.mark.parametrize("use", ["reservation", "outside use"])
def test_a_node_that_an_autoscaler_would_take_for_empty(cluster, labels, keeps, use):
    def add(**more):
        options = {"labels": {}, "annotations": RESERVED}
        if use == "outside use":
            options = with_relay(A, keys.FENCE_MODE, {0: {"reason": "outside-use", "hidden": True}})
        annotations = options["annotations"] | more
        cluster.add_node(
            A, **options | {"labels": options["labels"] | labels, "annotations": annotations}
        )

    cluster_autoscaler(cluster)
    add()
    (found,) = cluster.about("may remove these nodes as empty: gpu-a Keep")
    assert found.endswith(f"kubectl annotate node gpu-a {keeps}=true")
    add(**{keeps: "true"})
    assert not cluster.about("may remove")


@pytest.mark.parametrize(
    ("toolkit", "allowed", "own", "complaint"),
    [
        ("v1.19.0", "gpupin", "gpupin", "(GPU Operator 26.3) serves only its own namespace"),
        ("v1.20.1", None, "gpupin", f"Add gpupin to {NAMESPACES}"),
        ("v1.20.1", "gpupin-test", "gpupin", f"Add gpupin to {NAMESPACES}"),
        ("v1.20.1", "monitoring, gpupin", "gpupin", None),
        ("v1.20.1", None, "gpu-operator", None),
    ],
)
def test_the_nri_plugin_must_serve_the_agents_namespace(cluster, toolkit, allowed, own, complaint):
    env = [{"name": NAMESPACES, "value": allowed}] if allowed else []
    spec = {"cdi": {"enabled": True, "nriPluginEnabled": True}, "toolkit": {"env": env}}
    cluster.add({"kind": "ClusterPolicy", "metadata": {"name": "policy"}, "spec": spec})
    template = pod(containers=[container(image=f"example.com:5000/container-toolkit:{toolkit}")])
    name = "nvidia-container-toolkit-daemonset"
    cluster.add(workload("DaemonSet", template, name), "gpu-operator")
    (found,) = cluster.about("NRI plugin", "--injection=nri", f"--install-namespace={own}")
    assert found.startswith("fail" if complaint else "ok injection nri fits")
    assert (complaint or "") in found


def test_a_pin_whose_relay_has_gone_is_found_unless_a_job_serves_its_limit(cluster):
    limits = {keys.GPU_RESOURCE: "1", keys.RELAY_RESOURCE: "1"}
    pinned = container(pin=A.uuids[0], resources={"limits": limits})
    cluster.add(pod("pin", containers=[pinned], nodeName=A.name))
    cluster.add(pod("plain", pin=A.uuids[1], nodeName=A.name))
    (found,) = cluster.about("cannot restart")
    assert found.startswith("fail ")
    assert found.endswith(": team/pin Create those pods again.")
    cluster.install()
    assert cluster.about("team/pin Have a Job serve it with: gpupin relay disable gpu-a")

    keeper = pod("keeper", labels=KEEPER_LABELS, nodeName=A.name)
    cluster.add(keeper, "gpupin", status=running_status(ready=False))
    assert cluster.about("cannot restart")
    cluster.add(keeper, "gpupin", status=running_status(ready=True))
    assert not cluster.about("cannot restart")


@pytest.mark.parametrize(
    ("modes", "words"),
    [
        (("off", "off"), "a pin that bypasses the extender can get it"),
        (("warn", "off"), "a pin that bypasses the extender can get it"),
        (("warn", "enforce"), "No pod gets it meanwhile"),
    ],
)
def test_no_pod_gets_a_gpu_in_outside_use_only_once_every_namespace_is_on(cluster, modes, words):
    cluster.install()
    for name, mode in zip(("team", "other"), modes, strict=True):
        cluster.add({"kind": "Namespace", "metadata": {"name": name, "labels": {keys.MODE: mode}}})
    busy = {0: {"reason": "outside-use", "hidden": True}}
    cluster.add_node(A, **with_relay(A, keys.FENCE_MODE, busy))
    assert cluster.about(words)


def fitting_values(cluster):
    values = yaml.safe_load(cluster.run("doctor", "--values").stdout)
    render(values=values)  # the chart's schema takes them
    return values


def test_the_values_for_todays_gpu_operator_and_kube_prometheus_stack(cluster):
    cluster.add(
        {"kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"cdi": {"enabled": True}}}
    )
    plugin = pod(containers=[container("nvidia-device-plugin")])
    cluster.add(workload("DaemonSet", plugin, "plugin"), "nvidia")
    spec = {"routePrefix": "/", "ruleSelector": {"matchLabels": {"release": "stack"}}}
    cluster.add({"kind": "Prometheus", "metadata": {"name": "stack"}, "spec": spec}, "monitoring")
    values = fitting_values(cluster)
    assert values.pop("exemptNamespaces")[-2:] == ["nvidia-dra-driver-gpu", "nvidia"]
    assert values == {
        "injection": "cdi",
        "prometheus": {"url": "http://prometheus-operated.monitoring:9090"},
        "monitoring": {"enabled": True, "labels": {"release": "stack"}},
    }
    assert (
        "These values fit this cluster:\n# The GPU Operator has CDI on."
        in cluster.run("doctor").stdout
    )


def test_the_values_without_an_operator(cluster):
    assert fitting_values(cluster) == {"injection": "env"}
    cluster.add({"kind": "RuntimeClass", "metadata": {"name": "nvidia"}})
    assert fitting_values(cluster) == {"injection": "env", "runtimeClass": "nvidia"}
    for machine in (A, B):
        cluster.add_node(machine, labels={"cloud.google.com/gke-accelerator": "nvidia-l4"})
    assert fitting_values(cluster) == {"pins": "deny"}
