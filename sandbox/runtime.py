"""Runs one of the chart's pods as local processes, with its own arguments, files and token."""

import base64
import contextlib
import sys
import threading
import time
from pathlib import Path

import yaml

from gpupin.errors import ApiError
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.pods import pods_in
from sandbox.control_plane import ControlPlane
from sandbox.hostname import with_hostname
from sandbox.processes import Process, fetch
from sandbox.proxy import Address

RESTART_DELAY_SECONDS = 1
UNPULLABLE = "unreachable.invalid/"  # a registry from which no image comes


def running_status(ready: bool) -> Json:
    condition = {
        "type": "Ready",
        "status": str(ready),
        "lastTransitionTime": "2000-01-01T00:00:00Z",
    }
    return {"phase": "Running", "conditions": [condition]}


def on_pod_address(argument: str, ip: str) -> str:
    """A server that would listen on every address of its pod gets one of loopback."""
    return argument.replace("=0.0.0.0", f"={ip}").replace("--listen=:", f"--listen={ip}:")


def set_status(kube: Kube, pod: Json, status: Json) -> None:
    metadata = pod["metadata"]
    path = f"{pods_in(metadata['namespace'])}/{metadata['name']}/status"
    body = {"metadata": {"uid": metadata["uid"]}, "status": status}
    kube.patch(path, body, "application/strategic-merge-patch+json")


def remove(kube: Kube, namespace: str, name: str, uid: str) -> None:
    """What a kubelet does once a deleted pod's containers have stopped."""
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
    try:
        kube.delete(f"{pods_in(namespace)}/{name}", options)
    except ApiError as error:
        if error.status != 409:
            raise


class LocalPod:
    def __init__(self, plane: ControlPlane, kube: Kube, pod: Json, ip: str, hardware: Path) -> None:
        self.name, self.ip = pod["metadata"]["name"], ip
        self.labels: dict[str, str] = pod["metadata"]["labels"]
        self.processes: dict[str, Process] = {}
        self.ready = self._finished = False
        self.deleted, self.killed = threading.Event(), threading.Event()
        self.directory: Path = plane.directory / "pods" / self.name
        self._plane, self._kube, self._pod, self._hardware = plane, kube, pod, hardware
        self._spec, self._namespace = pod["spec"], pod["metadata"]["namespace"]
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def address(self, port: str | int) -> Address:
        ports = (p for container in self._spec["containers"] for p in container.get("ports", ()))
        return self.ip, int(next((p["containerPort"] for p in ports if p["name"] == port), port))

    def _run(self) -> None:
        sync = self._keep_running if self._spec["restartPolicy"] == "Always" else self._run_once
        if any(each["image"].startswith(UNPULLABLE) for each in self._spec["containers"]):
            sync = self._fail_to_pull
        try:
            while not (self.deleted.is_set() or self.killed.is_set()):
                with contextlib.suppress(ApiError):  # a missing Secret, or the API is down
                    sync()
                self.killed.wait(0.5 if self.ready else 0.2)
            self.ready = False
            containers = self._spec["containers"]
            hooks = (c.get("lifecycle", {}).get("preStop", {}).get("sleep", {}) for c in containers)
            self.killed.wait(max(hook.get("seconds", 0) for hook in hooks))
        finally:
            for process in self.processes.values():
                process.stop(
                    0 if self.killed.is_set() else self._spec["terminationGracePeriodSeconds"]
                )
        if not self.killed.is_set():
            with contextlib.suppress(ApiError):
                remove(self._kube, self._namespace, self.name, self._pod["metadata"]["uid"])

    def _fail_to_pull(self) -> None:
        state = {"waiting": {"reason": "ImagePullBackOff"}}
        names = ({key: each[key] for key in ("name", "image")} for each in self._spec["containers"])
        set_status(
            self._kube, self._pod, {"containerStatuses": [n | {"state": state} for n in names]}
        )

    def _keep_running(self) -> None:
        for container in self._spec["containers"]:
            process = self.processes.get(container["name"])
            if process is None:
                self.processes[container["name"]] = self._start(container)
            elif not process.running:
                self._report(ready=False)
                process.stop()
                time.sleep(RESTART_DELAY_SECONDS)
                process.start()
        self._report(all(map(self._probe, self._spec["containers"])))

    def _run_once(self) -> None:
        """As a Job's pod does, such as that of a Helm hook."""
        if not self.processes:
            self.processes = {each["name"]: self._start(each) for each in self._spec["containers"]}
        processes = self.processes.values()
        if not self._finished and not any(process.running for process in processes):
            failed = any(process.wait() for process in processes)
            set_status(self._kube, self._pod, {"phase": "Failed" if failed else "Succeeded"})
            self._finished = True

    def _report(self, ready: bool) -> None:
        if ready != self.ready:
            started = {"podIP": self.ip, "startTime": self._pod["metadata"]["creationTimestamp"]}
            set_status(self._kube, self._pod, running_status(ready) | started)
            self.ready = ready

    def _probe(self, container: Json) -> bool:
        probe = container["readinessProbe"]["httpGet"]
        host, port = self.address(probe["port"])
        return fetch(f"{probe['scheme'].lower()}://{host}:{port}{probe['path']}") is not None

    def _start(self, container: Json) -> Process:
        self.directory.mkdir(parents=True, exist_ok=True)
        kubeconfig = self._kubeconfig()
        paths = {m["mountPath"]: self._volume(m["name"]) for m in container.get("volumeMounts", ())}
        arguments = [self._localized(argument, paths) for argument in container["args"]]
        env = self._environment(container) | {"KUBECONFIG": str(kubeconfig)}
        command: list[object] = [sys.executable, "-m", "gpupin_cli"]
        if container.get("command") == ["kube-scheduler"]:
            command = [self._plane.programs / "kube-scheduler", *self._plane.gate_flags]
            self._localize_scheduler(Path(arguments[0].removeprefix("--config=")), kubeconfig)
        elif env.get("NVIDIA_VISIBLE_DEVICES") == "all":  # as NVIDIA's runtime would
            command = [sys.executable, "-m", "sandbox.nvml", self._hardware]
        if any(each.get("command") == ["kube-scheduler"] for each in self._spec["containers"]):
            command = with_hostname(self.name, command)
        return Process([*command, *arguments], self.directory / f"{container['name']}.log", env)

    def _localized(self, argument: str, paths: dict[str, Path]) -> str:
        for mount, path in paths.items():
            argument = argument.replace(f"={mount}/", f"={path}/")
        return on_pod_address(argument, self.ip)

    def _localize_scheduler(self, path: Path, kubeconfig: Path) -> None:
        configuration = yaml.safe_load(path.read_text().replace("//127.0.0.1:", f"//{self.ip}:"))
        configuration.setdefault("clientConnection", {})["kubeconfig"] = str(kubeconfig)
        path.write_text(yaml.safe_dump(configuration))

    def _kubeconfig(self) -> Path:
        bound_to = {"kind": "Pod", "name": self.name, "uid": self._pod["metadata"]["uid"]}
        request = {"spec": {"boundObjectRef": bound_to, "expirationSeconds": 30 * 24 * 3600}}
        path = self._path("serviceaccounts", self._spec["serviceAccountName"])
        token = self._kube.create(f"{path}/token", request)["status"]["token"]
        return self._plane.write_kubeconfig(self.directory / "kubeconfig", token, self._namespace)

    def _environment(self, container: Json) -> dict[str, str]:
        env: dict[str, str] = {}
        for source in container.get("envFrom", ()):
            env |= self._kube.get(self._path("configmaps", source["configMapRef"]["name"]))["data"]
        for variable in container.get("env", ()):
            field = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            part, _, name = (field or "").partition(".")
            value = self._pod[part][name] if field else variable["value"]
            env[variable["name"]] = value
        return env

    def _volume(self, name: str) -> Path:
        volume = next(volume for volume in self._spec["volumes"] if volume["name"] == name)
        directory = self.directory / name
        directory.mkdir(exist_ok=True)
        if source := volume.get("configMap"):
            for key, text in self._kube.get(self._path("configmaps", source["name"]))[
                "data"
            ].items():
                (directory / key).write_text(text)
        if source := volume.get("secret"):
            secret = self._kube.get(self._path("secrets", source["secretName"]))
            for key, encoded in secret["data"].items():
                (directory / key).write_bytes(base64.b64decode(encoded))
        return directory

    def _path(self, collection: str, name: str) -> str:
        return f"/api/v1/namespaces/{self._namespace}/{collection}/{name}"
