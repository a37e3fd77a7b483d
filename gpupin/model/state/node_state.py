"""A node at one moment: the state of each device and resource. `allocate` reads this."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod, Size, total_size
from gpupin.model.cluster.reasons import Reason, reasons_for
from gpupin.model.cluster.resources import Resource, Source, devices_of
from gpupin.model.formats.signals import Signals
from gpupin.model.state import holders
from gpupin.model.state.device_state import DeviceAllocation, DeviceState, Load
from gpupin.model.state.facts import NodeFacts
from gpupin.model.state.holders import inferred, known
from gpupin.model.state.holders.inferred import Unlocated
from gpupin.model.state.holds import Waiter
from gpupin.model.state.line import HeldForLine
from gpupin.settings import Mixing

NOT_OFFERED = DeviceAllocation()


class ResourceState(Struct, frozen=True, gc=False):
    resource: Resource
    devices: tuple[DeviceState, ...]
    requested: int  # the limits of the node's pods, which the scheduler takes off `allocatable`
    not_located: int  # the part of that for which the devices are not known
    unlocated_pods: Unlocated  # the pods that may be using any device
    # The devices that those pods probably have or will get, once for each replica.
    expected: tuple[str, ...]

    @property
    def measured(self) -> bool:
        """Whether Prometheus has a reading of every device."""
        all_known = self.resource.time_shared or not self.resource.unknown_devices
        loads = [state.load for state in self.devices if not state.device.lost]
        return bool(self.devices) and all_known and Load.UNKNOWN not in loads


class NodeState(Struct, frozen=True, gc=False):
    node: Node
    devices: Mapping[str, DeviceState]  # by UUID; also those behind no resource
    resources: Mapping[str, ResourceState]
    waiters: tuple[Waiter, ...]
    booked: tuple[Pod, ...]  # the pods whose Binding may not have been written yet
    mixing: Mixing
    has_unreadable_pod: bool = False
    # Of the GPU pods that are not leaving. None unless CPU and memory are held for a plan.
    size_of_pods: Size | None = None
    line: HeldForLine | None = None

    @property
    def has_holds(self) -> bool:
        """If so, what a pod gets here also depends on its priority and age."""
        return bool(self.waiters or self.line)

    def resources_with(self, uuid: str) -> list[ResourceState]:
        return [r for r in self.resources.values() if any(d.uuid == uuid for d in r.devices)]

    @property
    def outside_use(self) -> int:
        """The number of devices in outside use."""
        return sum(each.in_outside_use for each in self.devices.values())

    @property
    def measured(self) -> bool:
        return all(resource.measured for resource in self.resources.values())


class _Requests(NamedTuple):
    """What a node's pods have asked of one resource. ResourceState explains the fields."""

    resource: Resource
    requested: int
    not_located: int
    unlocated_pods: Unlocated


def node_state(
    facts: NodeFacts,
    node: Node,
    waiters: Sequence[Waiter],
    booked: Iterable[Pod],
    line: HeldForLine | None,
) -> NodeState:
    devices = devices_of(node, facts.history.readings)
    offered = holders.resources_of(facts, node, devices)
    if shared := {d.uuid: d for resource in offered for d in resource.devices if d.shared}:
        devices = {**devices, **shared}
    pins = known.pins(facts.pods.values())
    allocations: dict[str, DeviceAllocation] = {}
    requests = []
    for resource in offered:
        found = holders.allocations(facts, resource)
        # A device can stand behind several resources, of which one at most has given it out.
        allocations |= {u: a for u, a in found.items() if a.replicas or u not in allocations}
        requests.append(_requests_for(resource, facts.pods.values(), found.values()))

    given_out = [uuid for uuid, allocation in allocations.items() if allocation.replicas]
    held = {devices[uuid].series for uuid in (*pins, *given_out) if uuid in devices}
    unlocated = ((each.resource, each.unlocated_pods) for each in requests)
    loads = inferred.explain_load(facts.history, devices.values(), held, unlocated)
    exported = facts.exported_signals()
    states = {
        uuid: _device_state(
            node,
            device,
            pins.get(uuid, ()),
            allocations.get(uuid, NOT_OFFERED),
            loads[device.series],
            exported.get(device.card),
        )
        for uuid, device in devices.items()
    }
    resources = {each.resource.name: _resource_state(node, each, states) for each in requests}
    mixing = facts.history.settings.mixing
    has_unreadable_pod = any(pod.unreadable for pod in facts.pods.values())
    staying = (pod.size for pod in facts.pods.values() if not pod.is_leaving)
    size = total_size(staying) if any(waiter.hold.room for waiter in waiters) else None
    return NodeState(
        node,
        states,
        resources,
        tuple(waiters),
        tuple(booked),
        mixing,
        has_unreadable_pod,
        size,
        line,
    )


def _device_state(
    node: Node,
    device: Device,
    pins: tuple[Pod, ...],
    allocation: DeviceAllocation,
    load: Load,
    exported: Signals | None,
) -> DeviceState:
    # The relay asks NVML, and so sees outside use long before Prometheus does.
    if allocation.hidden_because == Reason.OUTSIDE_USE and not pins:
        load = Load.OUTSIDE
    health = node.health_of(device, exported)
    reasons = reasons_for(
        node,
        device,
        health,
        pinned=bool(pins),
        in_use=load is Load.REQUEST or allocation.is_given_to_others_than(pins),
        outside_use=load is Load.OUTSIDE,
        maybe_outside_use=load is Load.STALE_OR_OUTSIDE,
        hidden=allocation.hidden_because is not None,
    )
    return DeviceState(device, pins, allocation, load, health, reasons)


def _requests_for(
    resource: Resource, pods: Iterable[Pod], allocations: Iterable[DeviceAllocation]
) -> _Requests:
    located = Counter(pod.uid for allocation in allocations for pod in allocation.pods)
    requested, not_located, unlocated = 0, 0, []
    for pod in pods:
        if limit := dict(pod.demand.limits).get(resource.name):
            requested += limit
            not_located += max(0, limit - located[pod.uid])
            # A limit beside a pin books a device that the pod does not use. Only a relay ever
            # reports which, so on other nodes there is nothing to wait for.
            awaited = pod.demand.limits if resource.source is Source.RELAY else pod.demand.requested
            if (missing := dict(awaited).get(resource.name, 0) - located[pod.uid]) > 0:
                unlocated.append((pod, missing))
    first_bound_first = tuple(sorted(unlocated, key=lambda item: item[0].bound_at))
    return _Requests(resource, requested, not_located, first_bound_first)


def _resource_state(
    node: Node, requests: _Requests, states: Mapping[str, DeviceState]
) -> ResourceState:
    resource, requested, not_located, unlocated = requests
    devices = tuple(states[device.uuid] for device in resource.devices)
    expected = tuple(uuid for pod, _ in unlocated for uuid in _probable_devices(node, pod))
    return ResourceState(resource, devices, requested, not_located, unlocated, expected)


def _probable_devices(node: Node, pod: Pod) -> Iterator[str]:
    """What a relay that is now away last reported for the pod, or else its assignment."""
    reported = node.last_relay_status.devices if node.last_relay_status else ()
    last_seen_on = [each.uuid for each in reported if pod.uid in each.holders]
    yield from last_seen_on or (pod.assigned.devices().elements() if pod.assigned else ())
