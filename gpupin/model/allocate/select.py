"""Step 1: the node's devices that would do for a container, free or not."""

from collections.abc import Sequence

from gpupin.model import keys
from gpupin.model.allocate import refusals
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.devices import Device, DeviceState
from gpupin.model.holders import claims
from gpupin.model.node_state import NodeState
from gpupin.model.nodes import Node
from gpupin.model.requests import DeviceRequest
from gpupin.model.selector_annotations import HAMI_NUMA_BIND, NVLINK
from gpupin.model.selectors import ANY_DEVICE, Selector


def select(state: NodeState, request: DeviceRequest) -> Sequence[DeviceState] | Refusal:
    if state.has_unreadable_pod:
        return refusals.UNREADABLE
    selector = request.selector
    if selector.problems:
        return refusals.malformed_selector(selector.problems[0])
    if request.resource is None:
        return _select_pinned(state, selector)
    if request.resource not in state.resources:
        return refusals.no_such_resource(request.resource)
    found = state.resources[request.resource]
    selected: Sequence[DeviceState] = found.devices
    for rule in selector.rules:
        selected = [each for each in selected if rule.accepts(each.device)]
        if len(selected) * found.resource.replicas < request.amount:
            return refusals.too_few_match(request.resource, rule)
    return selected


def _select_pinned(state: NodeState, selector: Selector) -> Sequence[DeviceState] | Refusal:
    for uuid in selector.uuids:
        if uuid not in state.devices:
            return refusals.no_such_device(uuid)
    pinned = [state.devices[uuid] for uuid in selector.uuids]
    if unmet := unmet_part(state.node, selector, [each.device for each in pinned]):
        return refusals.pins_do_not_match(unmet)
    return pinned


def unmet_part(
    node: Node, selector: Selector, devices: Sequence[Device], *, as_a_set: bool = True
) -> str | None:
    """The first annotation that these devices do not all pass. The webhook asks this too."""
    for rule in selector.rules:
        if not all(map(rule.accepts, devices)):
            return str(rule)
    if len(devices) < 2 or not as_a_set:
        return None
    if selector.one_numa_node and len({device.numa_node for device in devices}) > 1:
        return HAMI_NUMA_BIND
    if selector.nvlink:
        positions = positions_of(devices)
        if not (positions and node.topology and node.topology.all_nvlinked(positions)):
            return NVLINK
    return None


def positions_of(devices: Sequence[Device]) -> tuple[int, ...]:
    """In the node's topology. Empty unless all are whole GPUs: a MIG slice can use no link."""
    positions = tuple(device.position for device in devices if device.position is not None)
    return positions if len(positions) == len(devices) else ()


def is_left_to_scheduler(state: NodeState, request: DeviceRequest) -> bool:
    """The resource may be no GPU at all here, or the scheduler may serve it by a claim."""
    if request.resource is None or request.resource in state.resources:
        return False
    if not keys.is_gpu_resource(request.resource):
        return True
    # The scheduler would know nothing of a selector.
    return claims.has_only_claimable_devices(state.node) and request.selector == ANY_DEVICE
