"""The sandbox: a real control plane and Prometheus, with simulated GPU nodes."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import msgspec

from gpupin.errors import GpupinError
from gpupin.sources import dra
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.nodes import NODES
from sandbox.control_plane import ControlPlane
from sandbox.hardware import Machine, device_classes
from sandbox.kubelets import Kubelets
from sandbox.namespace import Namespace
from sandbox.nvml import Hardware
from sandbox.processes import clean_environment, wait_for
from sandbox.programs import programs
from sandbox.release import Release
from sandbox.telemetry import Exporter, Prometheus, exposition, scrape_job

# The real figures are 30 s and 15 s. The chart's values in `release` are scaled to match.
LAG_SECONDS = 0.5
SCRAPE_SECONDS = 0.5


class Sandbox:
    def __init__(
        self,
        machines: Iterable[Machine] = (),
        say: Callable[[str], object] = lambda text: None,
        scrape_seconds: float = SCRAPE_SECONDS,
        programs: Path | None = None,
        feature_gates: Iterable[str] = (),
    ) -> None:
        """`programs` is a directory that has them already; by default they are downloaded."""
        self._given_programs, self._feature_gates = programs, feature_gates
        self._machines, self._say, self._scrape_seconds = machines, say, scrape_seconds
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._start(stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def _start(self, stack: ExitStack) -> None:
        self.programs = self._given_programs or programs(self._say)
        self.helm_program = self.programs / "helm"
        self.directory = Path(tempfile.mkdtemp(prefix="gpupin-sandbox-"))
        stack.callback(shutil.rmtree, self.directory, ignore_errors=True)
        self.plane = ControlPlane(self.programs, self.directory, self._feature_gates)
        stack.callback(self.plane.stop)
        self.exporter = Exporter(lambda: "", LAG_SECONDS)
        stack.callback(self.exporter.stop)
        extender = Exporter(lambda: "")  # passes on the metrics of one, wherever that runs now
        stack.callback(extender.stop)
        own_job = {"job_name": "gpupin", "static_configs": [{"targets": [extender.address]}]}
        jobs = {"scrape_configs": [scrape_job(self.exporter), own_job]}
        self.prometheus = Prometheus(self.programs, self.directory, jobs, self._scrape_seconds)
        stack.callback(self.prometheus.process.stop)

        self._say("Starting etcd, kube-apiserver, the controllers, kube-scheduler and Prometheus")
        self.kube: Kube = self.plane.start()
        self.kubelets = kubelets = Kubelets(self.plane, self.kube)
        stack.callback(kubelets.stop)
        self.exporter.render = lambda: exposition(
            list(kubelets.machines.values()), kubelets.activity()
        )
        self.release = Release(self.kube, kubelets, self.prometheus.url, self.helm)
        stack.callback(self.release.close)
        extender.render = self.release.extender_metrics
        for machine in (Machine("system"), *self._machines):
            self.add(machine)

    def add(self, machine: Machine) -> None:
        self.rewire(machine)
        self.kubelets.machines[machine.name] = machine
        self.kube.create(NODES, machine.node())
        if machine.uses_dra:
            for each in device_classes():
                self.kube.apply(f"{dra.DEVICE_CLASSES}/{each['metadata']['name']}", each)
            self.kube.create(dra.SLICES, machine.resource_slice())

    def remove(self, machine: Machine) -> None:
        self.kube.delete(f"{NODES}/{machine.name}")
        if machine.uses_dra:
            self.kube.delete(f"{dra.SLICES}/{machine.name}")
        del self.kubelets.machines[machine.name]

    def rewire(self, machine: Machine, errors: dict[str, int] | None = None, **more: Any) -> None:
        """Set what NVML shows to the machine's agent."""
        draft = self.directory / "draft.json"
        draft.write_bytes(msgspec.json.encode(Hardware(machine.gpus, errors or {}, **more)))
        draft.replace(self.directory / f"{machine.name}.gpus.json")

    def namespace(self, name: str, labels: dict[str, str] | None = None) -> Namespace:
        manifest = {
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": labels or {}},
        }
        self.kube.apply(f"/api/v1/namespaces/{name}", manifest)
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        wait_for(f"namespace {name}", lambda: self.kube.find(account))
        return Namespace(self.kube, name)

    def run(
        self, program: str, *arguments: object, stdin: Json | str | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run kubectl, helm or a program with a full path against the sandbox, and only it."""
        home = {"HOME": str(self.directory), "KUBECONFIG": str(self.plane.kubeconfig)}
        return subprocess.run(
            [str(self.programs / program), *map(str, arguments)],
            input=json.dumps(stdin) if isinstance(stdin, dict) else stdin or "",
            env=clean_environment() | home,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def helm(self, *arguments: object) -> str:
        result = self.run(str(self.helm_program), *arguments)
        if result.returncode:
            raise GpupinError(f"helm {arguments[0]} failed: {result.stderr.strip()}")
        return result.stdout
