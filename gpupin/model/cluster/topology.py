"""How a node's GPUs are linked, and which of them make the best set.

The scores are those of NVIDIA's own allocator, so the best set here is never worse than its choice.
A GPU is known by its position in the inventory.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, combinations

from gpupin.model.formats.inventory import PCIE_SCORES, Gpu

NVLINK_SCORE = 100  # for each link; more than any PCIe path
# Enough to try every set of 16 GPUs. On a larger node, the best set found by then is taken.
MAX_STEPS = 2**16
MAX_GPUS = 64

Scores = tuple[tuple[int, ...], ...]
Positions = tuple[int, ...]


class Topology:
    """Nodes that are wired alike share one, and with it the cache of `best_set`."""

    def __init__(self, scores: Scores) -> None:
        self.scores = scores
        self.has_nvlink = any(score >= NVLINK_SCORE for row in scores for score in row)

    def score(self, gpus: Sequence[int]) -> int:
        return sum(self.scores[a][b] for a, b in combinations(gpus, 2))

    def all_nvlinked(self, gpus: Sequence[int]) -> bool:
        return all(self.scores[a][b] >= NVLINK_SCORE for a, b in combinations(gpus, 2))


def topology_of(gpus: Sequence[Gpu]) -> Topology | None:
    """None where the inventory tells of no links."""
    if len(gpus) > MAX_GPUS or not any(gpu.nvlinks or gpu.pcie_paths for gpu in gpus):
        return None

    def score(a: Gpu, b: Gpu) -> int:
        pcie = PCIE_SCORES.get(a.pcie_paths.get(b.uuid, ""), PCIE_SCORES["SYS"])
        return pcie + NVLINK_SCORE * max(0, a.nvlinks.get(b.uuid, 0))

    # A link that is down may be reported from one end only.
    rows = (tuple(0 if a is b else min(score(a, b), score(b, a)) for b in gpus) for a in gpus)
    return _shared(tuple(rows))


@lru_cache(maxsize=256)
def _shared(scores: Scores) -> Topology:
    return Topology(scores)


@lru_cache(maxsize=4096)
def best_set(topology: Topology, free: Positions, size: int, *, nvlink: bool) -> Positions | None:
    """The set with the highest score. With `nvlink`, None if no set is linked throughout.

    Of equal sets, it favours the GPUs that have the fewest links to the other free ones. So a
    single GPU is taken from a pair that is already broken, and whole pairs stay whole.
    """
    scores = topology.scores
    # What a GPU's best 0, 1, 2... links to the other free GPUs add up to.
    best_links = {
        a: [0, *accumulate(sorted((scores[a][b] for b in free if b != a), reverse=True))]
        for a in free
    }
    best: Positions | None = None
    best_score, steps = -1, 0

    def extend(chosen: Positions, score: int, gains: list[tuple[int, int]]) -> None:
        """`gains` has each GPU that may still join, with its links to those that are chosen."""
        nonlocal best, best_score, steps
        steps += 1
        missing = size - len(chosen)
        if not missing:
            if score > best_score:
                best, best_score = chosen, score
            return
        # Links among the GPUs that are yet to join are counted from both ends, hence the half.
        hopes = sorted((gain + best_links[a][missing - 1] / 2 for a, gain in gains), reverse=True)
        at_most = score + sum(hopes[:missing])
        for at in range(len(gains) - missing + 1):
            if at_most <= best_score or steps > MAX_STEPS:
                return
            a, gain = gains[at]
            rest = [
                (b, so_far + scores[a][b])
                for b, so_far in gains[at + 1 :]
                if not nvlink or scores[a][b] >= NVLINK_SCORE
            ]
            extend((*chosen, a), score + gain, rest)

    if size <= len(free):
        extend((), 0, [(a, 0) for a in sorted(free, key=lambda a: best_links[a][-1])])
    return best
