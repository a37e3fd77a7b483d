"""The devices that a command's UUID arguments name."""

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

import click

from gpupin.model.formats import uuids
from gpupin.model.formats.uuids import UnknownUuidError
from gpupin.text import quoted

if TYPE_CHECKING:
    from gpupin.model.cluster.nodes import Node

argument = click.argument("devices", metavar="UUID...", nargs=-1, required=True)


class Target(NamedTuple):
    node: "Node"
    uuid: str

    def __str__(self) -> str:
        return f"{self.uuid} on {self.node.name}"


def find(nodes: Collection["Node"], texts: Iterable[str]) -> list[Target]:
    """All are looked up before any is changed, so that one typo changes nothing."""
    nodes_with: dict[str, list[Node]] = {}
    for node in nodes:
        # A device that is gone can still be uncordoned or released.
        for uuid in {*node.devices, *node.cordoned, *node.reserved}:
            nodes_with.setdefault(uuid, []).append(node)

    def resolve(text: str) -> str:
        try:
            return text if text in nodes_with else uuids.resolve(text, nodes_with)
        except UnknownUuidError as error:
            from webhook.nearest import DeviceIndex

            if meant := DeviceIndex(nodes).nearest(text):
                message = f"no node has {quoted(text)}. Did you mean {meant}?"
                raise UnknownUuidError(message) from error
            raise

    return [Target(node, uuid) for uuid in map(resolve, texts) for node in nodes_with[uuid]]
