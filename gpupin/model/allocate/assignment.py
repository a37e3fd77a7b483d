"""The devices that gpupin chose for a pod."""

from collections import Counter

from msgspec import Struct

from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.requests import Demand, DeviceRequest
from gpupin.model.cluster.selectors import ANY_DEVICE
from gpupin.model.formats.effective_request import Role, effective_request
from gpupin.model.formats.stored_assignment import AssignedContainer, StoredAssignment


class ContainerDevices(Struct, frozen=True, gc=False):
    """What one container gets. A device appears once for each replica, unless its UUID is not
    known."""

    container: str
    request: DeviceRequest
    uuids: tuple[str, ...]


class Assignment(Struct, frozen=True, gc=False):
    containers: tuple[ContainerDevices, ...] = ()
    # Requested resources that the node does not offer, and that only the scheduler can judge.
    left_to_scheduler: tuple[str, ...] = ()
    # Whether the kubelet will follow it. If not, only pins are sure to get these devices.
    is_followed: bool = False
    borrowed_from: tuple[str, ...] = ()  # the names of reservations

    def requested_devices(self) -> tuple[str, ...]:
        """The devices that the pod's requests hold together, once for each replica."""
        requests = (each for each in self.containers if each.request.resource)
        held = effective_request((each.request.role, Counter(each.uuids)) for each in requests)
        return tuple(held.elements())

    def for_relay(self, node: Node | None, demand: Demand) -> StoredAssignment | None:
        """What to tell the node's relay. None if the kubelet will not follow an assignment."""
        if not (self.is_followed and node and node.relay):
            return None
        resource_of = {device.uuid: device.resource for device in node.relay.devices}
        containers = tuple(
            AssignedContainer(
                name=each.container,
                resource=resource_of[each.uuids[0]],
                devices=each.uuids,
                binding=each.request.selector != ANY_DEVICE,
                init=each.request.role is Role.INIT,
            )
            for each in self.containers
            if each.request.resource or demand.pins_by_plugin
        )
        return StoredAssignment(containers=containers) if containers else None
