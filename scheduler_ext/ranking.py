"""Which of the nodes that fit is best."""

from collections.abc import Sequence
from typing import NamedTuple

from gpupin.model.account import Account, Load
from gpupin.model.pods import Counts
from gpupin.settings import Strategy

BEST_SCORE = 10
# Far enough behind the best to outweigh the scheduler's liking for nodes with idle CPUs.
RUNNER_UP_SCORE = 5


class Rank(NamedTuple):
    """Lower is better, and earlier fields decide first."""

    mixed: bool
    unmeasured: bool
    foreign: bool
    busy_tenths: int
    fit: int


def rank(account: Account, counts: Counts, strategy: Strategy) -> Rank:
    tallies = [account.tallies[name] for name, _ in counts if name in account.tallies]
    shared = [use for tally in tallies if tally.pool.time_shared for use in tally.uses]
    busy = sum(use.load not in (Load.IDLE, Load.UNKNOWN) for use in shared)
    free = sum(tally.free for tally in tallies)
    return Rank(
        mixed=any(tally.mixed for tally in tallies),
        unmeasured=not all(tally.measured for tally in tallies),
        foreign=any(tally.foreign for tally in tallies),
        busy_tenths=10 * busy // len(shared) if shared else 0,
        fit=free if strategy is Strategy.BINPACK else -free,
    )


def scores(ranks: Sequence[Rank], *, has_preferences: bool) -> list[int]:
    """0 to 10. At the shipped weight, 10 is worth as much as a pod's preferred affinity,
    so for a pod that has preferences the scores are halved, and its preferences win."""
    others = sorted(set(ranks))[1:]
    top = BEST_SCORE // 2 if has_preferences else BEST_SCORE
    second = top - 1 if has_preferences else RUNNER_UP_SCORE
    steps = max(1, len(others) - 1, second)
    by_rank = {other: second - round(second * at / steps) for at, other in enumerate(others)}
    return [by_rank.get(each, top) for each in ranks]
