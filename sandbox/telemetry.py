"""A stand-in for dcgm-exporter, and the real Prometheus that scrapes it."""

import json
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from gpupin.background import spawn
from gpupin.model.formats.signals import Signals
from gpupin.sources.kube.client import Json
from sandbox.hardware import Machine
from sandbox.processes import Process, fetch, free_port

RETENTION = "--storage.tsdb.retention.time=45d"  # as `doctor` advises


class Activity(NamedTuple):
    percent: float = 0  # of the engine, and of the memory
    pod: str | None = None  # `namespace/name`, which dcgm-exporter knows only for requests


def exposition(machines: Iterable[Machine], activity: Mapping[str, Activity]) -> str:
    """dcgm-exporter's format. Under MIG: a series per slice with its parent's UUID, no GPU_UTIL."""
    lines = []
    for machine in machines:
        for gpu, part in machine.devices:
            device = part or gpu
            percent, pod = activity.get(device.uuid, Activity())
            labels = {"gpu": gpu.index, "UUID": gpu.uuid, "modelName": gpu.model}
            if part:
                labels |= {"GPU_I_PROFILE": part.profile, "GPU_I_ID": part.gpu_instance}
            labels["Hostname"] = machine.name
            if pod:
                labels["namespace"], labels["pod"] = pod.split("/")
            total = device.memory_mib or 0
            used = max(5, round(total * percent / 100))
            values = {"DEV_FB_USED": used, "DEV_FB_FREE": total - used} | _health(gpu.health)
            series = ",".join(f'{name}="{value}"' for name, value in labels.items())
            lines += [f"DCGM_FI_{name}{{{series}}} {value}" for name, value in values.items()]
            lines.append(f"DCGM_FI_PROF_GR_ENGINE_ACTIVE{{{series}}} {percent / 100}")
            if not part:
                lines.append(f"DCGM_FI_DEV_GPU_UTIL{{{series}}} {percent}")
                lines += [f"DCGM_FI_DEV_{engine}_UTIL{{{series}}} 0" for engine in ("ENC", "DEC")]
    return "\n".join(lines) + "\n"


def _health(signals: Signals) -> dict[str, int]:
    """Those of the default counters. They have no ECC errors, and only the last XID."""
    return {
        "DEV_XID_ERRORS": signals.xids[-1].code if signals.xids else 0,
        "DEV_ROW_REMAP_FAILURE": int(signals.remap_failed),
        "DEV_UNCORRECTABLE_REMAPPED_ROWS": signals.remapped_rows,
    }


class Exporter:
    """Serves what `render` gave at least `lag_seconds` ago."""

    def __init__(self, render: Callable[[], str], lag_seconds: float = 0) -> None:
        self.render = render
        self.lag_seconds = lag_seconds
        self._pages: deque[tuple[float, bytes]] = deque()
        page = self._page

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = page()
                self.send_response(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                pass

        self._server = QuietServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        spawn(lambda: self._server.serve_forever(0.05))

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _page(self) -> bytes:
        now = time.monotonic()
        self._pages.append((now, self.render().encode()))
        while len(self._pages) > 1 and self._pages[1][0] <= now - self.lag_seconds:
            self._pages.popleft()
        return self._pages[0][1]


class QuietServer(ThreadingHTTPServer):
    def handle_error(self, request: object, client_address: object) -> None:
        """A client that is killed in mid-request is an everyday thing here."""


def scrape_job(exporter: Exporter, name: str = "dcgm", **labels: str) -> Json:
    """As NVIDIA's charts scrape: the exporter's own pod takes the `pod` label."""
    own = {"namespace": "gpu-operator", "pod": "nvidia-dcgm-exporter-x7k2p", **labels}
    return {"job_name": name, "static_configs": [{"targets": [exporter.address], "labels": own}]}


class Prometheus:
    def __init__(
        self, programs: Path, directory: Path, configuration: Json, scrape_seconds: float
    ) -> None:
        interval = f"{round(scrape_seconds * 1000)}ms"
        timing = {"global": {"scrape_interval": interval, "evaluation_interval": interval}}
        (directory / "prometheus.yml").write_text(json.dumps(timing | configuration))
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        command = [programs / "prometheus", f"--web.listen-address={address}", RETENTION]
        self.process = Process(command, directory / "prometheus.log")

    def wait_for_samples(self) -> None:
        url = f"{self.url}/api/v1/query?query=up==1"
        self.process.wait_until("a first scrape", lambda: '"value"' in (fetch(url) or ""))
