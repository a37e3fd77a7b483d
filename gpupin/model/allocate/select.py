"""Step 1: the node's devices that would do for a container, free or not."""

from collections.abc import Sequence

from gpupin.model.allocate import refusals
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster import dra
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import Demand, DeviceRequest
from gpupin.model.cluster.resource_names import is_default_gpu_name
from gpupin.model.cluster.selector_annotations import HAMI_NUMA_BIND, NVLINK
from gpupin.model.cluster.selectors import Selector
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.node_state import NodeState


def select(state: NodeState, request: DeviceRequest) -> Sequence[DeviceState] | Refusal:
    if state.has_unreadable_pod:
        return refusals.UNREADABLE
    selector = request.selector
    if selector.problems:
        return refusals.malformed_selector(selector.problems[0])
    if request.resource is None:
        return _select_pinned(state, selector)
    if request.resource not in state.resources:
        return not_offered(state.node, request.resource)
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
    whole = [state.node.devices.get(each.uuid, each.device) for each in pinned]  # and no replicas
    if unmet := unmet_part(state.node, selector, whole):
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
    """Their positions in the node's topology. Empty unless all are whole GPUs, since a MIG slice
    can use no link."""
    positions = tuple(device.position for device in devices if device.position is not None)
    return positions if len(positions) == len(devices) else ()


def not_offered(node: Node, resource: str) -> Refusal:
    by_claim = dra.claimable(node, resource, Demand()) or resource in node.mapped_resources
    return refusals.only_dra(resource) if by_claim else refusals.no_such_resource(resource)


def is_for_gpupin(state: NodeState, request: DeviceRequest) -> bool:
    """Whether `allocate` judges the request on this node, or leaves it to the scheduler.

    It never leaves one that the scheduler could serve from DRA devices: two schedulers that
    allocate those give some of them twice.
    """
    name, node = request.resource, state.node
    if name is None or name in state.resources or is_default_gpu_name(name):
        return True
    return name not in node.other_resources and dra.has_claimable_devices(node)


def left_to_scheduler(state: NodeState, pod: Pod) -> tuple[str, ...]:
    """The requested resources that the node does not offer, as GPUs or as anything else."""
    names = (name for name, _ in pod.demand.requested if name not in state.resources)
    return tuple(name for name in names if name not in state.node.other_resources)
