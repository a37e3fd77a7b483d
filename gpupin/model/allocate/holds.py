"""Step 3: a pod may not take what is held for a pod that goes before it."""

from gpupin.model.allocate import refusals
from gpupin.model.allocate.availability import free_replicas, obstacle, room
from gpupin.model.allocate.kubelet import would_close
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.devices import DeviceState
from gpupin.model.node_state import NodeState
from gpupin.model.pods import Pod
from gpupin.model.requests import DeviceRequest


def respect_holds(state: NodeState, pod: Pod, request: DeviceRequest) -> Refusal | None:
    for waiter, preempted in state.waiters:
        if waiter.uid == pod.uid:
            continue
        if waiter.precedence >= pod.precedence and _delays_its_pin(state, request, waiter):
            return refusals.HELD_FOR_PIN
        # Not on a tie, or a pin and a request could each wait for the other.
        if preempted and waiter.precedence > pod.precedence and _takes_its_room(state, pod, waiter):
            return refusals.HELD_FOR_PREEMPTOR
    return None


def _delays_its_pin(state: NodeState, request: DeviceRequest, waiter: Pod) -> bool:
    wanted = waiter.demand.pins
    if request.resource is None:
        # Overlapping shared pins could keep the device from an exclusive one for ever.
        overtakes = request.shared and not waiter.demand.shared
        return overtakes and not set(wanted).isdisjoint(request.selector.uuids)
    devices = state.resources[request.resource].devices
    return any(each.uuid in wanted and _could_go_to_a_request(each) for each in devices)


def _could_go_to_a_request(state: DeviceState) -> bool:
    """Also if it is free but still hidden, since the relay is then about to show it."""
    return not state.pins and (state.holding.exposed or obstacle(state) is None)


def _takes_its_room(state: NodeState, pod: Pod, waiter: Pod) -> bool:
    """The scheduler keeps room for a preemptor too, but knows of neither pins nor outside use."""
    for name, amount in waiter.demand.requested:
        if found := state.resources.get(name):
            if would_close(state, found, pod.demand.pins):
                return True
            before = room(found, free_replicas(found))
            after = room(found, free_replicas(found, except_for=pod.demand.pins))
            after -= dict(pod.demand.limits).get(name, 0)
            if after < min(before, amount):
                return True
    return False
