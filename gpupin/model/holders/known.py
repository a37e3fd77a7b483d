"""Holders that are known for certain: pins, and what a node's relay reports."""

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
    return {
        reported.uuid: _holding(facts, reported, pinned.get(reported.uuid, ()))
        for reported in _reported(facts.node)
        if reported.resource == resource.name
    }


def shows_outside_use(holding: Holding) -> bool:
    return holding.hidden_because == HideReason.OUTSIDE_USE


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
