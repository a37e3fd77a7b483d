"""What is wrong on a node, and only an admin can mend."""

from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from gpupin.model.book import Book
from gpupin.model.pods import Pod


class Trouble(StrEnum):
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


def findings_in(book: Book) -> Iterator[Finding]:
    account = book.account()
    if account is None:
        return
    node = account.node
    pinners: dict[str, list[Pod]] = {}
    for pod in book.pods.values():
        for uuid in pod.demand.pins:
            pinners.setdefault(uuid, []).append(pod)
    for uuid, pods in pinners.items():
        found = account.find(uuid)
        counted = found is not None and found[1].counted
        if counted or (len(pods) > 1 and not all(pod.demand.shared for pod in pods)):
            counts = found[1].counts if found else ()
            yield Finding(Trouble.COLLISION, node.name, uuid, (*pods, *counts))
        # Only an inventory is complete enough to show that a device is not there.
        if node.has_inventory and (found is None or found[1].device.lost):
            yield Finding(Trouble.GONE, node.name, uuid, tuple(pods))
