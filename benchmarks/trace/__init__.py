"""Packing on Alibaba's GPU trace: gpupin, FGD and MostAllocated, on the same nodes and jobs."""

from itertools import product
from pathlib import Path
from statistics import mean

from benchmarks.figures import Panels
from benchmarks.trace.baselines import Fgd, MostAllocated, OnlyLargeJobs
from benchmarks.trace.data import POD_LISTS, read_hosts, read_jobs
from benchmarks.trace.extender import Gpupin
from benchmarks.trace.simulation import Outcome, play, sample_hosts

POLICIES = {"gpupin, with the relay": Gpupin, "FGD": Fgd, "stock, MostAllocated": MostAllocated}
ROWS = POLICIES | {"The ceiling: every smaller job is turned away": OnlyLargeJobs}
OUTSIDE_USE = (0, 0.1)
FIRST_SEED, SEEDS_PER_RUN = 200, 8  # the ranking was tuned on lower seeds


def run(runs: int, tiny: bool, folder: Path) -> Panels:
    hosts, workloads = read_hosts(folder), {name: read_jobs(folder, name) for name in POD_LISTS}
    outcomes: dict[tuple[str, str], list[Outcome]] = {}
    seeds = range(FIRST_SEED, FIRST_SEED + (1 if tiny else SEEDS_PER_RUN * runs))
    for seed, share in product(seeds, OUTSIDE_USE):
        sample = sample_hosts(hosts, seed, max(1, len(hosts) // 10) if tiny else 4, share)
        for (pod_list, workload), (name, policy) in product(workloads.items(), ROWS.items()):
            outcome = play(policy, sample, workload, seed)
            for column in (pod_list, "All"):
                outcomes.setdefault((name, column), []).append(outcome)

    def allocated(name: str, column: str) -> float:
        return mean(each.allocated for each in outcomes[name, column])

    def cell(name: str, column: str) -> str:
        started = sum(each.large_started for each in outcomes[name, column])
        jobs = sum(each.large_jobs for each in outcomes[name, column])
        return f"{allocated(name, column):.1f}% / {started:,} of {jobs:,}"

    columns = ("All", *POD_LISTS)
    print(f"\n| GPUs allocated / 8-GPU jobs started | {' | '.join(columns)} |")
    print("|---" * (1 + len(columns)) + "|")
    for name in ROWS:
        print(f"| {name} | {' | '.join(cell(name, column) for column in columns)} |")
    ours, *others = POLICIES
    for other in others:
        pairs = zip(outcomes[ours, "All"], outcomes[other, "All"], strict=True)
        leads = [mine.large_started - theirs.large_started for mine, theirs in pairs]
        print(
            f"\nAgainst {other}, gpupin starts more 8-GPU jobs in {sum(n > 0 for n in leads)} "
            f"of {len(leads)} simulations, and fewer in {sum(n < 0 for n in leads)}."
        )
    return {
        "GPUs allocated on Alibaba's trace": {name: allocated(name, "All") for name in POLICIES}
    }
