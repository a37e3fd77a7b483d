"""Jobs that arrive at random, with the run times of Alibaba's trace."""

import random
from collections.abc import Iterator, Sequence
from itertools import count
from statistics import fmean
from typing import NamedTuple

from gpupin.model.formats.period import DAY, MINUTE

NODES, GPUS_PER_NODE = 16, 8
GPUS = NODES * GPUS_PER_NODE
START = 1e9
SIZES = (1, 2, 4, 8)
MIXES = {"rare": (94, 3, 2, 1), "common": (70, 12, 10, 8)}  # by how many 8-GPU jobs there are


class Job(NamedTuple):
    name: str
    gpus: int
    arrives: float
    seconds: float
    namespace: str = "batch"


def jobs(run_times: Sequence[int], mix: str, load: float, days: float, seed: int) -> Iterator[Job]:
    """They would keep that share of the GPUs busy."""
    chance, now = random.Random(seed), START
    lengths = [min(seconds, DAY) for seconds in run_times if seconds >= 30 * MINUTE]
    per_second = load * GPUS / (fmean(lengths) * fmean(SIZES, MIXES[mix]))
    for number in count():
        if (now := now + chance.expovariate(per_second)) > START + days * DAY:
            return
        yield Job(
            f"job-{number}", chance.choices(SIZES, MIXES[mix])[0], now, chance.choice(lengths)
        )
