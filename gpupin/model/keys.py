"""Every label, annotation and resource name that gpupin reads or writes."""

from collections.abc import Mapping

# On nodes.
UUID_LABEL = "uuid.gpupin.io/"
INVENTORY = "gpupin.io/inventory"
CORDONED = "gpupin.io/cordoned"
CORDON_NOTES = "gpupin.io/cordon-notes"
RESERVED = "gpupin.io/reserved"
RECOVERED = "gpupin.io/recovered"
RELAY_LABEL = "gpupin.io/relay"  # its value is the relay's mode
FENCE_MODE = "fence"
EXACT_MODE = "exact"
RELAY_MODES = (FENCE_MODE, EXACT_MODE)
RELAY_RESOURCE = "gpupin.io/relay"  # allocatable only while the device plugin is behind the relay
RELAY_STATUS = "gpupin.io/relay-status"
RELAY_SOCKET = "gpupin.sock"  # in the kubelet's device-plugins folder

# On pods, from their authors.
SHARE = "gpupin.io/share"
STRATEGY = "gpupin.io/strategy"

# On pods, from the webhook.
LOCK_LABEL = "pin.gpupin.io/"
CLAIMED_PINS = "gpupin.io/pins"
ADDED_LIMITS = "gpupin.io/added-limits"
CLAIMS_LABEL = "gpupin.io/claims"
MANAGED_RESOURCE = "gpupin.io/managed"
SCHEDULER_NAME = "gpupin"

# On namespaces.
MODE = "gpupin.io/mode"
ISOLATE = "gpupin.io/isolate"
PINS_LABEL = "gpupin.io/pins"  # allow or deny; on a pod, the same key is CLAIMED_PINS

# Kubernetes' own. The lock holds only on nodes that have it.
HOSTNAME_LABEL = "kubernetes.io/hostname"

# NVIDIA's.
VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
KUBELET_SOCKET = "KUBELET_SOCKET"  # where the device plugin registers
# The device plugin's container: under the GPU Operator, and in the plugin's own chart.
PLUGIN_CONTAINERS = ("nvidia-device-plugin", "nvidia-device-plugin-ctr")
NRI_ANNOTATION = "nvidia.cdi.k8s.io"
NVIDIA_RESOURCES = "nvidia.com/"  # the device plugin offers no name without this prefix
GPU_RESOURCE = "nvidia.com/gpu"
MIG_RESOURCE = "nvidia.com/mig-"
SHARED_SUFFIX = ".shared"
GPU_TAINT = "nvidia.com/gpu"
DRA_DRIVER = "gpu.nvidia.com"
DRA_GPU_CLASS = "gpu.nvidia.com"
DRA_MIG_CLASS = "mig.nvidia.com"


def component_labels(component: str) -> dict[str, str]:
    """What the chart puts on the pods of one of gpupin's own components."""
    return {"app.kubernetes.io/name": "gpupin", "app.kubernetes.io/component": component}


def is_gpu_resource(name: str) -> bool:
    """Whether the resource counts devices, unlike `nvidia.com/gpumem` and its kind."""
    return name.removesuffix(SHARED_SUFFIX) == GPU_RESOURCE or name.startswith(MIG_RESOURCE)


def is_nri_annotation(key: str) -> bool:
    return key.partition("/")[0] == NRI_ANNOTATION


def is_for_vms(node_labels: Mapping[str, str]) -> bool:
    """An admin tells the GPU Operator what a node is for: `container`, `vm-passthrough` or
    `vm-vgpu`. The second label is the Operator's own, for nodes that follow its default."""
    return (
        node_labels.get("nvidia.com/gpu.workload.config", "").startswith("vm-")
        or node_labels.get("nvidia.com/gpu.deploy.sandbox-device-plugin") == "true"
    )
