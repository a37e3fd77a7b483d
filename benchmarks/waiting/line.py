"""How long large and small jobs wait: without the line, with it, and under Slurm's backfill."""

import heapq
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from itertools import product
from statistics import fmean
from typing import NamedTuple

from benchmarks.figures import percentile
from benchmarks.waiting.backfill import EasyBackfill
from benchmarks.waiting.cluster import Cluster
from benchmarks.waiting.workload import GPUS, MIXES, START, Job, jobs
from gpupin.model.formats.period import DAY, HOUR
from gpupin.settings import LedgerSettings

WITH_LINE = LedgerSettings(line_after_seconds=1800)
POLICIES: dict[str, Callable[[], Cluster | EasyBackfill]] = {
    "No line": lambda: Cluster(LedgerSettings()),
    "The line, with no deadlines": lambda: Cluster(WITH_LINE),
    "The line, with deadlines of twice the run time": lambda: Cluster(WITH_LINE, 2),
    "EASY backfill, told the exact run times": EasyBackfill,
}
LOAD, BACKLOG_LOAD = 0.9, 1.2
ARRIVES, ENDS, HAS_WAITED = range(3)


class Outcome(NamedTuple):
    waits: dict[int, list[float]]  # in hours, by the size of the job
    useful: float  # the percentage of all GPU-hours in which a job ran


def play(policy: str, workload: Sequence[Job], days: float) -> Outcome:
    """A job that has not started by the end counts with its wait until then."""
    cluster, end = POLICIES[policy](), START + days * DAY
    events = [(job.arrives, ARRIVES, job) for job in workload]
    started: dict[Job, float] = {}
    while events and events[0][0] < end:
        now, kind, job = heapq.heappop(events)
        if kind == ARRIVES:
            cluster.add(job)
        elif kind == ENDS:
            cluster.end(job, now)
        elif job in started:
            continue
        for each in cluster.schedule(now):
            started[each] = now
            heapq.heappush(events, (now + each.seconds, ENDS, each))
        if kind == ARRIVES and job.gpus > 1 and job not in started:
            heapq.heappush(events, (now + WITH_LINE.line_after_seconds + 1, HAS_WAITED, job))
    waits: dict[int, list[float]] = {}
    for job in workload:
        waits.setdefault(job.gpus, []).append((started.get(job, end) - job.arrives) / HOUR)
    busy = sum(job.gpus * min(job.seconds, end - at) for job, at in started.items())
    return Outcome(waits, 100 * busy / (GPUS * days * DAY))


def run(pool: Executor, run_times: Sequence[int], seeds: Sequence[int], days: float) -> None:
    cases = [(mix, LOAD, days) for mix in MIXES] + [(mix, BACKLOG_LOAD, days / 6) for mix in MIXES]
    outcomes = {
        (policy, mix, load): [
            pool.submit(play, policy, list(jobs(run_times, mix, load, length, seed)), length)
            for seed in seeds
        ]
        for (mix, load, length), policy in product(cases, POLICIES)
    }

    def cells(policy: str, mix: str) -> list[str]:
        usual, backlog = (
            [f.result() for f in outcomes[policy, mix, n]] for n in (LOAD, BACKLOG_LOAD)
        )
        waits = ([w for each in usual for w in each.waits.get(size, [0])] for size in (8, 1))
        useful = (fmean(each.useful for each in found) for found in (usual, backlog))
        return [
            " / ".join(f"{percentile(hours, 0.95):.1f}" for hours in waits),
            " / ".join(f"{share:.1f}%" for share in useful),
        ]

    headings = (
        f"{measure}; 8-GPU jobs are {mix}"
        for mix in MIXES
        for measure in ("p95 of hours waited, 8 GPUs / 1", "Useful GPU-hours / under a backlog")
    )
    print(f"\n| Policy | {' | '.join(headings)} |\n{'|---' * 5}|")
    for policy in POLICIES:
        print(f"| {policy} | {' | '.join(cell for mix in MIXES for cell in cells(policy, mix))} |")
