"""A node with a relay as it will be a few seconds after some pods have ended."""

from collections import Counter

from msgspec.structs import replace

from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.reasons import Reason
from gpupin.model.formats.relay_status import RelayDevice
from gpupin.model.state.facts import NodeFacts
from gpupin.model.state.holders import known


def after_relay_catches_up(facts: NodeFacts) -> Node | None:
    """The node once its relay lists no ended pod and hides no device for an ended pin, and
    `allocatable` has followed."""
    node = known.without_holders(facts.node, facts.ended_pods)
    if not (node and node.relay):
        return node
    pinned = known.pins(facts.pods.values())
    devices = tuple(d if d.uuid in pinned else _unpinned(d) for d in node.relay.devices)
    shown: Counter[str] = Counter()
    for device in devices:
        shown[device.resource] += 0 if device.hidden or device.faulty else device.replicas
    offers = {
        name: replace(offer, allocatable=min(offer.capacity, max(offer.allocatable, shown[name])))
        for name, offer in node.offers.items()
    }
    return replace(node, relay=replace(node.relay, devices=devices), offers=offers)


def _unpinned(device: RelayDevice) -> RelayDevice:
    if device.reason in (Reason.PINNED, None):
        return replace(device, pinned_by=(), reason=None, hidden=False)
    return replace(device, pinned_by=())
