"""The real extender with a long queue of pods that do not fit, fed by a generated source."""

import json
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from statistics import median

from benchmarks.figures import cpu_seconds, report, spread
from benchmarks.queues import QUEUES
from benchmarks.scale import Rig, timed
from sandbox.pods import pod

PROBE_PAUSE_SECONDS = 0.02
PASSED, REFUSED = b'"NodeNames":["node-', b'"NodeNames":[]'


class Trial:
    """The scheduler tries each waiting pod once, and then they wait."""

    def __init__(self, stack: ExitStack, nodes: int, kind: str, pods: int) -> None:
        rig = Rig(stack, nodes, "--relays", f"--queue={kind}", f"--waiting={pods}")
        options = ("--shortlist=8", f"--prometheus-url={rig.url}")
        self._process, self._port = rig.serve("http", "extender", *options)
        self._names = [f"node-{number:04}" for number in range(nodes)]
        self._queue = QUEUES[kind](pods, nodes)

    def try_each(self) -> None:
        with closing(self._connect()) as connection:
            for each in self._queue:
                body = json.dumps({"Pod": each.manifest, "NodeNames": each.offered}).encode()
                timed(connection, "/filter", body, REFUSED)

    def filter_ms(self, calls: int) -> float:
        """For a new pod that fits."""
        with closing(self._connect()) as connection:
            body = self._new_pod(self._names)
            return median(timed(connection, "/filter", body, PASSED) for _ in range(calls))

    def longest_silence_and_cpu(self, seconds: float) -> tuple[float, float]:
        """Both over a round of tries, and so many seconds after it."""
        done = threading.Event()

        def probe() -> float:
            with closing(self._connect()) as connection:
                body, longest = self._new_pod(self._names[:4]), 0.0
                while not done.wait(PROBE_PAUSE_SECONDS):
                    longest = max(longest, timed(connection, "/filter", body, PASSED))
                return longest / 1000

        self.filter_ms(1)
        before = cpu_seconds(self._process.pid)
        with ThreadPoolExecutor(1) as pool:
            silence = pool.submit(probe)
            try:
                self.try_each()
                time.sleep(seconds)
            finally:
                done.set()
        return silence.result(), cpu_seconds(self._process.pid) - before

    def _new_pod(self, names: list[str]) -> bytes:
        return json.dumps({"Pod": pod(gpus=1), "NodeNames": names}).encode()

    def _connect(self) -> HTTPConnection:
        return HTTPConnection("127.0.0.1", self._port, timeout=120)


def run(runs: int, tiny: bool) -> None:
    nodes, held, pins, requests, seconds = (
        (10, 8, 20, 20, 0.1) if tiny else (1000, 800, 4000, 10_000, 10)
    )
    found: dict[tuple[str, int], list[float]] = defaultdict(list)
    for _ in range(runs):
        for pods in (held, 0):
            with ExitStack() as stack:
                trial = Trial(stack, nodes, "scattered-pins", pods)
                trial.try_each()
                found["filter", pods].append(trial.filter_ms(10 if tiny else 1000))
        with ExitStack() as stack:
            trial, started = Trial(stack, nodes, "requests", 0), time.monotonic()
            idle_rate = trial.longest_silence_and_cpu(seconds)[1] / (time.monotonic() - started)
        for kind, most in (("pins", pins), ("requests", requests)):
            for pods in (most, most // 10):
                with ExitStack() as stack:
                    trial, started = Trial(stack, nodes, kind, pods), time.monotonic()
                    silence, cpu = trial.longest_silence_and_cpu(seconds)
                    found[f"{kind} silence", pods].append(silence)
                    # What it spends with no pod waiting, and on the probe, would flatter the ratio.
                    extra = cpu - idle_rate * (time.monotonic() - started)
                    found[f"{kind} cpu", pods].append(max(extra, 0.01))

    name = f"A filter call at {nodes:,} nodes, with waiting pins on {held:,}, against none"
    report(name, found["filter", held], found["filter", 0], " ms")
    for kind, most, what in (
        ("pins", pins, "pins wait for one node"),
        ("requests", requests, f"requests wait in {requests // 5:,} namespaces with quotas"),
    ):
        longest = spread(found[f"{kind} silence", most], " s")
        print(f"| The longest that a call waits, while {most:,} {what} | {longest} | | |")
        cpus = found[f"{kind} cpu", most], found[f"{kind} cpu", most // 10]
        report("CPU for those, against a tenth as many", *cpus, " s")
