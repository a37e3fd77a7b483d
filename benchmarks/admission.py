"""Creating pinned pods through gpupin's webhook, and through two that decide nothing."""

import base64
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks import fleet
from benchmarks.figures import cpu_seconds, report
from certs.files import write_mutual_tls
from certs.managed import WEBHOOK_CONFIGURATIONS
from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from sandbox.cluster import Sandbox
from sandbox.kubelets import POD_ADDRESSES
from sandbox.pods import pod
from sandbox.processes import Process, free_port, wait_for

BYSTANDERS = ("kube-scheduler", "kube-controller-manager")
CLIENTS = 32
ROUNDS = 4  # short turns within a run, so that the machine's drift hits both sides alike


@dataclass
class Side:
    """One webhook's figures in one run. With no address, no webhook is called."""

    address: str | None
    server: Process | None = None
    patches: bool = False
    latencies_ms: list[float] = field(default_factory=list)
    created: int = 0
    seconds: float = 0
    api_cpu: float = 0
    server_cpu: float = 0


Figure = Callable[[Side, Side], float]


class Creator:
    def __init__(self, sandbox: Sandbox, uuids: list[str], tiny: bool) -> None:
        self.failures = 0
        self.path = sandbox.namespace("bench").path
        self._sandbox, self._uuids = sandbox, uuids
        self._singles, self._burst = (5, 32) if tiny else (60, 400)

    def take_turn(self, side: Side) -> None:
        side.latencies_ms += map(self._create, range(self._singles))
        if side.server:
            api = self._sandbox.plane.processes["kube-apiserver"]
            before = (time.perf_counter(), cpu_seconds(api.pid), cpu_seconds(side.server.pid))
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(self._create, range(self._singles, self._singles + self._burst)))
            side.seconds += time.perf_counter() - before[0]
            side.api_cpu += cpu_seconds(api.pid) - before[1]
            side.server_cpu += cpu_seconds(side.server.pid) - before[2]
            side.created += self._burst
        fleet.delete_all(self._sandbox, self.path)

    def _create(self, number: int) -> float:
        manifest = pod(f"p{number}", pin=self._uuids[number % len(self._uuids)])
        started = time.perf_counter()
        try:
            self._sandbox.kube.create(self.path, manifest, timeout=60)
        except ApiError:
            self.failures += 1
        return 1000 * (time.perf_counter() - started)


def run(runs: int, tiny: bool) -> None:
    with Sandbox() as sandbox, ExitStack() as stack:
        machines = fleet.machines(5 if tiny else 50)
        fleet.add_nodes(sandbox, machines)
        uuids = [uuid for machine in machines for uuid in machine.uuids]
        tls = _install(sandbox)
        (webhook,) = sandbox.release.pods("webhook")
        ours, nothing = "{}:{}".format(*webhook.address("https")), f"127.0.0.1:{free_port()}"
        command = [sys.executable, "-m", "benchmarks.do_nothing", nothing, "tls.crt", "tls.key"]
        baseline = Process(command, tls / "baseline.log", fleet.MODULE_PATH)
        stack.callback(baseline.stop)
        creator = Creator(sandbox, uuids, tiny)
        bystanders = map(sandbox.plane.processes.__getitem__, BYSTANDERS)
        schedulers = sandbox.release.pods("scheduler")[0].processes.values()
        stack.enter_context(fleet.frozen(*bystanders, *schedulers))

        results = []
        for _ in range(runs):
            sides = {
                "ours": Side(ours, webhook.processes["webhook"], patches=True),
                "nothing": Side(nothing, baseline),
                "canned": Side(f"{nothing}/canned", baseline, patches=True),
                "absent": Side(None),
            }
            results.append(sides)
            for turn in range(1 if tiny else ROUNDS):
                for side in list(sides.values())[:: -1 if turn % 2 else 1]:
                    _point_at(sandbox, creator.path, side, pod(pin=uuids[0]))
                    creator.take_turn(side)
    _report(results, creator.failures)


def _report(results: list[dict[str, Side]], failures: int) -> None:
    def row(name: str, figure: Figure, unit: str, against: str = "canned") -> None:
        mine, theirs = (
            [figure(sides[key], sides["absent"]) for sides in results] for key in ("ours", against)
        )
        report(name, mine, theirs, unit)

    def rate(side: Side, absent: Side) -> float:
        return side.created / side.seconds

    def added(side: Side, absent: Side) -> float:
        return median(side.latencies_ms) - median(absent.latencies_ms)

    created = f"Pinned pods created, {CLIENTS} clients ({failures} failed)"
    row(f"{created}, against a canned patch", rate, "/s")
    row("The same, against a webhook that does nothing", rate, "/s", against="nothing")
    row("Median added to one creation, against a canned patch", added, " ms")
    row("The API server's CPU per pod", lambda side, _: 1000 * side.api_cpu / side.created, " ms")
    row("The webhook's CPU per pod", lambda side, _: 1000 * side.server_cpu / side.created, " ms")


def _install(sandbox: Sandbox) -> Path:
    """With a certificate for the pods' addresses, so that no Service stand-in is measured."""
    directory = sandbox.directory / "tls"
    hosts = ["127.0.0.1", *(f"{sandbox.plane.network}.{last}" for last in POD_ADDRESSES)]
    files = write_mutual_tls(directory, hosts, timedelta(days=1))
    sandbox.namespace("gpupin")
    data = {path.name: base64.b64encode(path.read_bytes()).decode() for path in files}
    sandbox.kube.create(
        "/api/v1/namespaces/gpupin/secrets", {"metadata": {"name": "tls"}, "data": data}
    )
    own = {"source": "secret", "secretName": "tls", "caBundle": (directory / "ca.crt").read_text()}
    sandbox.release.install(fleet.LEAN | {"certificates": own}, quick=False)
    return directory


def _point_at(sandbox: Sandbox, path: str, side: Side, probe: Json) -> None:
    """Send the chart's own rules to this side's address, or to nowhere."""
    address = side.address
    for collection, route in zip(WEBHOOK_CONFIGURATIONS, ("mutate", "validate"), strict=True):
        webhooks = sandbox.kube.get(f"{collection}/gpupin")["webhooks"]
        for webhook in webhooks:
            webhook["objectSelector"] = {} if address else {"matchLabels": {"no-pod": "has-this"}}
            if address:
                bundle = webhook["clientConfig"]["caBundle"]
                webhook["clientConfig"] = {"url": f"https://{address}/{route}", "caBundle": bundle}
        sandbox.kube.patch(f"{collection}/gpupin", {"webhooks": webhooks})
    time.sleep(0.5)  # the API server takes each of the two up in its own time

    def is_switched() -> bool:
        created = sandbox.kube.create(path, probe, {"dryRun": "All"})
        return bool(created["spec"]["schedulerName"] == keys.SCHEDULER_NAME) == side.patches

    wait_for("the switch of webhooks", is_switched)
