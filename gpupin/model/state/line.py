"""The line as a ledger has it. `waiting/line.py` decides it, and `allocate/line.py` obeys it."""

from collections.abc import Iterable
from typing import NamedTuple

from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.line import LineHold, Turn


class HeldForLine(NamedTuple):
    """A node's hold, with the waiting pod that it is for."""

    pod: Pod
    hold: LineHold
    may_lend: bool  # the pod could evict a borrower
    borrowing_namespaces: frozenset[str]


class Line:
    def __init__(self, turns: Iterable[Turn] = ()) -> None:
        self.turns = tuple(turns)  # the first in line first
        self.by_pod = {turn.pod: turn for turn in self.turns}
        self.by_node = {turn.hold.node: turn for turn in self.turns if turn.hold}

    def node_of(self, pod: str) -> str | None:
        """The node that is held for it."""
        turn = self.by_pod.get(pod)
        return turn.hold.node if turn and turn.hold else None

    def nodes_that_differ(self, other: "Line") -> set[str]:
        nodes = self.by_node.keys() | other.by_node.keys()
        return {node for node in nodes if self.by_node.get(node) != other.by_node.get(node)}
