"""How fast pods are scheduled, by gpupin's scheduler and by the stock one in turn."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from benchmarks import bare_extender, fleet
from benchmarks.figures import cpu_seconds, report, spread
from gpupin.model.cluster.selector_annotations import MODEL
from gpupin.model.formats import keys, stored_assignment
from gpupin.sources import dra
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.meta import NamespacedObject
from gpupin.sources.kube.watch import Table, Watch
from gpupin.sources.objects.nodes import NODES
from sandbox.cluster import Sandbox
from sandbox.hardware import A100, L4, Machine
from sandbox.pods import container, pod
from sandbox.processes import Process, wait_for
from sandbox.release import merged
from sandbox.telemetry import exposition

CATCH_UP_SECONDS = 3  # for a scheduler that was frozen
OURS, CEILING, STOCK = "gpupin", "the ceiling", "the stock scheduler"
PAUSED = ", with Prometheus paused"


class Race:
    """Pods are created while every scheduler is frozen. Then one scheduler is let go."""

    def __init__(self, sandbox: Sandbox, machines: Sequence[Machine], stack: ExitStack) -> None:
        self._sandbox, self._machines = sandbox, machines
        self.free_gpus = 8 * len(machines)  # when no pod runs
        self.namespace = sandbox.namespace("bench", {keys.MODE: "off"})
        ours = sandbox.release.pods("scheduler")[0].processes
        self._processes: dict[str, list[Process]] = {
            keys.SCHEDULER_NAME: [ours["kube-scheduler"], ours["extender"]],
            "default-scheduler": [sandbox.plane.processes["kube-scheduler"]],
            bare_extender.SCHEDULER_NAME: bare_extender.start(sandbox, stack),
        }
        self.cpu_ms: dict[str, float] = {}  # for each pod of the last run, by process

    def rate(
        self, scheduler: str, count: int, make: Callable[[str], Json], *paused: Process
    ) -> float:
        """Pods per second, until the last is bound."""
        manifests = [make(f"job-{n}") for n in range(count)]
        return count / max(self._bind_times(scheduler, manifests, count, *paused))

    def wait_behind(self, scheduler: str, count: int, make: Callable[[str], Json]) -> float:
        """Seconds until a pod is bound that is in the queue behind so many that do not fit."""
        too_large = [make(f"large-{n}") for n in range(count)]
        return self._bind_times(scheduler, [*too_large, pod("fits", gpus=1)], 1)[0]

    def _bind_times(
        self, scheduler: str, manifests: list[Json], expected: int, *paused: Process
    ) -> list[float]:
        sandbox, path = self._sandbox, self.namespace.path
        times: dict[str, float] = {}
        lacking: list[str] = []

        def note(found: NamespacedObject) -> None:
            times.setdefault(found.key, time.monotonic())
            if (
                scheduler == keys.SCHEDULER_NAME
                and stored_assignment.ANNOTATION not in found.annotations
            ):
                lacking.append(found.metadata.name)

        bound = Table(path, NamespacedObject, note, str, list, {"fieldSelector": "spec.nodeName!="})
        others = (p for name, each in self._processes.items() if name != scheduler for p in each)
        self._wait_for_an_empty_ledger(scheduler)
        with fleet.frozen(*others):
            time.sleep(CATCH_UP_SECONDS)
            watch = Watch(sandbox.kube, bound).start()
            with fleet.frozen(self._processes[scheduler][0]):
                *first, last = (
                    merged(m, {"spec": {"schedulerName": scheduler}}) for m in manifests
                )
                fleet.create_all(sandbox, path, first)
                self.namespace.create(last)
                wait_for("the pods' claims", self._have_their_claims, 300)
            started, before = time.monotonic(), self._cpu_seconds(scheduler)
            with fleet.frozen(*paused):
                wait_for("the pods to be bound", lambda: len(times) == expected, 600)
            spent = self._cpu_seconds(scheduler).items()
            self.cpu_ms = {name: 1000 * (now - before[name]) / expected for name, now in spent}
            watch.stop()
            fleet.delete_all(sandbox, path)
        if lacking:
            raise RuntimeError(f"pod {lacking[0]} was bound with no assignment")
        return [at - started for at in times.values()]

    def _cpu_seconds(self, scheduler: str) -> dict[str, float]:
        plane, (own, *extenders) = self._sandbox.plane.processes, self._processes[scheduler]
        groups = {
            "kube-scheduler": [own],
            "The extender": extenders,
            "API server and etcd": [plane["kube-apiserver"], plane["etcd"]],
            "Prometheus": [self._sandbox.prometheus.process],
        }
        return {name: sum(cpu_seconds(p.pid) for p in each) for name, each in groups.items()}

    def _wait_for_an_empty_ledger(self, scheduler: str) -> None:
        def is_empty() -> bool:
            free = fleet.extender_metric(self._sandbox, "gpupin_free_gpus")
            unmeasured = fleet.extender_metric(self._sandbox, "gpupin_unmeasured_nodes")
            return (free, unmeasured) == (self.free_gpus, 0)

        if scheduler == keys.SCHEDULER_NAME:
            wait_for("an empty ledger", is_empty)

    def _have_their_claims(self) -> bool:
        waiting = (p for p in self.namespace.pods() if "resourceClaims" in p["spec"])
        return all("resourceClaimStatuses" in each["status"] for each in waiting)

    @contextmanager
    def with_dra(self) -> Iterator[None]:
        """The same GPUs, as NVIDIA's DRA driver would publish them."""
        fleet.create_all(self._sandbox, dra.SLICES, (m.resource_slice() for m in self._machines))
        yield
        fleet.delete_all(self._sandbox, dra.SLICES)


def run(runs: int, tiny: bool) -> None:
    nodes, pods, choosy, backlog = (4, 6, 4, 4) if tiny else (1000, 1500, 300, 1000)
    with Sandbox(scrape_seconds=1 if tiny else 15) as sandbox, ExitStack() as stack:
        machines = mixed_machines(nodes)
        race = prepare(sandbox, machines, stack)
        ours, stock = keys.SCHEDULER_NAME, "default-scheduler"
        rates: dict[str, list[float]] = defaultdict(list)
        cpu_ms: dict[str, list[dict[str, float]]] = defaultdict(list)
        model_rates, waits = [], []
        for _ in range(runs):
            prometheus, bare = [sandbox.prometheus.process], bare_extender.SCHEDULER_NAME
            # The machine's speed drifts, so gpupin runs right before and after the baseline.
            for name, scheduler, paused in (
                (CEILING, bare, []),
                (OURS, ours, []),
                (STOCK, stock, []),
                # In a real cluster, the extender's polls do not take the scheduler's CPUs.
                (OURS + PAUSED, ours, prometheus),
                (CEILING + PAUSED, bare, prometheus),
            ):
                rates[name].append(race.rate(scheduler, pods, _any_gpu, *paused))
                cpu_ms[name].append(race.cpu_ms)
            waits.append(
                [
                    race.wait_behind(ours, backlog, _five_l4s),
                    race.wait_behind(stock, backlog, lambda name: pod(name, gpus=9)),
                ]
            )
            by_selector = race.rate(ours, choosy, _one_l4)
            with race.with_dra():
                model_rates.append([by_selector, race.rate(stock, choosy, _one_l4_by_claim)])
    for name in (OURS, CEILING, OURS + PAUSED, CEILING + PAUSED):
        report(f"Pods scheduled, {nodes:,} nodes: {name}", rates[name], rates[STOCK], "/s")
    for name, pairs, unit in (
        ("Pods that choose a model, against DRA claims", model_rates, "/s"),
        (f"Wait of a pod behind {backlog:,} that do not fit", waits, " s"),
    ):
        report(name, [pair[0] for pair in pairs], [pair[1] for pair in pairs], unit)
    for process in cpu_ms[OURS][0]:
        cells = (
            spread([each[process] for each in cpu_ms[name]], " ms")
            for name in (OURS, CEILING, STOCK)
        )
        print(f"| CPU per pod of gpupin, the ceiling and stock: {process} | {' | '.join(cells)} |")


def mixed_machines(count: int) -> list[Machine]:
    return [Machine(f"node-{n:04}").add(A100, 4).add(L4, 4) for n in range(count)]


def prepare(sandbox: Sandbox, machines: list[Machine], stack: ExitStack) -> Race:
    sandbox.exporter.render = exposition(machines, {}).__str__
    fleet.create_all(sandbox, NODES, map(fleet.node_with_relay, machines))
    sandbox.plane.run_scheduler(fleet.UNTHROTTLED | {"percentageOfNodesToScore": 100})
    alone = fleet.UNTHROTTLED | {"leaderElection": {"leaderElect": False}}
    values = merged(fleet.LEAN, {"scheduler": {"configuration": alone}})
    sandbox.release.install(values, quick=False)
    race = Race(sandbox, machines, stack)
    device_class = {"metadata": {"name": keys.DRA_GPU_CLASS}, "spec": {}}
    sandbox.kube.create(f"{dra.API}/deviceclasses", device_class)
    is_l4 = f"device.attributes['{keys.DRA_DRIVER}'].productName == '{L4.model}'"
    wanted = {"deviceClassName": keys.DRA_GPU_CLASS, "selectors": [{"cel": {"expression": is_l4}}]}
    claim = {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": wanted}]}}}
    templates = f"{dra.API}/namespaces/{race.namespace.name}/resourceclaimtemplates"
    sandbox.kube.create(templates, {"metadata": {"name": "l4"}, "spec": claim})
    return race


def _any_gpu(name: str) -> Json:
    return pod(name, gpus=1)


def _one_l4(name: str) -> Json:
    return pod(name, gpus=1, annotations={MODEL: "L4"})


def _five_l4s(name: str) -> Json:
    """Every node passes the scheduler's own filters, so that only the extender can refuse it."""
    return pod(name, gpus=5, annotations={MODEL: "L4"})


def _one_l4_by_claim(name: str) -> Json:
    return pod(
        name,
        containers=[container(resources={"claims": [{"name": "gpu"}]})],
        resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "l4"}],
        tolerations=[{"key": keys.GPU_TAINT, "operator": "Exists"}],
    )
