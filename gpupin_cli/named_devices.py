"""The devices that a command's arguments name: by UUID, or by node and index."""

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, NamedTuple

import click

from gpupin.errors import GpupinError
from gpupin.model.formats import uuids
from gpupin.model.formats.uuids import UnknownUuidError
from gpupin.text import quoted
from gpupin_cli import options

if TYPE_CHECKING:
    from gpupin.model.cluster.nodes import Node

INDEX = re.compile(r"[0-9]{1,3}")

# Not a variable too: a stray GPUPIN_NODE must not decide which GPU an index means.
argument = options.combine(
    click.argument("devices", metavar="UUID...", nargs=-1, required=True),
    click.option("--node", help="Then an index, as nvidia-smi shows it, can stand for a UUID."),
)


class Target(NamedTuple):
    node: "Node"
    uuid: str

    def __str__(self) -> str:
        return f"{self.uuid} on {self.node.name}"


def find(
    nodes: Collection["Node"], texts: Iterable[str], only_on: str | None = None
) -> list[Target]:
    """All are looked up before any is changed, so that one typo changes nothing."""
    if only_on is not None and not (nodes := [node for node in nodes if node.name == only_on]):
        raise GpupinError(f"there is no node {quoted(only_on)}. List them with: gpupin nodes")
    nodes_with: dict[str, list[Node]] = {}
    for node in nodes:
        # A device that is gone can still be uncordoned or released.
        for uuid in {*node.devices, *node.cordoned, *node.reserved}:
            nodes_with.setdefault(uuid, []).append(node)

    def resolve(text: str) -> str:
        if INDEX.fullmatch(text):
            return _by_index(next(iter(nodes)) if only_on else None, int(text))
        try:
            return text if text in nodes_with else uuids.resolve(text, nodes_with)
        except UnknownUuidError as error:
            from webhook.nearest import DeviceIndex

            if meant := DeviceIndex(nodes).nearest(text):
                message = f"no node has {quoted(text)}. Did you mean {meant}?"
                raise UnknownUuidError(message) from error
            raise

    return [Target(node, uuid) for uuid in map(resolve, texts) for node in nodes_with[uuid]]


def _by_index(node: "Node | None", index: int) -> str:
    if node is None:
        raise GpupinError(f"{index} is an index, which needs its node too: --node NAME")
    cards = [each for each in node.devices.values() if not each.is_slice and each.index is not None]
    found = [each for each in cards if each.index == index]
    # Once a GPU is lost, nvidia-smi may number the others anew, and the lost one keeps its index.
    if len(found) == 1:
        return found[0].uuid
    listed = ", ".join(
        f"{each.index} is {each.uuid}{' (lost)' * each.lost}" for each in found or cards
    )
    problem = "more than one" if found else "no"
    raise GpupinError(
        f"node {node.name} has {problem} GPU with index {index}"
        + (f": {listed}. Give the UUID" if listed else ", as far as its agent has told")
    )
