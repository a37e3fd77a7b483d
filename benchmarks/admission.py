"""Creating pinned pods through gpupin's webhook, and through one that does nothing."""

import base64
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from statistics import median

from benchmarks import fleet
from benchmarks.figures import report
from certs.files import write_mutual_tls
from certs.managed import WEBHOOK_CONFIGURATIONS
from gpupin.errors import ApiError
from gpupin.model import keys
from gpupin.sources.kube import Json
from sandbox.cluster import Sandbox
from sandbox.kubelets import POD_ADDRESSES
from sandbox.pods import pod
from sandbox.processes import Process, free_port, wait_for

CLIENTS = 32


def run(runs: int, tiny: bool) -> None:
    burst, singles = (32, 5) if tiny else (1000, 200)
    with Sandbox() as sandbox:
        machines = fleet.machines(5 if tiny else 50)
        fleet.add_nodes(sandbox, machines)
        uuids = [uuid for machine in machines for uuid in machine.uuids]
        tls = _install(sandbox)
        ours = "{}:{}".format(*sandbox.release.pods("webhook")[0].address("https"))
        nothing = f"127.0.0.1:{free_port()}"
        command = [
            sys.executable,
            "-m",
            "benchmarks.do_nothing",
            nothing,
            tls / "tls.crt",
            tls / "tls.key",
        ]
        baseline = Process(
            command, tls / "baseline.log", {"PYTHONPATH": str(Path(__file__).parents[1])}
        )
        path = sandbox.namespace("bench").path
        failures = 0

        def create(number: int) -> float:
            nonlocal failures
            started = time.perf_counter()
            try:
                sandbox.kube.create(
                    path, pod(f"p{number}", pin=uuids[number % len(uuids)]), timeout=60
                )
            except ApiError:
                failures += 1
            return 1000 * (time.perf_counter() - started)

        def measure(address: str | None) -> tuple[float, float]:
            _point_at(sandbox, path, address, pod(pin=uuids[0]), expect_patch=address == ours)
            latency = median(map(create, range(singles)))
            started = time.perf_counter()
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(create, range(singles, singles + burst)))
            rate = burst / (time.perf_counter() - started)
            fleet.delete_all(sandbox, path)
            return rate, latency

        bystanders = [
            sandbox.plane.processes[name] for name in ("kube-scheduler", "kube-controller-manager")
        ]
        try:
            with fleet.frozen(
                *bystanders, *sandbox.release.pods("scheduler")[0].processes.values()
            ):
                results = [
                    [measure(address) for address in (ours, nothing, None)] for _ in range(runs)
                ]
        finally:
            baseline.stop()
    rates = [[row[at][0] for row in results] for at in (0, 1)]
    added = [[row[at][1] - row[2][1] for row in results] for at in (0, 1)]
    report(
        f"Pinned pods created, {CLIENTS} clients ({failures} failed)",
        rates[0],
        rates[1],
        "/s",
        "0.8 or more",
    )
    report("Median added to one creation", added[0], added[1], " ms", "1.3 at most")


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


def _point_at(
    sandbox: Sandbox, path: str, address: str | None, probe: Json, *, expect_patch: bool
) -> None:
    """Send the chart's own rules to this address, or with None to nowhere."""
    for collection, route in zip(WEBHOOK_CONFIGURATIONS, ("mutate", "validate"), strict=True):
        webhooks = sandbox.kube.get(f"{collection}/gpupin")["webhooks"]
        for webhook in webhooks:
            webhook["objectSelector"] = {} if address else {"matchLabels": {"no-pod": "has-this"}}
            if address:
                bundle = webhook["clientConfig"]["caBundle"]
                webhook["clientConfig"] = {"url": f"https://{address}/{route}", "caBundle": bundle}
        sandbox.kube.patch(f"{collection}/gpupin", {"webhooks": webhooks})
    time.sleep(1)  # the API server takes each of the two up in its own time

    def is_switched() -> bool:
        created = sandbox.kube.create(path, probe, {"dryRun": "All"})
        return bool(created["spec"]["schedulerName"] == keys.SCHEDULER_NAME) == expect_patch

    wait_for("the switch of webhooks", is_switched)
