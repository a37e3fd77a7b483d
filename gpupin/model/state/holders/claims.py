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
    """The cluster's claims. A claim names no node, so they are found by device."""

    def __init__(self) -> None:
        self.by_uid: dict[str, Claim] = {}
        self.waiting: dict[str, Claim] = {}  # by `namespace/name`
        # By `pool/device`, and then by UID: claims can share a device by its capacity.
        self._claims_on: dict[str, dict[str, Claim]] = {}
        self._node_of: dict[str, str] = {}  # by `pool/device`

    def replace(self, uid: str, claim: Claim | None) -> set[str]:
        """Add, change or remove a claim. Returns the nodes that this concerns."""
        old = self.by_uid.get(uid)
        if claim == old:
            return set()
        if old:
            del self.by_uid[uid]
            if self.waiting.get(old.ref) is old:
                del self.waiting[old.ref]
            for name in set(old.devices):
                del self._claims_on[name][uid]
                if not self._claims_on[name]:
                    del self._claims_on[name]
        if claim:
            self.by_uid[uid] = claim
            if claim.wanted:
                self.waiting[claim.ref] = claim
            for name in claim.devices:
                self._claims_on.setdefault(name, {})[uid] = claim
        touched = (name for each in (old, claim) if each for name in each.devices)
        return {self._node_of[name] for name in touched if name in self._node_of}

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        for claim_name in _claimable(old):
            self._node_of.pop(claim_name, None)
        self._node_of.update(dict.fromkeys(_claimable(new), name))

    def on(self, node: Node | None) -> Mapping[str, tuple[str, ...]]:
        """The UIDs of the pods that use each of the node's claimed devices, by its UUID."""
        return {
            uuid: tuple(dict.fromkeys(pod for claim in claims.values() for pod in claim.pods))
            for name, uuid in _claimable(node).items()
            if (claims := self._claims_on.get(name))
        }


def _claimable(node: Node | None) -> dict[str, str]:
    """The UUID of each claimable device, by `pool/device`."""
    return {d.claim_name: d.uuid for d in node.devices.values() if d.claim_name} if node else {}
