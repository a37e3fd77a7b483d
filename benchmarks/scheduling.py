"""Pods scheduled per second, by gpupin's scheduler and by the stock one in turn."""

import time

from benchmarks import fleet
from benchmarks.figures import report
from gpupin.model import keys
from gpupin.sources.meta import NamespacedObject
from gpupin.sources.watch import Table, Watch
from sandbox.cluster import Sandbox
from sandbox.pods import pod
from sandbox.processes import Process, wait_for
from sandbox.release import merged
from sandbox.telemetry import exposition


def run(runs: int, tiny: bool) -> None:
    nodes, pods = (10, 15) if tiny else (1000, 1500)
    with Sandbox(scrape_seconds=1 if tiny else 15) as sandbox:
        machines = fleet.machines(nodes)
        sandbox.exporter.render = exposition(machines, {}).__str__
        fleet.add_nodes(sandbox, machines)
        sandbox.plane.run_scheduler(fleet.UNTHROTTLED | {"percentageOfNodesToScore": 100})
        alone = fleet.UNTHROTTLED | {"leaderElection": {"leaderElect": False}}
        sandbox.release.install(
            merged(fleet.LEAN, {"scheduler": {"configuration": alone}}), quick=False
        )
        wait_for("readings", lambda: fleet.extender_metric(sandbox, "gpupin_unmeasured_nodes") == 0)
        stock = sandbox.plane.processes["kube-scheduler"]
        ours = sandbox.release.pods("scheduler")[0].processes

        def is_empty() -> bool:
            return fleet.extender_metric(sandbox, "gpupin_free_gpus") == 8 * nodes

        rates: tuple[list[float], list[float]] = ([], [])
        for _ in range(runs):
            wait_for("an empty ledger", is_empty)
            with fleet.frozen(stock):
                rates[0].append(_rate(sandbox, pods, ours["kube-scheduler"], keys.SCHEDULER_NAME))
            with fleet.frozen(*ours.values()):
                rates[1].append(_rate(sandbox, pods, stock, "default-scheduler"))
        report(f"Pods scheduled, {nodes:,} nodes", *rates, "/s", "0.55 or more")


def _rate(sandbox: Sandbox, count: int, scheduler: Process, name: str) -> float:
    """From the first bind to the last, of pods that were all created beforehand."""
    namespace = sandbox.namespace("bench", {keys.MODE: "off"})
    time.sleep(3)  # a thawed scheduler first catches up on what it missed
    bound: dict[str, float] = {}

    def note(found: NamespacedObject) -> None:
        bound.setdefault(found.key, time.monotonic())

    table = Table(
        namespace.path, NamespacedObject, note, str, list, {"fieldSelector": "spec.nodeName!="}
    )
    watch = Watch(sandbox.kube, table).start()
    with fleet.frozen(scheduler):
        manifests = (pod(f"job-{n}", gpus=1, schedulerName=name) for n in range(count))
        fleet.create_all(sandbox, namespace.path, manifests)
    wait_for("all pods to be bound", lambda: len(bound) == count, 300)
    watch.stop()
    fleet.delete_all(sandbox, namespace.path)
    return (count - 1) / (max(bound.values()) - min(bound.values()))
