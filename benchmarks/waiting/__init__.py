"""The line and reclaim, in simulations of weeks in which gpupin's own code decides."""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.trace.data import read_run_times
from benchmarks.waiting import line, reclaim

FIRST_SEED = 100  # lower ones are for tuning
LINE_DAYS, RECLAIM_DAYS = 30, 7


def run(runs: int, tiny: bool, folder: Path) -> None:
    run_times, seeds = read_run_times(folder), range(FIRST_SEED, FIRST_SEED + runs)
    with ProcessPoolExecutor() as pool:
        line.run(pool, run_times, seeds, 0.5 if tiny else LINE_DAYS)
        reclaim.run(pool, run_times, seeds, 0.5 if tiny else RECLAIM_DAYS)
