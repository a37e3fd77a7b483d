"""What is wrong on a node, and only an admin can mend."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from gpupin.model.holders import known
from gpupin.model.ledger import Ledger
from gpupin.model.pods import Pod


class Trouble(StrEnum):
    """The values are the reasons of the Events."""

    COLLISION = "GPUCollision"
    GONE = "PinnedGPUGone"


class Finding(Struct, frozen=True):
    trouble: Trouble
    node: str
    uuid: str
    pods: tuple[Pod, ...]

    @property
    def summary(self) -> str:
        """Names no pod, so that anyone may read it."""
        if self.trouble is Trouble.COLLISION:
            return f"{self.uuid} on {self.node} is pinned and has more than one holder"
        return f"{self.uuid} is pinned, but {self.node} has lost it or does not have it"


def findings_on(ledger: Ledger, node: str) -> Iterator[Finding]:
    facts = ledger.facts.get(node)
    pins = known.pins(facts.pods.values()) if facts else {}
    if not (pins and (state := ledger.state(node))):
        return
    for uuid, (first, *others) in pins.items():
        found = state.devices.get(uuid)
        shared = all(first.demand.can_share_with(other.demand) for other in others)
        if not shared or (found and found.held_by_request):
            holders = found.holders if found else pins[uuid]
            yield Finding(Trouble.COLLISION, node, uuid, holders)
        # Only an inventory is complete enough to show that a device is not there.
        if state.node.has_inventory and (not found or found.device.lost or found.device.split):
            yield Finding(Trouble.GONE, node, uuid, pins[uuid])
