"""Step 4: which of the available devices each container gets."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gpupin.model.allocate import refusals
from gpupin.model.allocate.assignment import ContainerDevices
from gpupin.model.allocate.availability import Available
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.select import positions_of
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import DeviceRequest
from gpupin.model.cluster.selectors import Selector
from gpupin.model.cluster.topology import best_set
from gpupin.model.formats.effective_request import Role
from gpupin.model.state.node_state import NodeState

# Enough to try every way of putting seven containers on two NUMA nodes.
MAX_TRIES = 256

Chosen = tuple[ContainerDevices, ...]


class Need(NamedTuple):
    """One container's pin or request, with the devices that it may have."""

    container: str
    request: DeviceRequest
    available: Available


def choose(state: NodeState, pod: Pod, needs: Sequence[Need]) -> Chosen | Refusal:
    """Each container gets the best set that leaves one for every container after it."""
    tries, unmet = 0, None

    def complete(earlier: Chosen) -> Chosen | None:
        nonlocal tries, unmet
        if len(earlier) == len(needs):
            return earlier
        container, request, _ = need = needs[len(earlier)]
        for uuids in _sets_for(state, pod, need, earlier):
            tries += 1
            found = complete((*earlier, ContainerDevices(container, request, uuids)))
            if found or tries > MAX_TRIES:
                return found
        unmet = unmet or request
        return None

    chosen = complete(())
    if chosen is not None:
        return chosen
    assert unmet is not None
    return refusals.no_such_set(unmet.resource or "", unmet.selector)


def _sets_for(state: NodeState, pod: Pod, need: Need, earlier: Chosen) -> Iterator[tuple[str, ...]]:
    """The sets of devices that would do for one container, the best first."""
    request, selector = need.request, need.request.selector
    if request.resource is None:  # containers of one pod may pin the same device
        yield selector.uuids
        return
    left = _left_for(state, pod, need, request.resource, earlier)
    best = partial(_best_for, state, pod, selector)
    if not (selector.nvlink or selector.one_numa_node):
        yield tuple(best(left, request.amount))
        return
    while len(chosen := best(left, request.amount)) == request.amount:
        yield tuple(chosen)
        tried = {_group_of(state, selector, uuid) for uuid in chosen}
        left = {u: n for u, n in left.items() if _group_of(state, selector, u) not in tried}


def _left_for(state: NodeState, pod: Pod, need: Need, resource: str, earlier: Chosen) -> Available:
    left, total = Counter(need.available), dict(pod.demand.requested)[resource]
    # Leave a starting pod the devices that it is expected to get, if there are enough others.
    if (others := left - Counter(state.resources[resource].expected)).total() >= total:
        left = others
    # The kubelet gives an init container's devices to later containers again, whichever it likes.
    # So all of the pod's containers get theirs from one set, any part of which will do.
    if any(r.role is Role.INIT and r.resource == resource for r in pod.demand.device_requests):
        left = Counter(_best_for(state, pod, need.request.selector, left, total))
    return left - Counter(u for c in earlier if c.request.role is not Role.INIT for u in c.uuids)


def _group_of(state: NodeState, selector: Selector, uuid: str) -> int | str | None:
    """Two sets from the same group leave later containers the same choice."""
    by_numa_node = selector.one_numa_node and not selector.nvlink
    return state.devices[uuid].device.numa_node if by_numa_node else uuid


def _best_for(
    state: NodeState, pod: Pod, selector: Selector, available: Available, amount: int
) -> list[str]:
    """Its own reserved devices first, and lent ones last. It also leaves a pod that others are
    evicted for its devices if it can, even one that it goes before."""
    if not (state.node.reservations or state.waiters):
        return _best(state, selector, available, amount)
    others = (w for w in state.waiters if w.hold.preempted and w.pod.uid != pod.uid)
    held = {uuid for each in others for uuid in (*each.hold.devices, *each.pod.demand.pins)}

    def order(uuid: str) -> tuple[int, ...]:
        return uuid in held, state.node.access(state.devices[uuid].device, pod)

    return best_in_order(state, selector, available, amount, order)


def best_in_order(
    state: NodeState,
    selector: Selector,
    available: Available,
    amount: int,
    order: Callable[[str], tuple[int, ...]],
) -> list[str]:
    """As `_best`, but a device is taken only if those that come before it are not enough."""
    chosen: list[str] = []
    for turn in sorted(set(map(order, available))):
        if selector.nvlink or selector.one_numa_node:  # it is chosen as a whole
            so_far = {uuid: n for uuid, n in available.items() if order(uuid) <= turn}
            chosen = _best(state, selector, so_far, amount)
        else:
            these = {uuid: n for uuid, n in available.items() if order(uuid) == turn}
            chosen += _best(state, selector, these, min(amount - len(chosen), sum(these.values())))
        if len(chosen) == amount:
            break
    return chosen


def _best(state: NodeState, selector: Selector, available: Available, amount: int) -> list[str]:
    """The best-linked set. It has fewer than `amount` devices if there is no such set."""
    groups: dict[int | None, Available] = {}
    for uuid, replicas in available.items():
        numa_node = state.devices[uuid].device.numa_node if selector.one_numa_node else None
        groups.setdefault(numa_node, {})[uuid] = replicas
    sets = (_best_in(state, group, amount, selector.nvlink) for group in groups.values())
    return max(sets, key=lambda found: (len(found[1]), found[0]), default=(0, []))[1]


def _best_in(
    state: NodeState, available: Available, amount: int, nvlink: bool
) -> tuple[int, list[str]]:
    """The score of the best set among these devices, and that set."""
    topology, uuids = state.node.topology, list(available)
    if topology and (nvlink or max(available.values()) == 1):
        positions = positions_of([state.devices[uuid].device for uuid in uuids])
        if positions:
            found = best_set(topology, positions, amount, nvlink=nvlink) or ()
            return topology.score(found), [uuids[positions.index(at)] for at in sorted(found)]
    return 0, [] if nvlink and amount > 1 else _spread(state, available, amount)


def _spread(state: NodeState, available: Available, amount: int) -> list[str]:
    """Over as many cards as there are, and the least used devices first."""
    left, chosen, on_card = Counter(available), list[str](), Counter[str]()
    card_of = {uuid: state.devices[uuid].device.card for uuid in available}
    for _ in range(min(amount, left.total())):
        chosen.append(uuid := max(+left, key=lambda each: (-on_card[card_of[each]], left[each])))
        left[uuid] -= 1
        on_card[card_of[uuid]] += 1
    return chosen
