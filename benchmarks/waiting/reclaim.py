"""Notebooks that fall idle while jobs wait: without reclaim, with it, and with a fixed timer."""

import math
import random
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, dataclass
from itertools import count

from msgspec.structs import replace

from benchmarks.waiting.cluster import Cluster
from benchmarks.waiting.workload import GPUS, START, Job, jobs
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.period import DAY, HOUR, MINUTE
from gpupin.model.formats.reclaim import Limits
from gpupin.model.waiting.eviction_reasons import nodes_with_other_victims
from gpupin.model.waiting.notices import new_reclaim_notice
from gpupin.model.waiting.reclaim import unused_pods
from gpupin.model.waiting.victims import choose_victims, cost
from gpupin.settings import LedgerSettings

NONE, RECLAIM, TIMER = "No reclaim", "Reclaim", "A fixed timer, at limit and notice"
SETTINGS, LIMIT = LedgerSettings(), 2 * HOUR
STEP = 2 * MINUTE
BATCH_LOAD, NOTEBOOK_SHARE = 0.65, 1 / 3
# The means of a notebook's life, of its spells of work, and of the pauses between those.
LIFE, WORK, PAUSE = 2 * DAY, HOUR, 8 * HOUR


@dataclass
class Outcome:
    wasted_gpu_hours: float = 0  # unused past limit and notice, while they would serve a pod
    evictions: int = 0
    at_work: int = 0
    not_needed: int = 0


class Notebook:
    def __init__(self, name: str, now: float) -> None:
        self._chance = random.Random(name)
        self._works_from, self._works_until = now, now + self._chance.expovariate(1 / WORK)
        self._worked_until = -math.inf

    def last_use(self, now: float) -> float:
        """Ask in the order of time."""
        while self._works_until < now:
            self._worked_until = self._works_until
            self._works_from = self._works_until + self._chance.expovariate(1 / PAUSE)
            self._works_until = self._works_from + self._chance.expovariate(1 / WORK)
        return now if now >= self._works_from else self._worked_until


class Simulation:
    def __init__(self, policy: str) -> None:
        self.outcome, self._policy, self._now = Outcome(), policy, START
        self._cluster = Cluster(SETTINGS)
        self._ledger = self._cluster.ledger
        self._running: dict[str, tuple[Job, float]] = {}  # each with its end
        self._notebooks: dict[str, Notebook] = {}
        self._seen_use: dict[str, float] = {}  # each notebook's last use, by the late readings

    def play(self, workload: Sequence[Job], days: float) -> Outcome:
        arrivals = sorted(workload, key=lambda job: -job.arrives)
        while self._now < START + days * DAY:
            self._now += STEP
            for job, _ in [each for each in self._running.values() if each[1] <= self._now]:
                self._end(job.name)
            while arrivals and arrivals[-1].arrives <= self._now:
                self._cluster.add(arrivals.pop())
            for job in self._cluster.schedule(self._now):
                self._note_start(job)
            lagging = self._now - SETTINGS.max_lag_seconds
            self._seen_use = {name: n.last_use(lagging) for name, n in self._notebooks.items()}
            if self._policy == RECLAIM:
                self._reclaim()
            elif self._policy == TIMER:
                self._end_all_unused()
            self.outcome.wasted_gpu_hours += len(self._would_serve()) * STEP / HOUR
        return self.outcome

    def _reclaim(self) -> None:
        ledger, now, plans = self._ledger, self._now, self._ledger.plans()
        overdue = unused_pods(ledger, {"hub": Limits(LIMIT, evicts=True)}, now, self._find_unused)
        notices = {
            each.key: plans.reclaim_notices.get(each.key)
            or new_reclaim_notice(each, SETTINGS.reclaim_notice_seconds, now)
            for each in overdue
        }
        ledger.replace_plans(replace(plans, reclaim_notices=notices))
        hopeless = math.inf
        for job, pod in list(self._cluster.waiting.values()):
            if job.gpus < hopeless and not self._make_room(job, pod):
                hopeless = job.gpus

    def _make_room(self, job: Job, pod: Pod) -> bool:
        ledger, now, free = self._ledger, self._now, self._cluster.free
        nodes = sorted(nodes_with_other_victims(ledger, pod, now))
        options = {
            node: found for node in nodes if (found := choose_victims(ledger, pod, node, now))
        }
        if not options:
            return False
        node = min(options, key=lambda each: cost(options[each]))
        victims = [victim.uid for victim in options[node]]
        needed = 0 if max(free.values()) >= job.gpus else job.gpus - free[node]
        for name in victims:
            self._evict(name)
        if has_started := self._cluster.start(job.name, [node], now):
            self._note_start(job)
        self.outcome.not_needed += len(victims) - needed * has_started
        return True

    def _end_all_unused(self) -> None:
        needed = self._would_serve()
        for name in [each for names in self._long_unused().values() for each in names]:
            self.outcome.not_needed += name not in needed
            self._evict(name)
        for job in self._cluster.schedule(self._now):
            self._note_start(job)

    def _would_serve(self) -> list[str]:
        """The long unused notebooks that the waiting jobs could start in place of. By counting."""
        unused, free, needed = self._long_unused(), dict(self._cluster.free), []
        for job, _ in self._cluster.waiting.values():
            if nodes := [node for node in unused if free[node] + len(unused[node]) >= job.gpus]:
                node = max(nodes, key=free.__getitem__)
                needed += [unused[node].pop() for _ in range(job.gpus - free[node])]
                free[node] = max(0, free[node] - job.gpus)
        return needed

    def _long_unused(self) -> dict[str, list[str]]:
        """Past limit and notice, by node."""
        found: dict[str, list[str]] = {}
        for name, at in self._seen_use.items():
            pod = self._ledger.placed_pod(name)
            if pod and pod.node and self._now - at >= LIMIT + SETTINGS.reclaim_notice_seconds:
                found.setdefault(pod.node, []).append(name)
        return found

    def _find_unused(self, devices: Collection[Device], seconds: float) -> set[str]:
        names = (name for name, at in self._seen_use.items() if self._now - at >= seconds)
        pods = filter(None, map(self._ledger.placed_pod, names))
        uuids = {uuid for pod in pods if pod.assigned for uuid in pod.assigned.devices()}
        return {device.series for device in devices if device.uuid in uuids}

    def _note_start(self, job: Job) -> None:
        self._running[job.name] = job, self._now + job.seconds
        if job.namespace == "hub":
            self._notebooks[job.name] = Notebook(job.name, self._now - SETTINGS.max_lag_seconds)

    def _evict(self, name: str) -> None:
        self.outcome.evictions += 1
        self.outcome.at_work += self._notebooks[name].last_use(self._now) == self._now
        self._end(name)

    def _end(self, name: str) -> None:
        self._notebooks.pop(name, None)
        self._cluster.end(self._running.pop(name)[0], self._now)


def notebooks(days: float, seed: int) -> Iterator[Job]:
    """They hold their share of the GPUs from the start."""
    chance, now = random.Random(-seed), START
    for number in count():
        now += chance.expovariate(NOTEBOOK_SHARE * GPUS / LIFE) * (number > NOTEBOOK_SHARE * GPUS)
        if now > START + days * DAY:
            return
        yield Job(f"notebook-{seed}-{number}", 1, now, chance.expovariate(1 / LIFE), "hub")


def play(policy: str, run_times: Sequence[int], days: float, seed: int) -> Outcome:
    workload = [*jobs(run_times, "common", BATCH_LOAD, days, seed), *notebooks(days, seed)]
    return Simulation(policy).play(workload, days)


def run(pool: Executor, run_times: Sequence[int], seeds: Sequence[int], days: float) -> None:
    outcomes = {
        policy: [pool.submit(play, policy, run_times, days, seed) for seed in seeds]
        for policy in (NONE, RECLAIM, TIMER)
    }
    print("\n| Policy | GPU-hours unused while they would serve | Evicted | At work | Not needed |")
    print("|---" * 5 + "|")
    for policy, futures in outcomes.items():
        totals = map(sum, zip(*(astuple(each.result()) for each in futures), strict=True))
        print(f"| {policy} | {' | '.join(f'{total:,.0f}' for total in totals)} |")
