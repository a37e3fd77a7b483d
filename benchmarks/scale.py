"""The real webhook and extender at 5,000 nodes, fed by a generated source."""

import json
import ssl
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from statistics import median

from benchmarks import fleet
from benchmarks.figures import memory_mb, percentile, report, spread
from certs.files import write_mutual_tls
from gpupin.sources.prometheus.dcgm import DEVICES_AT_FULL_RATE
from sandbox.pods import pod
from sandbox.processes import Process, fetch, free_port, wait_for

PAUSE_SECONDS = 0.005  # between filter calls: a scheduler that does 150 pods a second


class Rig:
    def __init__(self, stack: ExitStack, size: int, *options: str) -> None:
        self.size, self._stack = size, stack
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        kubeconfig = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": self.url}}],
            "users": [],
        }
        (self.directory / "kubeconfig").write_text(json.dumps(kubeconfig))
        write_mutual_tls(self.directory, ["127.0.0.1"], timedelta(days=1))
        source = self._start("benchmarks.source", port, size, *options)
        source.wait_until("the source", lambda: fetch(f"{self.url}/control/state"))

    def control(self, action: str) -> dict[str, int]:
        state: dict[str, int] = json.loads(fetch(f"{self.url}/control/{action}") or "")
        return state

    def serve(self, scheme: str, *arguments: object) -> tuple[Process, int]:
        port = free_port()
        process = self._start("gpupin_cli", "serve", *arguments, f"--listen=127.0.0.1:{port}")
        process.wait_until("readiness", lambda: fetch(f"{scheme}://127.0.0.1:{port}/readyz"))
        return process, port

    def _start(self, module: str, *arguments: object) -> Process:
        env = fleet.MODULE_PATH | {"KUBECONFIG": "kubeconfig"}
        process = Process([sys.executable, "-m", module, *arguments], self.directory / "log", env)
        self._stack.callback(process.stop)
        return process


def timed(connection: HTTPConnection, route: str, body: bytes | None, expected: bytes) -> float:
    started = time.perf_counter()
    connection.request("POST" if body else "GET", route, body, {"Content-Type": "application/json"})
    answer = connection.getresponse().read()
    elapsed = time.perf_counter() - started
    if expected not in answer:
        raise RuntimeError(f"{route} answered {answer[:300]!r}")
    return 1000 * elapsed


def admissions(rig: Rig, calls: int) -> dict[str, float]:
    process, port = rig.serve("https", "webhook", "--tls-cert=tls.crt", "--tls-key=tls.key")
    uuids = [uuid for machine in fleet.machines(5) for uuid in machine.uuids]
    context = ssl.create_default_context(cafile=rig.directory / "ca.crt")

    def admit(pin: str, expected: bytes) -> float:
        review = {"request": {"uid": "1", "namespace": "team", "object": pod(pin=pin)}}
        return timed(connection, "/mutate", json.dumps(review).encode(), expected)

    with closing(HTTPSConnection("127.0.0.1", port, timeout=10, context=context)) as connection:
        pins = [uuids[call % len(uuids)] for call in range(calls)]
        good = median(admit(pin, b'"allowed":true') for pin in pins)
        typo = median(admit(pin[:-4] + "0000", b"Did you mean") for pin in pins)
    process.stop()
    return {"admit": good, "typo": typo}


def extender(rig: Rig, seconds: float) -> dict[str, float]:
    rig.control("refresh")
    started = time.monotonic()
    # It polls once a second at any size, and the source decides when it is answered.
    refresh = f"--refresh-seconds={min(1, DEVICES_AT_FULL_RATE / (8 * rig.size))}"
    polling = (refresh, "--prometheus-timeout-seconds=300", "--stale-seconds=300")
    process, port = rig.serve(
        "http", "extender", "--shortlist=8", f"--prometheus-url={rig.url}", *polling
    )
    figures = {"ready": time.monotonic() - started}
    names = [f"node-{number:04}" for number in range(rig.size)]
    body = json.dumps({"Pod": pod(gpus=1), "NodeNames": names}).encode()

    def p99_until(done: Callable[[], bool]) -> float:
        times: list[float] = []
        while not times or len(times) % 20 or not done():
            times.append(timed(connection, "/filter", body, b'"NodeNames":["node-'))
            time.sleep(PAUSE_SECONDS)
        return percentile(times, 0.99)

    def after(duration: float) -> Callable[[], bool]:
        deadline = time.monotonic() + duration
        return lambda: time.monotonic() > deadline

    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        polls = rig.control("state")["polls"]
        p99_until(lambda: rig.control("state")["polls"] > polls)
        polls = rig.control("state")["polls"]
        figures["refresh"] = p99_until(lambda: rig.control("state")["polls"] > polls + 1)
        rig.control("quiet")
        p99_until(after(seconds))  # the poll that was under way comes to its end
        figures["quiet"] = p99_until(after(seconds))
        with ThreadPoolExecutor(1) as pool:
            scrape = pool.submit(_scrape, port)
            figures["scrape"] = p99_until(scrape.done)
            figures["scrape_seconds"] = scrape.result()
        lists = rig.control("relist")["podLists"]
        figures["relist"] = p99_until(lambda: rig.control("state")["podLists"] > lists)
    wait_for("readiness", lambda: fetch(f"http://127.0.0.1:{port}/readyz"))
    figures["memory"] = memory_mb(process.pid, "VmHWM")
    process.stop()
    return figures


def _scrape(port: int) -> float:
    """Seconds for the extender's metrics, which have two series for each GPU."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        return timed(connection, "/metrics", None, b"gpupin_gpu_held{") / 1000


def run(runs: int, tiny: bool) -> None:
    sizes = (5, 8, 20) if tiny else (50, 500, 5000)
    found: dict[tuple[str, int], list[float]] = defaultdict(list)
    with ExitStack() as stack:
        small, tenth, full = (Rig(stack, size) for size in sizes)
        for _ in range(runs):
            for rig in (small, full):
                for name, value in admissions(rig, 10 if tiny else 1000).items():
                    found[name, rig.size].append(value)
            for rig in (tenth, full):
                for name, value in extender(rig, 0.1 if tiny else 5 * rig.size / full.size).items():
                    found[name, rig.size].append(value)
        with_relays = extender(Rig(stack, full.size, "--relays"), 0.1)["memory"]

    few, some, many = sizes
    for name, key, baseline, unit in (
        (f"Admission at {many:,} nodes, against {few}", "admit", ("admit", few), " ms"),
        ("The same, for a mistyped UUID", "typo", ("typo", few), " ms"),
        ("p99 of filter during a refresh, against quiet", "refresh", ("quiet", many), " ms"),
        ("p99 of filter during a relist, against quiet", "relist", ("quiet", many), " ms"),
        ("p99 of filter during a scrape, against quiet", "scrape", ("quiet", many), " ms"),
        ("Time to ready, against a tenth of the size", "ready", ("ready", some), " s"),
        ("Peak memory, against a tenth of the size", "memory", ("memory", some), " MB"),
    ):
        report(name, found[key, many], found[baseline], unit)
    memory = spread(found["memory", many], " MB")
    print(f"| Peak memory of the extender | {memory} | | |")
    print(f"| The same, with a relay on every node | {with_relays:.0f} MB | | |")
    print(f"| A scrape of its metrics | {spread(found['scrape_seconds', many], ' s')} | | |")
