"""Which of the nodes that fit is best."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.availability import free_replicas, requestable
from gpupin.model.allocate.kubelet import could_collide
from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Access
from gpupin.model.state.device_state import Load
from gpupin.model.state.node_state import NodeState
from gpupin.settings import Strategy

BEST_SCORE = 10
# The second best is this far behind, to outweigh the scheduler's own preference for idle CPUs.
RUNNER_UP_SCORE = 5


class Rank(NamedTuple):
    """Lower is better, and earlier fields decide first."""

    borrows: bool
    own_devices: int  # how many of them are reserved for its namespace, as a negative number
    cards_short: int  # 0 for whole GPUs. Otherwise 1, and 1 for each card that the node lacks
    could_collide: bool  # the kubelet could pick a pinned, reserved or cordoned device
    unmeasured: bool
    outside_use: bool  # the kubelet could pick a device that is in outside use, or sick
    busy_tenths: int  # how many tenths of the time-sliced devices are busy
    fit: int  # for `binpack` the node's free devices, plus a penalty if the model is scarce


NO_PREFERENCE = Rank(False, 0, 0, False, False, False, 0, 0)
# Most nodes rank alike. With one object between them, a pass over all is much quicker.
_shared_rank = lru_cache(maxsize=1024)(Rank)


def rank(
    state: NodeState, pod: Pod, assignment: Assignment, strategy: Strategy, scarcity_penalty: int
) -> Rank:
    requested = pod.demand.requested
    resources = [state.resources[name] for name, _ in requested if name in state.resources]
    devices = [each for found in resources for each in found.devices]
    shared = [each for found in resources if found.resource.time_shared for each in found.devices]
    busy = sum(each.load not in (Load.IDLE, Load.UNKNOWN) for each in shared)
    free = sum(requestable(found, free_replicas(found)) for found in resources)
    left_to_scheduler = bool(requested) and not resources
    could_pick_badly = any(found.resource.missing_devices for found in resources) or any(
        (d.in_outside_use or d.sick) and d.allocation.kubelet_can_pick for d in devices
    )
    chosen = assignment.requested_devices() if state.node.reservations else ()
    return _shared_rank(
        borrows=bool(assignment.borrowed_from),
        own_devices=-sum(
            state.node.access(state.devices[u].device, pod) is Access.OWN for u in chosen
        ),
        cards_short=sum(
            1 + max(0, amount - state.resources[name].resource.separate_cards)
            for name, amount in pod.demand.several_gpus().items()
            if name in state.resources and state.resources[name].resource.kind is not Kind.WHOLE
        ),
        could_collide=any(map(could_collide, resources)),
        unmeasured=left_to_scheduler or not all(found.measured for found in resources),
        outside_use=could_pick_badly and not state.node.follows_assignments,
        busy_tenths=10 * busy // len(shared) if shared else 0,
        fit=free + scarcity_penalty if strategy is Strategy.BINPACK else -free,
    )


def scores(ranks: Sequence[Rank], *, has_preferences: bool) -> list[int]:
    """A score from 0 to 10 for each rank. At the shipped weights, 10 is worth as much as a pod's
    preferred affinity. For a pod that has preferences the scores are halved, so that those win."""
    others = sorted(set(ranks))[1:]
    top = BEST_SCORE // 2 if has_preferences else BEST_SCORE
    second = top - 1 if has_preferences else RUNNER_UP_SCORE
    steps = max(1, len(others) - 1, second)
    by_rank = {other: second - round(second * at / steps) for at, other in enumerate(others)}
    return [by_rank.get(each, top) for each in ranks]
