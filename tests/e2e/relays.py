"""Nodes with a stand-in for NVIDIA's device plugin, on which relays can be enabled."""

from gpupin.model.formats import keys
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.pods import pods_in
from sandbox.hardware import A100, Machine
from sandbox.processes import wait_for

SOCKETS = "/var/lib/kubelet/device-plugins"
PLUGINS = "/apis/apps/v1/namespaces/kube-system/daemonsets"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gpupin"


def add_node(cluster, name="gpu-relay", **options):
    machine = Machine(name, **options).add(A100, 4)
    cluster.add(machine)
    label = keys.UUID_LABEL + machine.uuids[0]
    wait_for("its labels", lambda: label in node_of(cluster, machine)["metadata"]["labels"])
    return machine


def node_of(cluster, machine):
    return cluster.kube.get(f"{NODES}/{machine.name}")


def status_of(cluster, machine):
    return cluster.report("relay", "status", machine.name)["nodes"][0]


def run_plugin(cluster, container_name, *machines):
    """A DaemonSet with the one name by which the GPU Operator's or the plain chart's is known."""
    names = {"key": keys.HOSTNAME_LABEL, "operator": "In", "values": [m.name for m in machines]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [names]}]}
    mounts = [{"name": "sockets", "mountPath": SOCKETS}]
    spec = {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": container_name, "image": "never-pulled", "volumeMounts": mounts}],
        "volumes": [{"name": "sockets", "hostPath": {"path": SOCKETS}}],
    }
    labels = {"app": container_name}
    template = {"metadata": {"labels": labels}, "spec": spec}
    daemon_set = {"selector": {"matchLabels": labels}, "template": template}
    cluster.kube.create(PLUGINS, {"metadata": {"name": container_name}, "spec": daemon_set})
    cluster.cleanup.callback(wait_for, "the plugin to go", lambda: not plugin_variables(cluster))
    cluster.cleanup.callback(cluster.kube.delete, f"{PLUGINS}/{container_name}")
    wait_for("the plugin to run", lambda: len(plugin_variables(cluster)) == len(machines))


def plugin_variables(cluster):
    return {
        found["spec"]["nodeName"]: found["spec"]["containers"][0].get("env")
        for found in cluster.kube.items(pods_in("kube-system"))
        if found["status"]["phase"] == "Running"
    }


def point_plugin_webhook_at(cluster, path):
    entry = {"name": "device-plugin.gpupin.io", "clientConfig": {"service": {"path": path}}}
    cluster.kube.patch(WEBHOOKS, {"webhooks": [entry]}, "application/strategic-merge-patch+json")


def break_plugin_webhook(cluster):
    point_plugin_webhook_at(cluster, "/as-in-an-earlier-release")
    cluster.cleanup.callback(point_plugin_webhook_at, cluster, "/device-plugin")


def behind_a_relay(cluster):
    return {node for node, variables in plugin_variables(cluster).items() if variables}
