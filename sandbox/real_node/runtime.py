"""A stand-in container runtime. It starts nothing, and keeps a record of what it was told.

A container "runs" until it is stopped. One whose command is `sleep N` exits after N seconds, and
one with the variable SECONDS_TO_STOP takes so long to stop, or its whole grace period.
"""

import threading
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import grpc
from cri_api.v1 import api_pb2 as cri
from cri_api.v1 import api_pb2_grpc as cri_grpc

ENDPOINT = "unix:///run/runtime.sock"
KILLED = 137


@dataclass
class PodSandbox:
    config: Any
    ip: str
    runtime_handler: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created_at: int = field(default_factory=time.time_ns)
    ready: bool = True

    def describe(self) -> dict[str, Any]:
        state = cri.SANDBOX_READY if self.ready else cri.SANDBOX_NOTREADY
        return {"id": self.id, "state": state, "created_at": self.created_at} | _names(self.config)


@dataclass
class Container:
    config: Any
    pod: PodSandbox
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    created_at: int = field(default_factory=time.time_ns)
    started_at: int = 0
    finished_at: int = 0
    exit_code: int = 0

    @property
    def running(self) -> bool:
        return bool(self.started_at and not self.finished_at)

    @property
    def env(self) -> dict[str, str]:
        """The last value wins: the kubelet lists the plugin's variables before the pod's own."""
        return {variable.key: variable.value for variable in self.config.envs}

    @property
    def log_path(self) -> Path:
        """Under /var/log/pods. The kubelet later deletes all that starts with this path."""
        return Path(self.pod.config.log_directory, self.config.log_path)

    def describe(self) -> dict[str, Any]:
        state = cri.CONTAINER_RUNNING if self.started_at else cri.CONTAINER_CREATED
        return _names(self.config) | {
            "id": self.id,
            "state": cri.CONTAINER_EXITED if self.finished_at else state,
            "created_at": self.created_at,
            "image": self.config.image,
            "image_ref": self.config.image.image,
        }


def _names(config: Any) -> dict[str, Any]:
    return {"metadata": config.metadata, "labels": config.labels, "annotations": config.annotations}


def _matches(wanted: Any, described: Mapping[str, Any]) -> bool:
    return (
        wanted.id in ("", described["id"])
        and (not wanted.HasField("state") or wanted.state.state == described["state"])
        and all(described["labels"].get(k) == v for k, v in wanted.label_selector.items())
    )


class Runtime(cri_grpc.RuntimeServiceServicer, cri_grpc.ImageServiceServicer):  # type: ignore[misc]
    """Its methods with capitals are the calls of the Container Runtime Interface."""

    def __init__(
        self,
        on_start: Callable[[Container], object],
        on_stop: Callable[[Container, float], object],
    ) -> None:
        """`on_stop` is given the grace period, in seconds."""
        self.pods: dict[str, PodSandbox] = {}
        self.containers: dict[str, Container] = {}
        self.history: list[Container] = []  # all that ever started
        self._on_start, self._on_stop = on_start, on_stop
        self._addresses = (f"127.0.{n // 250 + 1}.{n % 250 + 1}" for n in range(60_000))
        self._lock = threading.Lock()
        self._server = grpc.server(ThreadPoolExecutor(64))
        cri_grpc.add_RuntimeServiceServicer_to_server(self, self._server)
        cri_grpc.add_ImageServiceServicer_to_server(self, self._server)
        self._server.add_insecure_port(ENDPOINT)
        self._server.start()

    def exit(self, container: Container, code: int) -> None:
        with self._lock:
            if not container.finished_at:
                container.exit_code, container.finished_at = code, time.time_ns()

    def stop_pod(self, pod: PodSandbox) -> None:
        for container in list(self.containers.values()):
            if container.pod is pod:
                self._on_stop(container, 0)
                self.exit(container, KILLED)
        pod.ready = False

    def Version(self, request: Any, context: Any) -> Any:
        return cri.VersionResponse(
            version="0.1.0", runtime_name="stand-in", runtime_version="1", runtime_api_version="v1"
        )

    def Status(self, request: Any, context: Any) -> Any:
        conditions = [{"type": kind, "status": True} for kind in ("RuntimeReady", "NetworkReady")]
        return cri.StatusResponse(status={"conditions": conditions})

    def RunPodSandbox(self, request: Any, context: Any) -> Any:
        with self._lock:
            pod = PodSandbox(request.config, next(self._addresses), request.runtime_handler)
        self.pods[pod.id] = pod
        return cri.RunPodSandboxResponse(pod_sandbox_id=pod.id)

    def StopPodSandbox(self, request: Any, context: Any) -> Any:
        if pod := self.pods.get(request.pod_sandbox_id):
            self.stop_pod(pod)
        return cri.StopPodSandboxResponse()

    def RemovePodSandbox(self, request: Any, context: Any) -> Any:
        self.pods.pop(request.pod_sandbox_id, None)
        return cri.RemovePodSandboxResponse()

    def ListPodSandbox(self, request: Any, context: Any) -> Any:
        pods = (pod.describe() for pod in list(self.pods.values()))
        return cri.ListPodSandboxResponse(items=[p for p in pods if _matches(request.filter, p)])

    def PodSandboxStatus(self, request: Any, context: Any) -> Any:
        pod = self.pods.get(request.pod_sandbox_id) or context.abort(grpc.StatusCode.NOT_FOUND, "")
        return cri.PodSandboxStatusResponse(status=pod.describe() | {"network": {"ip": pod.ip}})

    def CreateContainer(self, request: Any, context: Any) -> Any:
        container = Container(request.config, self.pods[request.pod_sandbox_id])
        container.log_path.touch()
        self.containers[container.id] = container
        return cri.CreateContainerResponse(container_id=container.id)

    def StartContainer(self, request: Any, context: Any) -> Any:
        container = self.containers[request.container_id]
        self._on_start(container)
        container.started_at = time.time_ns()
        self.history.append(container)
        if container.config.command[:1] == ["sleep"]:
            threading.Timer(float(container.config.command[1]), self.exit, (container, 0)).start()
        return cri.StartContainerResponse()

    def StopContainer(self, request: Any, context: Any) -> Any:
        if container := self.containers.get(request.container_id):
            self._on_stop(container, request.timeout)
            if container.running:
                time.sleep(min(request.timeout, float(container.env.get("SECONDS_TO_STOP", 0))))
            self.exit(container, 0)
        return cri.StopContainerResponse()

    def RemoveContainer(self, request: Any, context: Any) -> Any:
        self.containers.pop(request.container_id, None)
        return cri.RemoveContainerResponse()

    def ListContainers(self, request: Any, context: Any) -> Any:
        containers = (
            container.describe() | {"pod_sandbox_id": container.pod.id}
            for container in list(self.containers.values())
            if request.filter.pod_sandbox_id in ("", container.pod.id)
        )
        wanted = [each for each in containers if _matches(request.filter, each)]
        return cri.ListContainersResponse(containers=wanted)

    def ContainerStatus(self, request: Any, context: Any) -> Any:
        found = self.containers.get(request.container_id)
        found = found or context.abort(grpc.StatusCode.NOT_FOUND, "")
        times = {"started_at": found.started_at, "finished_at": found.finished_at}
        status = found.describe() | times | {"exit_code": found.exit_code}
        status["log_path"] = str(found.log_path)
        return cri.ContainerStatusResponse(status=status)

    def ImageStatus(self, request: Any, context: Any) -> Any:
        """Every image is there already. The user is the one of gpupin's image."""
        image = {"id": request.image.image, "size": 1, "uid": {"value": 65532}}
        return cri.ImageStatusResponse(image=image)

    def PullImage(self, request: Any, context: Any) -> Any:
        return cri.PullImageResponse(image_ref=request.image.image)

    def ListImages(self, request: Any, context: Any) -> Any:
        return cri.ListImagesResponse()

    def ImageFsInfo(self, request: Any, context: Any) -> Any:
        nothing_used = {"used_bytes": {"value": 0}, "inodes_used": {"value": 0}}
        usage = nothing_used | {"timestamp": time.time_ns(), "fs_id": {"mountpoint": "/var/lib"}}
        return cri.ImageFsInfoResponse(image_filesystems=[usage])
