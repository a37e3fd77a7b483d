"""Step 4: which of the available devices a container gets."""

from collections import Counter
from collections.abc import Sequence

from gpupin.model.allocate.availability import Available
from gpupin.model.assignment import ContainerDevices
from gpupin.model.requests import DeviceRequest, Role


def choose(
    request: DeviceRequest, available: Available, earlier: Sequence[ContainerDevices]
) -> ContainerDevices:
    if request.resource is None:  # containers of one pod may pin the same device
        return ContainerDevices(request, tuple(available))
    # An init container has ended by now, so its devices can be used again.
    in_use = Counter(
        u for each in earlier if each.request.role is not Role.INIT for u in each.uuids
    )
    left = {uuid: free - in_use[uuid] for uuid, free in available.items() if free > in_use[uuid]}
    chosen: list[str] = []
    # Replicas are spread over the least used devices, as NVIDIA's device plugin does it.
    while left and len(chosen) < request.amount:
        chosen.append(uuid := max(left, key=left.__getitem__))
        left[uuid] -= 1
        if not left[uuid]:
            del left[uuid]
    return ContainerDevices(request, tuple(chosen))
