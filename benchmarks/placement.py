"""What placement gains: one seeded stream of jobs, on each of three schedulers."""

import heapq
import random
import time
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks import fleet
from benchmarks.chart import bar_chart
from benchmarks.figures import spread
from gpupin.model import keys
from gpupin.sources.kube import Json
from sandbox.cluster import Sandbox
from sandbox.hardware import Machine
from sandbox.namespace import Namespace
from sandbox.pods import container, pod, waits_because
from sandbox.processes import wait_for

SIZES = {1: 0.45, 2: 0.25, 4: 0.15, 8: 0.15}
LOAD = 0.6  # of all GPUs, if every job started
PACKING = {"type": "MostAllocated", "resources": [{"name": keys.GPU_RESOURCE, "weight": 1}]}
PROFILES = [
    {"schedulerName": "default-scheduler"},
    {
        "schedulerName": "packer",
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": PACKING}}],
    },
]
SCHEDULERS = {
    "gpupin": keys.SCHEDULER_NAME,
    "stock": "default-scheduler",
    "stock, MostAllocated": "packer",
}
MEASURES = (
    "Pods put on a node with too few free GPUs",
    "Pods handed a GPU in outside use",
    "8-GPU jobs that start at once on free GPUs",
)


def run(runs: int, tiny: bool, chart: Path | None = None) -> None:
    machines, jobs = (fleet.machines(4), 12) if tiny else (fleet.machines(25), 400)
    results: dict[str, list[tuple[float, ...]]] = {name: [] for name in SCHEDULERS}
    with Sandbox() as sandbox:
        sandbox.kubelets.machines.update({machine.name: machine for machine in machines})
        fleet.add_nodes(sandbox, machines)
        sandbox.plane.run_scheduler(fleet.UNTHROTTLED | {"profiles": PROFILES})
        sandbox.release.install(fleet.LEAN)
        namespace = sandbox.namespace("bench", {keys.MODE: "off"})
        uuids = [uuid for machine in machines for uuid in machine.uuids]
        for seed in range(runs):
            busy = random.Random(seed).sample(uuids, len(uuids) // 10)
            for outside_use in ([], busy):
                sandbox.kubelets.outside_use = dict.fromkeys(outside_use, 80)
                _wait_for_free(sandbox, len(uuids) - len(outside_use))
            for name, scheduler in SCHEDULERS.items():
                results[name].append(_play(sandbox, namespace, machines, scheduler, seed, jobs))

    print(f"\n| Scheduler | {' | '.join(MEASURES)} |\n|---|---|---|---|")
    columns = {name: list(zip(*rows, strict=True)) for name, rows in results.items()}
    for name, column in columns.items():
        print(f"| {name} | {' | '.join(spread(values, '%') for values in column)} |")
    if chart:
        panels = {
            m: {name: median(c[at]) for name, c in columns.items()} for at, m in enumerate(MEASURES)
        }
        chart.write_text(bar_chart(panels))


def _wait_for_free(sandbox: Sandbox, free: int) -> None:
    def is_there() -> bool:
        return (
            fleet.extender_metric(sandbox, "gpupin_free_gpus") == free
            and fleet.extender_metric(sandbox, "gpupin_foreign_gpus")
            == len(sandbox.kubelets.outside_use)
            and fleet.extender_metric(sandbox, "gpupin_unmeasured_nodes") == 0
        )

    wait_for("readings", is_there)


def _play(
    sandbox: Sandbox,
    namespace: Namespace,
    machines: list[Machine],
    scheduler: str,
    seed: int,
    jobs: int,
) -> tuple[float, ...]:
    """One job arrives per step. One that cannot start at once leaves."""
    dice = random.Random(seed)
    mean_life = LOAD * 8 * len(machines) / sum(size * share for size, share in SIZES.items())
    outside_use = set(sandbox.kubelets.outside_use)
    idle = {machine.name: set(machine.uuids) - outside_use for machine in machines}
    ends: list[tuple[float, str, str, set[str]]] = []
    totals: Counter[str] = Counter()
    for step in range(jobs):
        while ends and ends[0][0] <= step:
            _, name, node, picked = heapq.heappop(ends)
            fleet.delete_all(sandbox, f"{namespace.path}/{name}")
            idle[node] |= picked - outside_use
        name, life = f"job-{step}", dice.expovariate(1 / mean_life)
        (size,) = dice.choices(list(SIZES), list(SIZES.values()))
        limits = {keys.GPU_RESOURCE: str(size), "cpu": str(6 * size), "memory": f"{48 * size}Gi"}
        main = container(resources={"limits": limits})
        namespace.create(pod(name, gpus=size, containers=[main], schedulerName=scheduler))
        found = _outcome(namespace, name)
        totals["large"] += size == 8
        if node := found["spec"].get("nodeName"):
            picked = set(sandbox.kubelets.workloads[found["metadata"]["uid"]].picked)
            totals.update(
                placed=1, misplaced=len(idle[node]) < size, hit=bool(picked & outside_use)
            )
            totals["started"] += size == 8 == len(idle[node])
            idle[node] -= picked
            heapq.heappush(ends, (step + life, name, node, picked))
        else:
            fleet.delete_all(sandbox, f"{namespace.path}/{name}")
    fleet.delete_all(sandbox, namespace.path)
    shares = (("misplaced", "placed"), ("hit", "placed"), ("started", "large"))
    return tuple(100 * totals[part] / max(1, totals[whole]) for part, whole in shares)


def _outcome(namespace: Namespace, name: str) -> Json:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        time.sleep(0.005)
        found = namespace.get(name)
        if found["status"]["phase"] == "Running" or "nodes are available" in waits_because(found):
            return found
    raise TimeoutError(f"no scheduler took up {name}")
