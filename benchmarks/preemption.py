"""What preemption costs: needless victims, pods that do not start, and the time until they do."""

import itertools
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from benchmarks import fleet
from benchmarks.figures import percentile
from gpupin.errors import GpupinError
from gpupin.model.cluster.selector_annotations import ONE_OF
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.meta import NamespacedObject
from gpupin.sources.kube.watch import Table, Watch
from gpupin.sources.objects.nodes import NODES
from sandbox.cluster import Sandbox
from sandbox.hardware import Machine
from sandbox.namespace import Namespace
from sandbox.pods import pod
from sandbox.processes import wait_for
from sandbox.release import merged

CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
START_SECONDS = 120  # a pod that has not started by then counts as one that did not
# An eviction that comes after the last pod has started must be counted too.
QUIET_SECONDS = 2

# Makes a preemptor from its name and a GPU of its own, and says how many pods must go for it.
Kind = Callable[[str, str], tuple[Json, int]]
KINDS: dict[str, Kind] = {
    "a request of 1 GPU": lambda name, uuid: (pod(name, gpus=1), 1),
    "a request of 2": lambda name, uuid: (pod(name, gpus=2), 2),
    "a pin": lambda name, uuid: (pod(name, pin=uuid), 1),
    "a selector of one GPU": lambda name, uuid: (pod(name, gpus=1, annotations={ONE_OF: uuid}), 1),
}


@dataclass
class Outcome:
    seconds: list[float] = field(default_factory=list)  # from creation to start
    not_started: int = 0
    victims: int = 0
    needless: int = 0

    def row(self, name: str) -> str:
        times = f"{median(self.seconds):.1f} s | {percentile(self.seconds, 0.95):.1f} s"
        pods = len(self.seconds) + self.not_started
        return (
            f"| {name} | {pods} | {self.victims} | {self.needless} | {self.not_started} | {times} |"
        )


def run(tiny: bool) -> None:
    machines, waves, at_once = (fleet.machines(2), 1, 2) if tiny else (fleet.machines(5), 5, 10)
    with Sandbox() as sandbox:
        _prepare(sandbox, machines)
        print("\n| Preemptor | Pods | Victims | Needless | Not started | Median | p95 |")
        print("|---|---|---|---|---|---|---|")
        ours = Contest(sandbox, machines, sandbox.namespace("ours"), with_pins=True)
        for name, kind in KINDS.items():
            print(ours.play(kind, waves, at_once).row(f"gpupin: {name}"), flush=True)
        ours.namespace.clear()
        namespace = sandbox.namespace("stock", {keys.MODE: keys.MODE_OFF})
        stock = Contest(sandbox, machines, namespace, with_pins=False)
        for name, kind in list(KINDS.items())[:2]:
            print(stock.play(kind, waves, at_once).row(f"stock: {name}"), flush=True)


def _prepare(sandbox: Sandbox, machines: list[Machine]) -> None:
    sandbox.kubelets.machines.update({machine.name: machine for machine in machines})
    fleet.add_nodes(sandbox, machines)
    sandbox.kube.create(CLASSES, {"metadata": {"name": "high"}, "value": 1000})
    sandbox.release.install(fleet.LEAN | {"maxEvictionsPerMinute": 10_000}, quick=False)
    labels = {"metadata": {"labels": {keys.RELAY_LABEL: keys.EXACT_MODE}}}
    for machine in machines:
        sandbox.kube.patch(f"{NODES}/{machine.name}", labels)

    def relays_are_up() -> bool:
        nodes = (sandbox.kube.get(f"{NODES}/{machine.name}") for machine in machines)
        return all(keys.RELAY_RESOURCE in node["status"]["allocatable"] for node in nodes)

    wait_for("the relays", relays_are_up)


class Contest:
    """Every GPU has a low pod of its own, so each that a preemptor asks for costs one victim."""

    def __init__(
        self, sandbox: Sandbox, machines: list[Machine], namespace: Namespace, *, with_pins: bool
    ) -> None:
        self._sandbox, self._machines, self.namespace = sandbox, machines, namespace
        self._with_pins, self._dice, self._numbers = with_pins, random.Random(0), itertools.count()

    def play(self, kind: Kind, waves: int, at_once: int) -> Outcome:
        outcome = Outcome()
        for _ in range(waves):
            self._fill()
            self._wave(kind, at_once, outcome)
        return outcome

    def _idle(self) -> list[str]:
        return sorted(uuid for each in self._machines for uuid in self._sandbox.kubelets.idle(each))

    def _fill(self) -> None:
        idle = self._idle()
        pinned = self._dice.sample(idle, len(idle) // 4 if self._with_pins else 0)
        pins = [pod(self._name("low"), pin=uuid) for uuid in pinned]
        requests = [pod(self._name("low"), gpus=1) for _ in range(len(idle) - len(pins))]
        for manifests in (pins, requests):
            fleet.create_all(self._sandbox, self.namespace.path, manifests)
            wait_for("the low pods", self._all_run)
        time.sleep(QUIET_SECONDS)

    def _all_run(self) -> bool:
        return all(each["status"]["phase"] == "Running" for each in self.namespace.pods())

    def _wave(self, kind: Kind, at_once: int, outcome: Outcome) -> None:
        path, low = self.namespace.path, set(self.namespace.running())
        uuids = self._dice.sample([uuid for each in self._machines for uuid in each.uuids], at_once)
        created: dict[str, float] = {}
        started: dict[str, float] = {}
        needs: dict[str, int] = {}

        def note(found: NamespacedObject) -> None:
            started.setdefault(found.metadata.name, time.monotonic())

        running = {"fieldSelector": "status.phase=Running"}
        watch = Watch(self._sandbox.kube, Table(path, NamespacedObject, note, str, list, running))
        watch.start()
        for uuid in uuids:
            name = self._name("high")
            manifest, needs[name] = kind(name, uuid)
            created[name] = time.monotonic()
            self.namespace.create(merged(manifest, {"spec": {"priorityClassName": "high"}}))
        try:
            wait_for("the preemptors", lambda: created.keys() <= started.keys(), START_SECONDS)
        except GpupinError:
            outcome.not_started += len(created.keys() - started.keys())
        watch.stop()
        time.sleep(QUIET_SECONDS)
        victims = len(low - set(self.namespace.running()))
        outcome.seconds += [started[name] - at for name, at in created.items() if name in started]
        outcome.victims += victims
        outcome.needless += victims - sum(needs[name] for name in needs.keys() & started.keys())
        for name in created:
            self.namespace.delete(name)

    def _name(self, prefix: str) -> str:
        return f"{prefix}-{next(self._numbers)}"
