"""Step 1: the node's devices that would do for a container, free or not."""

from collections.abc import Sequence

from gpupin.model import keys
from gpupin.model.allocate import refusals
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.devices import DeviceState
from gpupin.model.holders import claims
from gpupin.model.node_state import NodeState
from gpupin.model.requests import DeviceRequest


def select(state: NodeState, request: DeviceRequest) -> Sequence[DeviceState] | Refusal:
    if state.has_unreadable_pod:
        return refusals.UNREADABLE
    if request.resource:
        found = state.resources.get(request.resource)
        return found.devices if found else refusals.no_such_resource(request.resource)
    for uuid in request.selector.uuids:
        if uuid not in state.devices:
            return refusals.no_such_device(uuid)
    return [state.devices[uuid] for uuid in request.selector.uuids]


def is_left_to_scheduler(state: NodeState, resource: str) -> bool:
    """The resource may be no GPU at all here, or the scheduler may serve it by a claim."""
    if resource in state.resources:
        return False
    return not keys.is_gpu_resource(resource) or claims.has_only_claimable_devices(state.node)
