"""What GPUReservations add to the steps of `allocate`."""

from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Access
from gpupin.model.state.node_state import NodeState, ResourceState


def kept_from(state: NodeState, pod: Pod, found: ResourceState) -> set[str]:
    """The devices that some requests may have, but not this pod's."""
    closed = (
        r for r in state.node.reservations if not r.pins_only and r.access(pod) is Access.NONE
    )
    uuids = {uuid for each in closed for uuid in each.devices}
    return uuids and {d.uuid for d in found.devices if d.uuid in uuids and not d.device.lost}
