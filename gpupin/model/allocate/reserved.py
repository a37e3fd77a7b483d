"""What GPUReservations add to the steps of `allocate`."""

from collections.abc import Iterable

from gpupin.model.allocate.assignment import ContainerDevices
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


def may_borrow_on(state: NodeState, pod: Pod) -> bool:
    """Only a relay or readings can tell which borrower has the device that an owner wants."""
    is_lent = any(each.lends_to(pod) for each in state.node.reservations)
    return is_lent and (state.node.relay is not None or state.measured)


def lenders(
    state: NodeState, pod: Pod, chosen: Iterable[ContainerDevices], *, is_followed: bool
) -> tuple[str, ...]:
    """The names of the reservations whose devices the pod may be given as a borrower."""
    if not pod.is_borrowing:
        return ()
    uuids = {uuid for each in chosen for uuid in each.uuids}
    if not is_followed:  # the kubelet may pick any
        requested = filter(None, (state.resources.get(name) for name, _ in pod.demand.requested))
        uuids.update(each.uuid for found in requested for each in found.devices)
    lending = (each for each in state.node.reservations if each.access(pod) is Access.BORROWED)
    return tuple(each.name for each in lending if each.name and not uuids.isdisjoint(each.devices))
