"""Holders of DRA devices, read from the ResourceClaims."""

from collections.abc import Mapping

from gpupin.model.cluster.dra import Claim
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.resources import Resource
from gpupin.model.state.device_state import DeviceAllocation
from gpupin.model.state.facts import NodeFacts

UNCLAIMED = DeviceAllocation()


def allocations(facts: NodeFacts, resource: Resource) -> dict[str, DeviceAllocation]:
    return {
        device.uuid: DeviceAllocation(facts.pods_with(facts.claimed[device.uuid]), replicas=1)
        if device.uuid in facts.claimed
        else UNCLAIMED
        for device in resource.devices
    }


class Claims:
    """The cluster's allocated claims. A claim names no node, so they are found by device."""

    def __init__(self) -> None:
        self.by_uid: dict[str, Claim] = {}
        self._claim_of: dict[str, Claim] = {}  # by `pool/device`
        self._node_of: dict[str, str] = {}  # likewise

    def replace(self, uid: str, claim: Claim | None) -> set[str]:
        """Add, change or remove a claim. Returns the nodes that this concerns."""
        old = self.by_uid.get(uid)
        if claim == old:
            return set()
        touched: list[str] = []
        if old:
            del self.by_uid[uid]
            touched += old.devices
            for name in old.devices:
                if self._claim_of.get(name) is old:
                    del self._claim_of[name]
        if claim:
            self.by_uid[uid] = claim
            touched += claim.devices
            self._claim_of.update(dict.fromkeys(claim.devices, claim))
        return {self._node_of[name] for name in touched if name in self._node_of}

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        for claim_name in _claimable(old):
            self._node_of.pop(claim_name, None)
        self._node_of.update(dict.fromkeys(_claimable(new), name))

    def on(self, node: Node | None) -> Mapping[str, tuple[str, ...]]:
        """The UIDs of the pods that use each of the node's claimed devices, by its UUID."""
        found = ((uuid, self._claim_of.get(name)) for name, uuid in _claimable(node).items())
        return {uuid: claim.pods for uuid, claim in found if claim}


def _claimable(node: Node | None) -> dict[str, str]:
    """The UUID of each claimable device, by `pool/device`."""
    return {d.claim_name: d.uuid for d in node.devices.values() if d.claim_name} if node else {}
