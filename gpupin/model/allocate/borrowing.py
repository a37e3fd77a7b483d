"""Borrowing: from a reservation, or from a pod in the line."""

from collections.abc import Iterable

from gpupin.model.allocate.assignment import ContainerDevices
from gpupin.model.allocate.line import held_devices, line_lends_to
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Access
from gpupin.model.formats import keys
from gpupin.model.state.node_state import NodeState


def may_borrow_on(state: NodeState, pod: Pod) -> bool:
    """Only a relay or readings can tell which borrower has the device that is wanted back."""
    is_lent = any(r.lends_to(pod) for r in state.node.reservations) or line_lends_to(state, pod)
    return is_lent and (state.node.relay is not None or state.measured)


def lenders(
    state: NodeState, pod: Pod, chosen: Iterable[ContainerDevices], *, is_followed: bool
) -> tuple[str, ...]:
    """The names of those whose devices the pod may be given as a borrower."""
    if not pod.is_borrowing:
        return ()
    uuids = {uuid for each in chosen for uuid in each.uuids}
    if not is_followed:  # the kubelet may pick any
        requested = filter(None, (state.resources.get(name) for name, _ in pod.demand.requested))
        uuids.update(each.uuid for found in requested for each in found.devices)
    lent = {r.name: r.devices for r in state.node.reservations if r.access(pod) is Access.BORROWED}
    if line_lends_to(state, pod):
        lent[keys.THE_LINE] = frozenset(held_devices(state))
    return tuple(name for name, devices in lent.items() if name and not uuids.isdisjoint(devices))
