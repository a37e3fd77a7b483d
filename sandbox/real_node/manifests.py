"""The kubelet's configuration, and the device plugin's DaemonSet."""

from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from sandbox.programs import KUBERNETES_MINOR
from sandbox.real_node.runtime import ENDPOINT

PLUGIN_NAMESPACE = "gpu-operator"
PLUGIN_NAME = "nvidia-device-plugin-daemonset"
PLUGIN_SOCKETS = "/var/lib/kubelet/device-plugins"


def kubelet_configuration() -> Json:
    """All that would need the host's cgroups, network or disks is off."""
    configuration: Json = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": ENDPOINT,
        "featureGates": {"KubeletInUserNamespace": True},
        "authentication": {"webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "enableServer": False,
        "healthzPort": 0,
        "readOnlyPort": 0,
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failSwapOn": False,
        "localStorageCapacityIsolation": False,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "registerWithTaints": [{"key": keys.GPU_TAINT, "effect": "NoSchedule"}],
    }
    if KUBERNETES_MINOR >= 32:  # or each crash that a test causes would double the next wait
        configuration["featureGates"]["KubeletCrashLoopBackOffMax"] = True
        configuration["crashLoopBackOff"] = {"maxContainerRestartPeriod": "1s"}
    return configuration


def plugin_daemon_set(*, with_cdi: bool) -> Json:
    """With the names that the GPU Operator gives it."""
    strategy = {"name": "DEVICE_LIST_STRATEGY", "value": "cdi-cri" if with_cdi else "envvar"}
    container = {
        "name": "nvidia-device-plugin",
        "image": "nvcr.io/nvidia/k8s-device-plugin:v0.20.0",
        "env": [{"name": keys.VISIBLE_DEVICES, "value": "all"}, strategy],
        "volumeMounts": [{"name": "device-plugin", "mountPath": PLUGIN_SOCKETS}],
    }
    spec = {
        "containers": [container],
        "volumes": [{"name": "device-plugin", "hostPath": {"path": PLUGIN_SOCKETS}}],
        "nodeSelector": {"nvidia.com/gpu.present": "true"},
        "tolerations": [{"key": keys.GPU_TAINT, "operator": "Exists"}],
        "priorityClassName": "system-node-critical",
    }
    labels = {"app": PLUGIN_NAME}
    return {
        "metadata": {"name": PLUGIN_NAME, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": spec},
        },
    }
