"""The node and its cluster, as seen from inside the namespaces."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import grpc
from prometheus_client.parser import text_string_to_metric_families

from gpupin.background import repeat
from gpupin.errors import GpupinError
from gpupin.model.cluster.resource_names import is_default_gpu_name
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import NODES
from sandbox import default_scheduler
from sandbox.cluster import Sandbox
from sandbox.hardware import Machine
from sandbox.processes import Process, fetch
from sandbox.real_node import manifests
from sandbox.real_node.daemons import BY_CONTAINER_NAME, Daemon, Daemons
from sandbox.real_node.driver import NVML_ERROR, Driver
from sandbox.real_node.isolation import new_boot_id, require_isolation
from sandbox.real_node.kubelet_api import call, decode
from sandbox.real_node.runtime import Container, Runtime
from sandbox.release import NAMESPACE
from sandbox.telemetry import Activity, exposition

ON_DEMAND_CDI_KIND = "runtime.nvidia.com/gpu="
BUSY_PERCENT = 80
DRIVER_REFRESH_SECONDS = 0.1
LOAD_LAG_SECONDS = 1  # NVML's figure for use is an average over up to this long


@dataclass(frozen=True)
class Run:
    """One run of a workload's container, as the runtime saw it. Times are from `time.time`."""

    namespace: str
    pod: str
    container: str
    devices: tuple[str, ...]
    admitted: float  # when the kubelet asked for the pod's sandbox
    started: float
    ended: float  # infinite while it runs

    @property
    def running(self) -> bool:
        return self.ended == float("inf")


class RealNode:
    """Arguments and results are plain values, since callers are outside the namespaces."""

    def __init__(self, sandbox: Sandbox, machine: Machine, nvml: Path) -> None:
        self._sandbox, self._machine = sandbox, machine
        self._outside_use: list[str] = []
        self._unseen_by_nvml: list[str] = []
        self._driver = Driver(sandbox.directory / "driver", nvml)
        self._driver_lock = threading.Lock()
        self._names_pods = True
        self._forced_devices: list[str] | None = None
        self.daemons = Daemons(
            sandbox.plane, self._driver, self._devices_of, lambda *end: self._runtime.exit(*end)
        )
        self._runtime: Runtime = Runtime(self.daemons.start, self.daemons.stop)
        self._kubelet: Process | None = None
        self._root_dir, self._with_cdi = "/var/lib/kubelet", False
        repeat(self._update_driver, DRIVER_REFRESH_SECONDS)
        sandbox.exporter.render = lambda: exposition([self._machine], self._activity())

    def boot(self, kubelet_settings: Json, root_dir: str = "", *, with_cdi: bool = False) -> None:
        """Start the kubelet and the device plugin, as on a node that has no gpupin. `with_cdi`
        sets plugin and runtime up as the GPU Operator does from 25.10 on."""
        self._root_dir, self._with_cdi = root_dir or self._root_dir, with_cdi
        if with_cdi:
            nvidia = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
            self._sandbox.kube.create("/apis/node.k8s.io/v1/runtimeclasses", nvidia)
        self.start_kubelet(kubelet_settings)
        self._sandbox.namespace(manifests.PLUGIN_NAMESPACE)
        daemon_sets = f"/apis/apps/v1/namespaces/{manifests.PLUGIN_NAMESPACE}/daemonsets"
        self._sandbox.kube.create(daemon_sets, manifests.plugin_daemon_set(with_cdi=with_cdi))
        self.set_hardware(self._machine)

    # What the kubelet and the runtime know

    def healthy_devices(self) -> dict[str, set[str]]:
        """The kubelet's own list of device IDs, by resource. The Node object lags behind it."""
        answer = self._ask_kubelet("GetAllocatableResources")
        found: dict[str, set[str]] = {}
        for devices in decode("Allocatable", answer).devices:
            found.setdefault(devices.resource_name, set()).update(devices.ids)
        return found

    def listed_devices(self, namespace: str, pod: str) -> set[str]:
        """The pod's GPUs in the pod-resources list, from which dcgm-exporter names pods."""
        return {
            device_id
            for each in decode("PodResourcesList", self._ask_kubelet("List")).pods
            if (each.namespace, each.name) == (namespace, pod)
            for container in each.containers
            for devices in container.devices
            if is_default_gpu_name(devices.resource_name)
            for device_id in devices.ids
        }

    def runs(self) -> list[Run]:
        return [self._as_run(each) for each in self._workloads()]

    def crash_containers(self, namespace: str, pod: str) -> None:
        for container, run in zip(self._workloads(), self.runs(), strict=False):
            if (run.namespace, run.pod) == (namespace, pod):
                self._runtime.exit(container, 1)

    def _ask_kubelet(self, method: str) -> bytes:
        socket = Path(self._root_dir, "pod-resources", "kubelet.sock")
        try:
            return call(socket, f"/v1.PodResourcesLister/{method}", b"", timeout=5)
        except grpc.RpcError as error:
            raise GpupinError(f"the kubelet does not answer: {error.code()}") from error

    def _devices_of(self, container: Container) -> Collection[str]:
        forced = self._forced_devices
        return self._as_run(container).devices if forced is None else forced

    def _as_run(self, container: Container) -> Run:
        return _as_run(container, with_cdi=self._with_cdi)

    def _workloads(self) -> list[Container]:
        started = list(self._runtime.history)
        return [each for each in started if each.config.metadata.name not in BY_CONTAINER_NAME]

    # The hardware

    def set_hardware(self, machine: Machine) -> None:
        """The device plugin takes the change up when it next starts."""
        self._machine = machine
        self._update_driver()
        labels = machine.node()["metadata"]["labels"]
        self._sandbox.kube.patch(f"{NODES}/{machine.name}", {"metadata": {"labels": labels}})

    def set_outside_use(self, uuids: list[str], *, seen_by_nvml: bool = True) -> None:
        """Prometheus always sees it."""
        self._outside_use, self._unseen_by_nvml = uuids, [] if seen_by_nvml else uuids
        self._update_driver()

    def force_devices(self, uuids: list[str] | None) -> None:
        """As a runtime that is set up wrongly: gpupin's probes get these, whatever they name."""
        self._forced_devices = uuids

    def name_pods_in_readings(self, is_on: bool) -> None:
        self._names_pods = is_on

    def delay_readings(self, seconds: float) -> None:
        self._sandbox.exporter.lag_seconds = seconds

    def raise_xid(self, uuid: str) -> None:
        self._driver.raise_fault(uuid)

    def raise_nvml_error(self) -> None:
        """In the plugin's wait for events."""
        self._driver.raise_fault(NVML_ERROR)

    def _activity(self) -> dict[str, Activity]:
        """A running container keeps its devices busy, and a probe does once it has allocated."""
        loaded = (
            c for c in list(self._runtime.history) if c.running and self._driver.has_allocated(c.id)
        )
        by_probes = {
            uuid: Activity(BUSY_PERCENT, f"{run.namespace}/{run.pod}" if self._names_pods else None)
            for run in map(self._as_run, loaded)
            for uuid in run.devices
        }
        running = (run for run in self.runs() if run.ended > time.time() - LOAD_LAG_SECONDS)
        busy = [*self._outside_use, *(uuid for run in running for uuid in run.devices)]
        return dict.fromkeys(busy, Activity(BUSY_PERCENT)) | by_probes

    def _update_driver(self) -> None:
        with self._driver_lock:
            busy = self._activity().keys() - self._unseen_by_nvml
            self._driver.show(self._machine, dict.fromkeys(busy, BUSY_PERCENT))

    # The processes

    def start_kubelet(self, settings: Json) -> None:
        require_isolation()
        self.stop_kubelet()
        directory = self._sandbox.directory
        configuration = manifests.kubelet_configuration() | settings
        (directory / "kubelet.json").write_text(json.dumps(configuration))
        command = (
            self._sandbox.programs / "kubelet",
            "--config=kubelet.json",
            f"--kubeconfig={self._sandbox.plane.kubeconfig}",
            f"--hostname-override={self._machine.name}",
            "--node-ip=127.0.0.1",
            f"--root-dir={self._root_dir}",
        )
        self._kubelet = Process(command, directory / "kubelet.log")
        node = f"{NODES}/{self._machine.name}"
        self._kubelet.wait_until("the node", lambda: self._sandbox.kube.find(node))

    def stop_kubelet(self) -> None:
        if self._kubelet:
            self._kubelet.stop()

    def power_off(self) -> None:
        """Every container dies with the kubelet. What is on disk stays."""
        self.stop_kubelet()
        for pod in list(self._runtime.pods.values()):
            self._runtime.stop_pod(pod)
        new_boot_id()

    def pid(self, daemon: Daemon) -> int | None:
        process = self.daemons.latest.get(daemon)
        return process.pid if process and process.running else None

    def kill(self, daemon: Daemon) -> None:
        self.daemons.latest[daemon].signal_all(signal.SIGKILL)

    def freeze_relay(self) -> None:
        """Stop the process that serves the relay's socket."""
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(f"{manifests.PLUGIN_SOCKETS}/{keys.RELAY_SOCKET}")
            pid = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)
        os.kill(pid, signal.SIGSTOP)

    def delay_start(self, daemon: Daemon) -> None:
        """Its next container does not start until `allow_start`."""
        self.daemons.may_start[daemon].clear()

    def allow_start(self, daemon: Daemon) -> None:
        self.daemons.may_start[daemon].set()

    def peak_memory_mb(self, daemon: Daemon) -> float:
        """With its children's. Pages that they share count twice."""
        pid = self.pid(daemon)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        statuses = (Path(f"/proc/{each}/status").read_text() for each in (pid, *children))
        return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in statuses) * 1024 / 1e6

    def stop_api_server(self) -> None:
        self._sandbox.plane.processes["kube-apiserver"].stop()

    def start_api_server(self) -> None:
        self._sandbox.plane.processes["kube-apiserver"].start()
        self._sandbox.plane.wait_for_api()

    def extender_metric(self, name: str) -> float:
        """Summed over its series."""
        page = fetch(f"http://{self._sandbox.release.service('scheduler')}/metrics") or ""
        families = text_string_to_metric_families(page)
        return sum(
            each.value for family in families if family.name == name for each in family.samples
        )

    # What an admin does

    def create_namespace(self, name: str, labels: dict[str, str]) -> None:
        self._sandbox.namespace(name, labels)

    def helm_install(self, values: Json) -> None:
        """Or upgrade. It returns when all of gpupin's pods are up to date and ready."""
        by_default_scheduler, tls = (
            values.get("routing") == "default-scheduler",
            Path.home() / "tls",
        )
        if by_default_scheduler and not tls.exists():
            default_scheduler.make_certificate(self._sandbox, tls)
        self._sandbox.release.install(values, wait=False)
        workloads = ("deployments,daemonsets", f"--namespace={NAMESPACE}")
        rollout = self._sandbox.run("kubectl", "rollout", "status", *workloads, "--timeout=100s")
        if rollout.returncode:
            raise GpupinError(f"gpupin's pods are not ready: {rollout.stdout}{rollout.stderr}")
        if by_default_scheduler:
            default_scheduler.call_the_extender(self._sandbox, tls)

    def helm_uninstall(self) -> None:
        self._sandbox.release.uninstall()

    def gpupin(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return self._sandbox.run(sys.executable, "-m", "gpupin_cli", *arguments)

    def start_gpupin(self, *arguments: str) -> None:
        env = {"KUBECONFIG": str(self._sandbox.plane.kubeconfig)}
        log = self._sandbox.directory / "command.log"
        self._command = Process([sys.executable, "-m", "gpupin_cli", *arguments], log, env)

    def interrupt_gpupin(self) -> int:
        """Gives its exit code."""
        self._command.signal_all(signal.SIGTERM)
        return self._command.wait()


def _devices_of(container: Container, *, with_cdi: bool) -> list[str]:
    if not with_cdi:
        # The plugin's value comes first and the pod's own last. Which one counts depends on how
        # NVIDIA's runtime is set up, so the container is taken to have the devices of both.
        values = (each.value for each in container.config.envs if each.key == keys.VISIBLE_DEVICES)
        return ",".join(values).split(",")
    if from_plugin := container.config.CDI_devices:  # these set the variable to `void`
        return [each.name.partition("=")[2] for each in from_plugin]
    # Only NVIDIA's runtime reads the variable, and it cannot resolve a bare UUID.
    is_read = container.pod.runtime_handler == "nvidia"
    names = container.env.get(keys.VISIBLE_DEVICES, "").split(",") if is_read else []
    return [name.partition("=")[2] for name in names if name.startswith(ON_DEMAND_CDI_KIND)]


def _as_run(container: Container, *, with_cdi: bool) -> Run:
    devices = dict.fromkeys(_devices_of(container, with_cdi=with_cdi))
    return Run(
        namespace=container.pod.config.metadata.namespace,
        pod=container.pod.config.metadata.name,
        container=container.config.metadata.name,
        devices=tuple(each for each in devices if each.startswith(("GPU-", "MIG-"))),
        admitted=container.pod.created_at / 1e9,
        started=container.started_at / 1e9,
        ended=container.finished_at / 1e9 or float("inf"),
    )
