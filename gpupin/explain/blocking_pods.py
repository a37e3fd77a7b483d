"""The pods behind a refusal. A refusal itself names none, since any pod's author reads it."""

from collections.abc import Iterator

from gpupin.model.allocate.holds import waiters_ahead_of
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState


def blocking_pods(state: NodeState, pod: Pod, refusal: Refusal) -> list[Pod]:
    found = {other.uid: other for other in _candidates(state, pod, refusal)}
    return [other for uid, other in found.items() if uid != pod.uid]


def pins_ahead_of(ledger: Ledger, pod: Pod) -> list[Pod]:
    """The waiting pods that get one of its pinned devices first, the first in line first."""
    node = ledger.directory.node_with_pins(pod)
    state = node and ledger.state(node.name)
    if not state or pod.bypasses_extender:  # nothing keeps an order among those
        return []
    ahead = sorted(waiters_ahead_of(state, pod), key=lambda w: w.place_in_line, reverse=True)
    pins, rivals = set(pod.demand.pins), (waiter.pod for waiter in ahead)
    return [
        p
        for p in rivals
        if pins.intersection(p.demand.pins) and not pod.demand.can_share_with(p.demand)
    ]


def _candidates(state: NodeState, pod: Pod, refusal: Refusal) -> Iterator[Pod]:
    demand = pod.demand
    requested = [state.resources[name] for name, _ in demand.limits if name in state.resources]
    match refusal.code:
        case Reason.PINNED | Reason.IN_USE:
            for device in (state.devices[uuid] for uuid in demand.pins if uuid in state.devices):
                yield from (p for p in device.holders if not demand.can_share_with(p.demand))
        case Code.MAY_BE_IN_USE:
            for found in (each for uuid in demand.pins for each in state.resources_with(uuid)):
                yield from (other for other, _ in found.unlocated_pods)
        case Code.CLOSED:
            yield from (p for found in requested for device in found.devices for p in device.pins)
        case Code.TOO_FEW | Reason.RESERVED if refusal.device is None:
            # If the node is too small for the pod, nobody's leaving would help.
            wanted = dict(demand.limits)
            if all(found.resource.total >= wanted[found.resource.name] for found in requested):
                for found in requested:
                    yield from (other for device in found.devices for other in device.holders)
                    yield from (other for other, _ in found.unlocated_pods)
        case Code.HELD_FOR_PIN | Code.HELD_FOR_PREEMPTOR:
            yield from (waiter.pod for waiter in waiters_ahead_of(state, pod))
