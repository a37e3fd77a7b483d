"""The devices that gpupin chose for a pod."""

from msgspec import Struct

from gpupin.model.requests import DeviceRequest


class ContainerDevices(Struct, frozen=True, gc=False):
    """A pin gets just these. For a request the kubelet has the last word, and may pick others.

    A device appears once for each replica. Those whose UUIDs are not known are left out.
    """

    request: DeviceRequest
    uuids: tuple[str, ...]


class Assignment(Struct, frozen=True, gc=False):
    containers: tuple[ContainerDevices, ...] = ()
    # Requested resources that the node has no devices for, but that gpupin cannot rule out.
    left_to_scheduler: tuple[str, ...] = ()
