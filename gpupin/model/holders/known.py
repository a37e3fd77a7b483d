"""Holders that are known for certain: pins, assignments, and what a node's relay reports."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from gpupin.model.devices import Holding
from gpupin.model.holders.facts import NodeFacts
from gpupin.model.nodes import Node
from gpupin.model.pods import Pod
from gpupin.model.relay_status import HideReason, RelayDevice
from gpupin.model.resources import NOT_OFFERED, Resource, Source

COMING_BACK = "coming-back"  # its reason is gone, but the kubelet has not been told yet


def pins(pods: Iterable[Pod]) -> dict[str, tuple[Pod, ...]]:
    """The pods that pin each UUID."""
    pinned: dict[str, tuple[Pod, ...]] = {}
    for pod in pods:
        for uuid in pod.demand.pins:
            pinned[uuid] = (*pinned.get(uuid, ()), pod)
    return pinned


def resources(node: Node) -> Iterator[Resource]:
    by_name: dict[str, list[RelayDevice]] = {name: [] for name in node.offers}
    for reported in _reported(node):
        by_name.setdefault(reported.resource, []).append(reported)
    for name, members in by_name.items():
        devices = tuple(node.devices[member.uuid] for member in members)
        allocatable = node.offers.get(name, NOT_OFFERED).allocatable
        replicas = members[0].replicas if members else 1
        yield Resource(name, Source.RELAY, devices, allocatable, replicas)


def holdings(facts: NodeFacts, resource: Resource) -> dict[str, Holding]:
    pinned = pins(facts.pods.values())
    reported = {each.uuid: each for each in _reported(facts.node) if each.resource == resource.name}
    _add_assigned(reported, facts.pods.values(), resource.name)
    return {uuid: _holding(facts, each, pinned.get(uuid, ())) for uuid, each in reported.items()}


def shows_outside_use(holding: Holding) -> bool:
    return holding.hidden_because == HideReason.OUTSIDE_USE


def reported_holders(node: Node | None) -> set[str]:
    return {uid for device in _reported(node) for uid in device.holders}


def without_holders(node: Node | None, uids: Collection[str]) -> Node | None:
    """The node as its relay will report it once these pods have ended."""
    if not (node and node.relay):
        return node
    devices = tuple(
        replace(device, holders=tuple(uid for uid in device.holders if uid not in uids))
        for device in node.relay.devices
    )
    return replace(node, relay=replace(node.relay, devices=devices))


def _reported(node: Node | None) -> tuple[RelayDevice, ...]:
    return node.relay.devices if node and node.relay else ()


def _add_assigned(reported: dict[str, RelayDevice], pods: Iterable[Pod], resource: str) -> None:
    """A pod holds what it was assigned, until the relay reports what it really got."""
    known = Counter(uid for device in reported.values() for uid in device.holders)
    for pod in pods:
        if pod.assigned and known[pod.uid] < dict(pod.demand.limits).get(resource, 0):
            for uuid, replicas in pod.assigned.devices().items():
                if device := reported.get(uuid):
                    spare = device.replicas - len(device.holders)
                    missing = min(spare, replicas - device.holders.count(pod.uid))
                    reported[uuid] = replace(device, holders=device.holders + (pod.uid,) * missing)


def _holding(facts: NodeFacts, reported: RelayDevice, pinned_by: tuple[Pod, ...]) -> Holding:
    # The relay may have hidden it for an earlier pin, and be about to show it again.
    stays_hidden = reported.hidden and all(pod.uid in reported.pinned_by for pod in pinned_by)
    has_spare_replica = len(reported.holders) < reported.replicas
    return Holding(
        facts.pods_with(reported.holders),
        replicas=len(reported.holders),
        exposed=has_spare_replica and not stays_hidden and not reported.faulty,
        hidden_because=reported.reason or (COMING_BACK if reported.hidden else None),
        faulty=reported.faulty,
    )
