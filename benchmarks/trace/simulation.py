"""Jobs come and go on a part of the trace's nodes. A job that cannot start at once leaves."""

import heapq
import random
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean
from typing import NamedTuple

from benchmarks.trace.baselines import Policy
from benchmarks.trace.data import Host, Job

LOAD = 0.9  # of the GPUs that jobs may have, if every job started
WARM_UP_LIFETIMES, MEASURED_LIFETIMES = 2, 4


class Outcome(NamedTuple):
    allocated: float  # percent of the GPUs that jobs may have, averaged over time
    large_started: int  # of the jobs of 8 GPUs
    large_jobs: int


def sample_hosts(hosts: Sequence[Host], seed: int, one_in: int, outside_use: float) -> list[Host]:
    """Every kind of node keeps its share."""
    dice = random.Random(seed)
    by_kind = sorted(hosts, key=lambda host: (host.model, host.gpus, host.cpu, host.memory))
    chosen = by_kind[dice.randrange(one_in) :: one_in]
    dice.shuffle(chosen)
    busy = [sum(dice.random() < outside_use for _ in range(host.gpus)) for host in chosen]
    return [
        replace(host, gpus=host.gpus - n, outside_use=n)
        for host, n in zip(chosen, busy, strict=True)
    ]


def play(kind: type[Policy], hosts: Sequence[Host], workload: Sequence[Job], seed: int) -> Outcome:
    """One job arrives per step. With the same seed, every policy gets the same jobs."""
    dice, hosts = random.Random(seed), [replace(host) for host in hosts]
    policy, capacity = kind(hosts, workload), sum(host.gpus for host in hosts)
    lifetime = LOAD * capacity / mean(job.gpus for job in workload)
    running: list[tuple[float, int, Job, Host]] = []
    allocated, samples, large = 0, [], []
    for step in range(round((WARM_UP_LIFETIMES + MEASURED_LIFETIMES) * lifetime)):
        while running and running[0][0] <= step:
            _, number, ended, left = heapq.heappop(running)
            policy.end(number)
            left.add(ended, -1)
            allocated -= ended.gpus
        job, ends_at = dice.choice(workload), step + dice.expovariate(1 / lifetime)
        fitting = _with_room(hosts, job)
        if host := policy.place(step, job, fitting) if fitting else None:
            host.add(job)
            allocated += job.gpus
            heapq.heappush(running, (ends_at, step, job, host))
        if step >= WARM_UP_LIFETIMES * lifetime:
            samples.append(allocated)
            large += [host is not None] * job.is_large
    return Outcome(100 * mean(samples) / capacity, sum(large), len(large))


def _with_room(hosts: Sequence[Host], job: Job) -> list[Host]:
    cpu, memory, gpus, _ = job
    return [
        host
        for host in hosts
        if host.free_gpus >= gpus
        and host.free_cpu >= cpu
        and host.free_memory >= memory
        and job.accepts(host.model)
    ]
