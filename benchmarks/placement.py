"""What placement gains: one seeded stream of jobs, on each scheduler, with and without relays."""

import heapq
import random
import time
from collections import Counter
from statistics import median

from benchmarks import fleet
from benchmarks.figures import Panels, spread
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import NODES
from sandbox.cluster import Sandbox
from sandbox.hardware import Machine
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
WITH_RELAY, WITHOUT_RELAY = "gpupin, with the relay", "gpupin, without it"
STOCK = {"stock, MostAllocated": "packer", "stock": "default-scheduler"}
MEASURES = (
    "Pods put on a node with too few free GPUs",
    "Pods handed a GPU in outside use",
    "8-GPU jobs that start at once on free GPUs",
)
# No further pod has started for this long, so none will. The relay takes up to 4 s to hide a GPU.
QUIET_SECONDS = 8


def run(runs: int, tiny: bool) -> Panels:
    machines, jobs = (fleet.machines(2), 8) if tiny else (fleet.machines(25), 400)
    results: dict[str, list[tuple[float, ...]]] = {
        name: [] for name in (WITH_RELAY, WITHOUT_RELAY, *STOCK)
    }
    stranded = {}
    with Sandbox() as sandbox:
        cluster = Cluster(sandbox, machines)
        for ours, others in ((WITHOUT_RELAY, STOCK), (WITH_RELAY, {})):
            if ours == WITH_RELAY:
                cluster.enable_relays()
            for seed in range(runs):
                cluster.set_outside_use(seed)
                for name, scheduler in {ours: keys.SCHEDULER_NAME, **others}.items():
                    results[name].append(cluster.play(scheduler, seed, jobs))
            stranded[ours] = cluster.stranded_by_pins(1 if tiny else QUIET_SECONDS)

    stranded_title = "Idle GPUs that no ordinary pod can get, with a pin on every second node"
    print(f"\n| Scheduler | {' | '.join(MEASURES)} | {stranded_title} |\n|---|---|---|---|---|")
    columns = {name: list(zip(*rows, strict=True)) for name, rows in results.items()}
    for name, column in columns.items():
        figures = " | ".join(spread(values, "%") for values in column)
        print(f"| {name} | {figures} | {stranded.get(name, '')} |")
    return {
        measure: {name: median(column[at]) for name, column in columns.items()}
        for at, measure in enumerate(MEASURES)
        if at
    }


class Cluster:
    def __init__(self, sandbox: Sandbox, machines: list[Machine]) -> None:
        self._sandbox, self._machines = sandbox, machines
        self._uuids = [uuid for machine in machines for uuid in machine.uuids]
        self._has_relays = False
        sandbox.kubelets.machines.update({machine.name: machine for machine in machines})
        fleet.add_nodes(sandbox, machines)
        sandbox.plane.run_scheduler(fleet.UNTHROTTLED | {"profiles": PROFILES})
        sandbox.release.install(fleet.LEAN)
        self._namespace = sandbox.namespace("bench", {keys.MODE: "off"})

    def enable_relays(self) -> None:
        for machine in self._machines:
            labels = {keys.RELAY_LABEL: keys.EXACT_MODE}
            self._sandbox.kube.patch(f"{NODES}/{machine.name}", {"metadata": {"labels": labels}})
        self._has_relays = True

    def set_outside_use(self, seed: int) -> None:
        self._set_busy([])
        self._set_busy(random.Random(seed).sample(self._uuids, len(self._uuids) // 10))

    def play(self, scheduler: str, seed: int, jobs: int) -> tuple[float, ...]:
        """One job arrives per step. One that cannot start at once leaves."""
        kubelets, path, dice = self._sandbox.kubelets, self._namespace.path, random.Random(seed)
        mean_life = LOAD * len(self._uuids) / sum(size * share for size, share in SIZES.items())
        outside_use = set(kubelets.outside_use)
        idle = {machine.name: set(machine.uuids) - outside_use for machine in self._machines}
        ends: list[tuple[float, str, str, set[str]]] = []
        totals: Counter[str] = Counter()
        for step in range(jobs):
            while ends and ends[0][0] <= step:
                _, name, node, picked = heapq.heappop(ends)
                self._end(name, node)
                idle[node] |= picked - outside_use
            name, life = f"job-{step}", dice.expovariate(1 / mean_life)
            (size,) = dice.choices(list(SIZES), list(SIZES.values()))
            found = self._submit(name, size, scheduler)
            totals["large"] += size == 8
            if node := found["spec"].get("nodeName"):
                picked = set(kubelets.workloads[found["metadata"]["uid"]].picked)
                misplaced, hit = len(idle[node]) < size, bool(picked & outside_use)
                totals.update(placed=1, misplaced=misplaced, hit=hit)
                totals["started"] += size == 8 == len(idle[node])
                idle[node] -= picked
                heapq.heappush(ends, (step + life, name, node, picked))
            else:
                fleet.delete_all(self._sandbox, f"{path}/{name}")
        fleet.delete_all(self._sandbox, path)
        shares = (("misplaced", "placed"), ("hit", "placed"), ("started", "large"))
        return tuple(100 * totals[part] / max(1, totals[whole]) for part, whole in shares)

    def stranded_by_pins(self, quiet_seconds: float) -> str:
        """Pin a GPU of every second node, and ask for all the others, one to a pod."""
        self._set_busy([])
        team = self._sandbox.namespace("pins")
        pins = [machine.uuids[0] for machine in self._machines[::2]]
        for number, uuid in enumerate(pins):
            team.create(pod(f"pin-{number}", pin=uuid))
        wait_for("the pins to run", lambda: len(team.running()) == len(pins))
        idle = len(self._uuids) - len(pins)
        fleet.create_all(self._sandbox, team.path, (pod(f"any-{n}", gpus=1) for n in range(idle)))
        before = None
        while before != (running := len(team.running())):
            before = running
            time.sleep(quiet_seconds)
        if collisions := self._sandbox.kubelets.double_booked:
            raise RuntimeError(f"these devices had two holders: {collisions}")
        fleet.delete_all(self._sandbox, team.path)
        return f"{len(self._uuids) - running} of {idle}"

    def _set_busy(self, uuids: list[str]) -> None:
        self._sandbox.kubelets.outside_use = dict.fromkeys(uuids, 80)
        free = len(self._uuids) - len(uuids)
        wanted = {"free_gpus": free, "foreign_gpus": len(uuids), "unmeasured_nodes": 0}

        def has_read_it() -> bool:
            found = (fleet.extender_metric(self._sandbox, f"gpupin_{name}") for name in wanted)
            return list(found) == list(wanted.values())

        def relays_have_hidden_it() -> bool:
            offers = [node["status"]["allocatable"] for node in self._sandbox.kube.items(NODES)]
            behind_relays = (each for each in offers if each.get(keys.RELAY_RESOURCE))
            return sum(int(each[keys.GPU_RESOURCE]) for each in behind_relays) == free

        if self._has_relays:
            wait_for("the relays", relays_have_hidden_it)
        wait_for("readings", has_read_it)

    def _submit(self, name: str, size: int, scheduler: str) -> Json:
        """The pod, once it runs or has been turned down."""
        limits = {keys.GPU_RESOURCE: str(size), "cpu": str(6 * size), "memory": f"{48 * size}Gi"}
        main = container(resources={"limits": limits})
        self._namespace.create(pod(name, gpus=size, containers=[main], schedulerName=scheduler))

        def outcome() -> Json | None:
            found = self._namespace.get(name)
            is_running = found["status"]["phase"] == "Running"
            return found if is_running or "nodes are available" in waits_because(found) else None

        return wait_for(f"a scheduler to take up {name}", outcome, poll_seconds=0.005)

    def _end(self, name: str, node: str) -> None:
        """A step stands for minutes, so the node's relay gets the moment that it takes to tell."""
        uid = self._namespace.get(name)["metadata"]["uid"]
        fleet.delete_all(self._sandbox, f"{self._namespace.path}/{name}")

        def has_told() -> bool:
            annotations = self._sandbox.kube.get(f"{NODES}/{node}")["metadata"]["annotations"]
            return uid not in annotations.get(keys.RELAY_STATUS, "")

        wait_for(f"the relay of {node}", has_told, poll_seconds=0.02)
