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
# The relay DaemonSet's UID, once the chart's `relay.nodeSelector` has had the relay enabled here.
RELAY_SELECTED = "gpupin.io/relay-selected"
RELAY_SOCKET = "gpupin.sock"  # in the kubelet's device-plugins folder

# On pods, from their authors.
SHARE = "gpupin.io/share"
STRATEGY = "gpupin.io/strategy"
BORROW = "gpupin.io/borrow"  # also a label on namespaces, which the annotation overrides

# On pods, from their Binding: the names of reservations, with commas between.
BORROWED = "gpupin.io/borrowed"
THE_LINE = "gpupin.io/line"  # among those names, for GPUs that are held for a pod in the line

# On pods, from the webhook.
LOCK_LABEL = "pin.gpupin.io/"
CLAIMED_PINS = "gpupin.io/pins"
SEPARATE_CARDS = "gpupin.io/separate-cards"
ADDED_LIMITS = "gpupin.io/added-limits"
CLAIMS_LABEL = "gpupin.io/claims"
MANAGED_RESOURCE = "gpupin.io/managed"
SCHEDULER_NAME = "gpupin"

# On DRA devices, by a DeviceTaintRule. Its value is the reason.
DEVICE_TAINT = "gpupin.io/unavailable"

# On namespaces.
MODE = "gpupin.io/mode"
MODE_OFF = "off"
ISOLATE = "gpupin.io/isolate"
PINS_LABEL = "gpupin.io/pins"  # allow or deny; on a pod, the same key is CLAIMED_PINS
RECLAIM = "gpupin.io/reclaim"
RECLAIM_UNUSED_AFTER = "gpupin.io/reclaim-unused-after"
RECLAIM_AFTER = "gpupin.io/reclaim-after"

# Kubernetes' own.
HOSTNAME_LABEL = "kubernetes.io/hostname"  # the lock holds only on nodes that have it
DEFAULT_SCHEDULER = "default-scheduler"

# Cluster Autoscaler adds no node for a pod until it is this old.
SCALE_UP_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"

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
DRA_XID_TAINT = "gpu.nvidia.com/xid"  # its value is the code
DRA_LOST_TAINT = "gpu.nvidia.com/gpu-lost"


def component_labels(component: str) -> dict[str, str]:
    """What the chart puts on the pods of one of gpupin's own components."""
    return {"app.kubernetes.io/name": "gpupin", "app.kubernetes.io/component": component}


def is_nri_annotation(key: str) -> bool:
    return key.partition("/")[0] == NRI_ANNOTATION


def names_its_kind(resource: str) -> bool:
    """Whether a pod that requests it has asked for slices or replicas by that alone."""
    return resource.startswith(MIG_RESOURCE) or resource.endswith(SHARED_SUFFIX)


def is_for_vms(node_labels: Mapping[str, str]) -> bool:
    """An admin tells the GPU Operator what a node is for: `container`, `vm-passthrough` or
    `vm-vgpu`. The second label is the Operator's own, for nodes that follow its default."""
    return (
        node_labels.get("nvidia.com/gpu.workload.config", "").startswith("vm-")
        or node_labels.get("nvidia.com/gpu.deploy.sandbox-device-plugin") == "true"
    )


def gpus_must_be_left_alone(node_labels: Mapping[str, str]) -> bool:
    """For a driver upgrade or a MIG change, the GPU Operator stops its own users of NVML by these
    labels. Either fails if any process has NVML open at the wrong moment."""
    switches = (v for key, v in node_labels.items() if key.startswith("nvidia.com/gpu.deploy."))
    return any("paused-for-" in value for value in switches)
