"""Holders that are known for certain: pins, assignments, and what a node's relay reports."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.resources import Resource
from gpupin.model.formats.relay_status import RelayDevice
from gpupin.model.state.device_state import DeviceAllocation
from gpupin.model.state.facts import NodeFacts

# A device that the relay has no more reason to hide, but that the kubelet has yet to take back.
COMING_BACK = "coming-back"


def pins(pods: Iterable[Pod]) -> dict[str, tuple[Pod, ...]]:
    """The pods that pin each UUID."""
    pinned: dict[str, tuple[Pod, ...]] = {}
    for pod in pods:
        for uuid in pod.demand.pins:
            pinned[uuid] = (*pinned.get(uuid, ()), pod)
    return pinned


def allocations(facts: NodeFacts, resource: Resource) -> dict[str, DeviceAllocation]:
    pinned = pins(facts.pods.values())
    reported = {each.uuid: each for each in _reported(facts.node) if each.resource == resource.name}
    _add_assigned(reported, facts.pods.values(), resource.name)
    return {uuid: _allocation(facts, each, pinned.get(uuid, ())) for uuid, each in reported.items()}


def reported_holders(node: Node | None) -> set[str]:
    return {uid for device in _reported(node) for uid in (*device.holders, *device.pinned_by)}


def unreported_pins(node: Node | None, pod: Pod) -> list[str]:
    """The devices that the relay will hide for this pod, but whose status does not list it."""
    pins = () if pod.demand.pins_by_plugin else pod.demand.pins
    return [d.uuid for d in _reported(node) if d.uuid in pins and pod.uid not in d.pinned_by]


def without_holders(node: Node | None, uids: Collection[str]) -> Node | None:
    """The node as its relay will report it once these pods have ended."""
    if not (node and node.relay):
        return node
    devices = tuple(
        replace(
            device,
            holders=tuple(uid for uid in device.holders if uid not in uids),
            pinned_by=tuple(uid for uid in device.pinned_by if uid not in uids),
        )
        for device in node.relay.devices
    )
    return replace(node, relay=replace(node.relay, devices=devices))


def _reported(node: Node | None) -> tuple[RelayDevice, ...]:
    return node.relay.devices if node and node.relay else ()


def _add_assigned(reported: dict[str, RelayDevice], pods: Iterable[Pod], resource: str) -> None:
    """Count a pin's or selector's assignment as held, until the relay reports what the pod got.

    The assignment of a plain request is only a preference, and does not count. If that device is
    cordoned in the meantime, the relay gives the pod any other.
    """
    known = Counter(uid for device in reported.values() for uid in device.holders)
    for pod in pods:
        if pod.assigned and known[pod.uid] < dict(pod.demand.limits).get(resource, 0):
            for uuid, replicas in pod.assigned.devices(binding_only=True).items():
                if device := reported.get(uuid):
                    unheld = device.replicas - len(device.holders)
                    missing = min(unheld, replicas - device.holders.count(pod.uid))
                    reported[uuid] = replace(device, holders=device.holders + (pod.uid,) * missing)


def _allocation(
    facts: NodeFacts, reported: RelayDevice, pinned_by: tuple[Pod, ...]
) -> DeviceAllocation:
    # Until the relay has seen all of the device's pins, it may be hiding it for an earlier one
    # that has ended, and be about to show it again.
    stays_hidden = reported.hidden and all(pod.uid in reported.pinned_by for pod in pinned_by)
    may_be_hidden = reported.hidden or reported.uuid in dict(facts.briefly_pinned)
    # A relay names a pod that has ended until NVML shows its device idle, a pin as well.
    is_winding_down = bool(reported.pinned_by) and not pinned_by
    has_spare_replica = len(reported.holders) < reported.replicas
    return DeviceAllocation(
        facts.pods_with(reported.holders),
        replicas=len(reported.holders) or int(is_winding_down),
        kubelet_can_pick=has_spare_replica and not stays_hidden and not reported.faulty,
        hidden_because=reported.reason or (COMING_BACK if may_be_hidden else None),
    )
