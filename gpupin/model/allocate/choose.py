"""Step 4: which of the available devices a container gets."""

from collections import Counter
from collections.abc import Sequence

from gpupin.model.allocate import refusals
from gpupin.model.allocate.availability import Available
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.select import positions_of
from gpupin.model.assignment import ContainerDevices
from gpupin.model.node_state import NodeState
from gpupin.model.pods import Pod
from gpupin.model.requests import DeviceRequest, Role
from gpupin.model.selectors import Selector
from gpupin.model.topology import best_set


def choose(
    state: NodeState,
    pod: Pod,
    request: DeviceRequest,
    available: Available,
    earlier: Sequence[ContainerDevices],
) -> tuple[str, ...] | Refusal:
    resource, selector = request.resource, request.selector
    if resource is None:  # containers of one pod may pin the same device
        return selector.uuids

    left = Counter(available)
    # The kubelet gives an init container's devices to later containers again, whichever it likes.
    # So all of the pod's containers get theirs from one set, any part of which will do.
    if any(r.role is Role.INIT and r.resource == resource for r in pod.demand.device_requests):
        left = Counter(_best(state, selector, left, dict(pod.demand.requested)[resource]))
    left -= Counter(u for each in earlier if each.request.role is not Role.INIT for u in each.uuids)

    chosen = _best(state, selector, left, request.amount)
    if len(chosen) < request.amount and (selector.nvlink or selector.one_numa_node):
        return refusals.no_such_set(resource, selector)
    return tuple(chosen)


def _best(state: NodeState, selector: Selector, available: Available, amount: int) -> list[str]:
    """Fewer than `amount` if there is no such set."""
    groups: dict[int | None, Available] = {}
    for uuid, replicas in available.items():
        numa_node = state.devices[uuid].device.numa_node if selector.one_numa_node else None
        groups.setdefault(numa_node, {})[uuid] = replicas
    sets = (_best_in(state, group, amount, selector.nvlink) for group in groups.values())
    return max(sets, key=lambda found: (len(found[1]), found[0]), default=(0, []))[1]


def _best_in(
    state: NodeState, available: Available, amount: int, nvlink: bool
) -> tuple[int, list[str]]:
    """A score, and the devices."""
    topology, uuids = state.node.topology, list(available)
    if topology and (nvlink or max(available.values()) == 1):
        positions = positions_of([state.devices[uuid].device for uuid in uuids])
        if positions:
            found = best_set(topology, positions, amount, nvlink=nvlink) or ()
            return topology.score(found), [uuids[positions.index(at)] for at in sorted(found)]
    return 0, [] if nvlink and amount > 1 else _spread(available, amount)


def _spread(available: Available, amount: int) -> list[str]:
    """Replicas go to the least used devices first, as NVIDIA's device plugin has it."""
    left, chosen = dict(available), list[str]()
    for _ in range(min(amount, sum(left.values()))):
        chosen.append(uuid := max(left, key=left.__getitem__))
        left[uuid] -= 1
    return chosen
