"""Twenty readers open the real dashboard at once, fed by a generated source."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from benchmarks.figures import spread
from benchmarks.scale import Rig

READERS = 20
# What the page asks for when it opens.
REPORTS = "status availability nodes gpus jobs waiting queues usage reservations"
ROUTES = [f"/api/v1/{name}" for name in REPORTS.split()]


def slowest_reader(port: int, *, signed_in: bool) -> float:
    def read(number: int) -> float:
        headers = {"Authorization": f"Bearer team-{number}"} if signed_in else {}
        with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            for route in ROUTES:
                connection.request("GET", route, headers=headers | {"Accept-Encoding": "gzip"})
                response = connection.getresponse()
                if (body := response.read()) and response.status != 200:
                    raise RuntimeError(f"{route} answered {body[:300]!r}")
        return time.monotonic() - started

    started = time.monotonic()
    with ThreadPoolExecutor(READERS) as pool:
        return max(pool.map(read, range(READERS)))


def run(runs: int, tiny: bool) -> None:
    nodes, waiting, namespaces = (5, 10, 60) if tiny else (1000, 1200, 2000)
    for what, options in (
        (f"The last of {READERS} readers, at {nodes:,} nodes with {waiting:,} waiting pods", ()),
        (f"The same, signed in, with {namespaces:,} namespaces", (f"--namespaces={namespaces}",)),
    ):
        seconds = []
        for _ in range(runs):
            with ExitStack() as stack:
                queue = ("--queue=requests", f"--waiting={waiting}")
                rig = Rig(stack, nodes, "--relays", *queue, *options)
                _, port = rig.serve("http", "dashboard", f"--prometheus-url={rig.url}")
                seconds.append(slowest_reader(port, signed_in=bool(options)))
        print(f"| {what} | {spread(seconds, ' s')} | | |")
