"""Finds the UUID that was meant, in a time that hardly grows with the cluster."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from difflib import SequenceMatcher

from gpupin.model.directory import Directory
from gpupin.model.nodes import Node

MIN_SIMILARITY = 0.7  # unrelated UUIDs score about 0.4
MIN_PREFIX = 4


class Catalogue:
    """A directory with a spelling index. A typo leaves the start or the end of a UUID whole,
    so the one that was meant is its neighbour in forward or in backward order."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self.directory = Directory(self._reindex)
        self._forward: list[tuple[str, str]] = []
        self._backward: list[tuple[str, str]] = []
        for node in nodes:
            self.directory.put_node(node)

    def pinnable_on(self, uuid: str) -> list[Node]:
        return self.directory.pinnable_on(uuid)

    def nearest(self, text: str) -> str | None:
        wanted = _digits(text[:100])
        candidates = {
            (digits[::step], uuid)
            for index, step in ((self._forward, 1), (self._backward, -1))
            for at in [bisect_left(index, (wanted[::step],))]
            for digits, uuid in index[max(0, at - 2) : at + 2]
            if self.pinnable_on(uuid)
        }
        completions = [uuid for digits, uuid in candidates if digits.startswith(wanted)]
        if len(completions) == 1 and len(wanted) >= MIN_PREFIX:
            return completions[0]
        scored = ((SequenceMatcher(None, wanted, d).ratio(), uuid) for d, uuid in candidates)
        similarity, best = max(scored, default=(0, None))
        return best if similarity >= MIN_SIMILARITY else None

    def _reindex(self, name: str, old: Node | None, new: Node | None) -> None:
        before, after = (set(node.devices if node else ()) for node in (old, new))
        for uuid in before ^ after:
            for index, step in ((self._forward, 1), (self._backward, -1)):
                entry = (_digits(uuid)[::step], uuid)
                if uuid in after:
                    insort(index, entry)
                else:
                    del index[bisect_left(index, entry)]


def _digits(text: str) -> str:
    return text.lower().removeprefix("gpu-").removeprefix("mig-")
