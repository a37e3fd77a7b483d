"""The agent, the relay, the device plugin and the pods of `gpupin verify`, as child processes.

The runtime starts nothing. For these programs alone, a process is kept in step with the
runtime's record, so that the real kubelet's probes, restarts and grace periods apply to them.
"""

import sys
import threading
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal, get_args

from gpupin.background import spawn
from gpupin.model.formats import keys
from gpupin.sources.kube.client import SERVICE_ACCOUNT
from sandbox.control_plane import ControlPlane
from sandbox.processes import Process
from sandbox.real_node.driver import Driver
from sandbox.real_node.runtime import Container
from sandbox.runtime import on_pod_address

Daemon = Literal["agent", "relay", "relay-limit", "plugin", "probe"]
BY_CONTAINER_NAME: dict[str, Daemon] = {
    "agent": "agent",
    "relay": "relay",
    "relay-limit": "relay-limit",
    "nvidia-device-plugin": "plugin",
    "probe": "probe",
}


class Daemons:
    def __init__(
        self,
        plane: ControlPlane,
        driver: Driver,
        devices_of: Callable[[Container], Collection[str]],
        on_exit: Callable[[Container, int], object],
    ) -> None:
        gpupin = (sys.executable, "-m", "gpupin_cli")
        plugin = (sys.executable, "-m", "sandbox.real_node.plugin", str(driver.directory))
        self.commands = dict.fromkeys(get_args(Daemon), gpupin) | {"plugin": plugin}
        self.latest: dict[Daemon, Process] = {}
        # While one is clear, that container's start takes as long as a slow image pull.
        self.may_start = {name: threading.Event() for name in get_args(Daemon)}
        for gate in self.may_start.values():
            gate.set()
        self._plane, self._driver, self._on_exit = plane, driver, on_exit
        self._devices_of = devices_of
        self._processes: dict[str, Process] = {}

    def start(self, container: Container) -> None:
        name = BY_CONTAINER_NAME.get(container.config.metadata.name)
        if name is None:
            return
        self.may_start[name].wait()
        if container.finished_at or not container.pod.ready:  # the kubelet has given up on it
            return
        mounts = {mount.container_path: mount.host_path for mount in container.config.mounts}
        arguments = [_on_host(each, mounts, container.pod.ip) for each in container.config.args]
        env = container.env
        if env.get(keys.VISIBLE_DEVICES) == "all":  # as NVIDIA's runtime would
            env |= self._driver.environment()
        else:
            env |= self._driver.environment_with_only(self._devices_of(container), container.id)
        if account := mounts.get(str(SERVICE_ACCOUNT)):
            env["KUBECONFIG"] = str(self._kubeconfig(container, Path(account)))
        log = self._plane.directory / f"{name}.log"
        process = Process([*self.commands[name], *arguments], log, env)
        self.latest[name] = self._processes[container.id] = process
        spawn(lambda: self._on_exit(container, process.wait()))

    def stop(self, container: Container, grace_seconds: float) -> None:
        if process := self._processes.pop(container.id, None):
            process.stop(grace_seconds)

    def _kubeconfig(self, container: Container, account: Path) -> Path:
        """With the token that the kubelet has put in the pod, and so with that pod's rights."""
        token, namespace = ((account / name).read_text() for name in ("token", "namespace"))
        path = self._plane.directory / f"{container.id}.kubeconfig"
        return self._plane.write_kubeconfig(path, token, namespace)


def _on_host(argument: str, mounts: dict[str, str], pod_ip: str) -> str:
    """A `--flag=value`, with the path or address that the value has outside the container."""
    flag, _, value = argument.partition("=")
    for inside, outside in mounts.items():
        if Path(value).is_relative_to(inside):
            return f"{flag}={Path(outside, Path(value).relative_to(inside))}"
    return on_pod_address(argument, pod_ip)
