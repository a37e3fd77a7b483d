"""The `gpupin.io/relay-status` annotation: what a node's relay knows of each device.

It is stored on nodes, so fields are only ever added. Pods appear by UID, since many more people
may read a Node than may list its pods.
"""

from msgspec import UNSET, Struct, UnsetType

from gpupin.model.formats import keys
from gpupin.text import quoted

VERSION = 1
# Stands for a UID in the moment before the relay knows which pod the kubelet gave a device to.
UNKNOWN_HOLDER = "unknown"
# The time allowed for a change to travel from the extender to a relay and back, or the reverse.
GRACE_SECONDS = 2
# The `reason` of every device that has no other, while the relay, the plugin or the kubelet is
# restarting. A pod that was bound then could fail.
RESTARTING = "restarting"
# Of all a node's devices together. The status and a pod's assignment take some 40 bytes for each
# replica that is held, and an object's annotations may have 256 KiB.
MAX_REPLICAS = 4096


class RelayDevice(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, gc=False):
    """One device that the device plugin offers."""

    uuid: str
    resource: str
    replicas: int = 1
    # The pods that the kubelet has given it to, once for each replica that they hold.
    holders: tuple[str, ...] = ()
    # The bound pods that pin it, as far as the relay has seen.
    pinned_by: tuple[str, ...] = ()
    # Why ordinary pods may not have it: a `cluster.reasons.Reason`, RESTARTING, or a word that a
    # later release has added.
    reason: str | None = None
    # The kubelet has been told that every replica which no pod holds is Unhealthy. A device with
    # a reason that is not hidden yet stops the extender from binding requests to the node.
    hidden: bool = False
    # The device plugin itself has reported it Unhealthy.
    faulty: bool = False


class RelayStatus(Struct, frozen=True, kw_only=True, gc=False):
    version: int = VERSION
    mode: str = keys.FENCE_MODE
    devices: tuple[RelayDevice, ...] = ()
    problem: str | UnsetType = UNSET  # why it leaves the node to the device plugin
    reservations: bool = False  # it follows GPUReservations, which earlier releases do not


def too_many_replicas(number: int) -> str:
    return (
        f"the device plugin offers {number:,} replicas, and a relay serves {MAX_REPLICAS:,} at "
        "most. Lower the plugin's number of replicas, or do without the relay there"
    )


def unknown_mode(node: str, mode: str) -> str:
    return (
        f"node {node} has {quoted(mode)} in its label {keys.RELAY_LABEL}, but the modes are "
        f"{' and '.join(keys.RELAY_MODES)}. Run: gpupin relay enable {node} --mode MODE"
    )
