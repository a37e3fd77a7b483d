"""Step 3: a pod may not take what is held for a pod that goes before it.

A hold covers the devices that its pod waits for. It covers a whole node only where gpupin cannot
keep others off those devices in any other way, and then for a limited time.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from gpupin.model.allocate import refusals
from gpupin.model.allocate.availability import Available, reasons_against_pin, requestable
from gpupin.model.allocate.kubelet import follows_assignment, would_close
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import Pod, total_size
from gpupin.model.cluster.reasons import Ends, Reason
from gpupin.model.cluster.requests import DeviceRequest
from gpupin.model.cluster.resources import Source
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.holds import Waiter, place_in_line
from gpupin.model.state.node_state import NodeState, ResourceState


def respect_holds(
    state: NodeState, pod: Pod, request: DeviceRequest, available: Available
) -> Available | Refusal:
    """The available devices, less those that are held."""
    if not state.waiters:
        return available
    ahead = list(waiters_ahead_of(state, pod))
    if request.resource is None:
        return _refusal_of_pin(state, request, ahead) or available

    found, left = state.resources[request.resource], Counter(available)
    to_spare = requestable(found, available) - dict(pod.demand.requested)[request.resource]
    can_be_steered = follows_assignment(state, pod) and found.resource.source is Source.RELAY
    for waiter in ahead:
        held, pins = Counter(waiter.hold.devices), waiter.pod.demand.pins
        if can_be_steered:
            held.update(dict.fromkeys(pins, found.resource.replicas))
        elif waiter.hold.may_close_node and _kubelet_could_take(found, waiter):
            return refusals.HELD_FOR_PIN
        # The hold gets another device in place of one that a pod before it has been given.
        for uuid, short in (Counter(waiter.hold.devices) - left).items():
            to_spare -= short * (uuid in available or _is_kept_by_a_pod(found.devices, [uuid]))
        # Its devices are not chosen yet if it got the hold while the relay was catching up.
        if waiter.hold.preempted and not waiter.hold.devices:
            to_spare -= dict(waiter.pod.demand.requested).get(request.resource, 0)
        left -= held
        is_for_requests = waiter.hold.preempted and waiter.pod.demand.requested
        if sum(available.values()) - left.total() > to_spare:
            return refusals.HELD_FOR_PREEMPTOR if is_for_requests else refusals.HELD_FOR_PIN
    return dict(left)


def respect_held_cpu_and_memory(state: NodeState, pod: Pod) -> Refusal | None:
    """The scheduler would give away what was freed for a pod that it has not nominated itself."""
    # A pod that has a plan here was counted in with the others when that plan was made.
    if state.size_of_pods is None or any(
        waiter.pod.uid == pod.uid and waiter.hold.preempted for waiter in state.waiters
    ):
        return None
    ahead = [waiter for waiter in waiters_ahead_of(state, pod) if waiter.hold.preempted]
    rooms = [(waiter.hold.preempted_at, waiter.hold.room) for waiter in ahead if waiter.hold.room]
    if not rooms:
        return None
    _, room = max(rooms)  # the latest plan has counted the victims of the earlier ones too
    needed = total_size([state.size_of_pods, pod.size, *(waiter.pod.size for waiter in ahead)])
    is_short = any(
        own and need > has for own, need, has in zip(pod.size, needed, room, strict=True)
    )
    return refusals.CPU_HELD_FOR_PREEMPTOR if is_short else None


def needs_whole_node(state: NodeState, waiter: Waiter) -> bool:
    """Whether the hold would now stop pods that want none of its devices."""
    unsteered = (
        found
        for found in state.resources.values()
        if not (state.node.follows_assignments and found.resource.source is Source.RELAY)
    )
    return is_in_force(state, waiter) and (
        any(_kubelet_could_take(found, waiter) for found in unsteered)
        or _would_be_shut_out(state, waiter, tuple(state.devices))
    )


def waiters_ahead_of(state: NodeState, pod: Pod, for_device: str | None = None) -> Iterator[Waiter]:
    """The pods whose holds on this node the pod must respect. A borrower goes after all."""
    own_place = place_in_line(pod, (w.hold for w in state.waiters if w.pod.uid == pod.uid))
    for waiter in state.waiters:
        if waiter.pod.uid == pod.uid or (for_device and for_device not in waiter.pod.demand.pins):
            continue
        if (pod.is_borrowing or waiter.place_in_line > own_place) and is_in_force(state, waiter):
            yield waiter


def is_in_force(state: NodeState, waiter: Waiter) -> bool:
    """Whether the hold keeps anything. It does not while its pin waits for something that may
    never end, such as outside use or a cordon, since the devices would stand idle meanwhile.

    A preemptor's hold always does. It runs out soon in any case, and the last load of its victims
    can look like outside use.
    """
    pinned = (state.devices.get(uuid) for uuid in waiter.pod.demand.pins)
    return waiter.hold.preempted or all(
        each is not None
        and all(
            reason.meaning.ends is Ends.BY_ITSELF
            for reason in reasons_against_pin(state.node, each, waiter.pod)
        )
        for each in pinned
    )


def _refusal_of_pin(
    state: NodeState, request: DeviceRequest, ahead: list[Waiter]
) -> Refusal | None:
    pins = request.selector.uuids
    for waiter in ahead:
        demand, hold = waiter.pod.demand, waiter.hold
        if not set(pins).isdisjoint(demand.pins) and not (request.shared and demand.shared):
            return refusals.HELD_FOR_PIN
        shuts_it_out = hold.may_close_node and _would_be_shut_out(state, waiter, pins)
        must_move = _is_kept_by_a_pod(state.devices.values(), hold.devices)
        if shuts_it_out or must_move or not set(pins).isdisjoint(hold.devices):
            return refusals.HELD_FOR_PREEMPTOR
    return None


def _is_kept_by_a_pod(devices: Iterable[DeviceState], uuids: Collection[str]) -> bool:
    """Whether a pod that is not terminating has one of these devices."""
    return any(not pod.ends_at for each in devices if each.uuid in uuids for pod in each.holders)


def _would_be_shut_out(state: NodeState, waiter: Waiter, pins: tuple[str, ...]) -> bool:
    """Whether these pins would close the node to a preemptor's request, as without a relay."""
    wanted = (state.resources.get(name) for name, _ in waiter.pod.demand.requested)
    return waiter.hold.preempted and any(r and would_close(state, r, pins) for r in wanted)


def _kubelet_could_take(found: ResourceState, waiter: Waiter) -> bool:
    """A victim's device can come free between a request's Binding and its start."""
    pinned = (each for each in found.devices if each.uuid in waiter.pod.demand.pins)
    return any(
        _could_go_to_a_request(each)
        or (waiter.hold.preempted and any(pod.ends_at for pod in each.ordinary_pods))
        for each in pinned
    )


def _could_go_to_a_request(state: DeviceState) -> bool:
    """A device that is unused but still hidden counts too, since the relay is about to show it."""
    is_unused = Reason.IN_USE not in state.reasons
    return not state.pins and (state.allocation.kubelet_can_pick or is_unused)
