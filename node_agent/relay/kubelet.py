"""Calls to the kubelet."""

import time
from pathlib import Path

import grpc

from gpupin.errors import GpupinError
from gpupin.model.formats import uuids
from node_agent.relay import api
from node_agent.relay.fence import Fence
from node_agent.relay.holders import Replica

TIMEOUT_SECONDS = 1
REGISTER_TIMEOUT_SECONDS = 5  # the kubelet calls back before it answers
# The pod-resources API takes 100 calls a second from all of its clients together.
RATE_LIMIT_PAUSE_SECONDS = 0.01


class Kubelet:
    def __init__(self, directory: Path, plugins: Path | None = None) -> None:
        self.plugins = plugins or directory / "device-plugins"
        self._pod_resources = directory / "pod-resources" / "kubelet.sock"
        if not self.plugins.is_dir():
            raise GpupinError(
                f"{self.plugins} does not exist. Set --device-plugins-dir to the folder that has "
                "the kubelet's kubelet.sock, which does not move with its --root-dir."
            )

    def instance(self) -> tuple[int, int] | None:
        """Changes when the kubelet restarts. None until it has first started."""
        try:
            socket = (self.plugins / "kubelet.sock").stat()
        except FileNotFoundError:
            return None
        return socket.st_ino, socket.st_mtime_ns

    def register(self, resource: str, socket: Path, options: api.Message) -> None:
        request = api.RegisterRequest(
            version=api.VERSION, endpoint=socket.name, resource_name=resource, options=options
        ).SerializeToString()
        kubelet = self.plugins / "kubelet.sock"
        try:
            api.call(
                kubelet, api.REGISTRATION, "Register", request, timeout=REGISTER_TIMEOUT_SECONDS
            )
        except grpc.RpcError as error:
            cause = error.details()
            raise GpupinError(f"cannot register {resource} with the kubelet: {cause}") from error

    def update_holders(self, fence: Fence) -> None:
        """The fence stays locked meanwhile, so that no list is older than an Allocate call."""
        listing = {
            f"{pod.namespace}/{pod.name}": {
                replica for container in pod.containers for replica in _replicas(container.devices)
            }
            for pod in self.pods()
        }
        fence.holders.listed(listing, time.monotonic())

    def pods(self) -> list[api.Message]:
        return list(api.PodList.FromString(self._ask("List")).pods)

    def healthy_replicas(self) -> set[Replica]:
        answer = api.Allocatable.FromString(self._ask("GetAllocatableResources"))
        return _replicas(answer.devices)

    def _ask(self, method: str) -> bytes:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            try:
                return api.call(
                    self._pod_resources, api.POD_RESOURCES, method, timeout=TIMEOUT_SECONDS
                )
            except grpc.RpcError as error:
                limited = error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
                if not limited or time.monotonic() > deadline:
                    raise GpupinError(
                        f"the kubelet does not answer on {self._pod_resources}: {error.code().name}"
                        ". Is --kubelet-dir (the chart's relay.kubeletDir) its --root-dir?"
                    ) from error
            time.sleep(RATE_LIMIT_PAUSE_SECONDS)


def _replicas(devices: api.Message) -> set[Replica]:
    """Other vendors' devices are left out."""
    replicas = (Replica(each.resource_name, id) for each in devices for id in each.ids)
    return {replica for replica in replicas if uuids.canonical(replica.uuid)}
