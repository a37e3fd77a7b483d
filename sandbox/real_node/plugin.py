"""A stand-in for NVIDIA's device plugin, with the habits of the real one, the bad ones too.

python -m sandbox.real_node.plugin DRIVER_DIRECTORY
"""

import itertools
import logging
import os
import queue
import signal
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import grpc
import msgspec

from gpupin.model.formats import keys
from sandbox.hardware import Machine
from sandbox.real_node.driver import FAULTS, MACHINE, NVML_ERROR
from sandbox.real_node.isolation import NUMA_NODES
from sandbox.real_node.kubelet_api import call, decode, encode

log = logging.getLogger("plugin")

SOCKETS = Path("/var/lib/kubelet/device-plugins")
CDI_KIND = "k8s.device-plugin.nvidia.com/gpu="
OPTIONS = {"get_preferred_allocation_available": True}
# Both as in the real plugin.
DIAL_SECONDS = 5
RETRY_SECONDS = 30
POLL_SECONDS = 0.05


def uuid_of(device_id: str) -> str:
    return device_id.partition("::")[0]


def numa_nodes_by_resource(machine: Machine) -> dict[str, dict[str, int]]:
    """The NUMA node of each device ID. The first half of the GPUs are on the first node."""
    resources = {uuid: resource for resource, uuid in machine.plugin_devices()}
    suffixes = [f"::{n}" for n in range(machine.replicas)] if machine.replicas > 1 else [""]
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for (gpu, _), uuid in zip(machine.devices, machine.uuids, strict=True):
        numa_node = machine.gpus.index(gpu) * NUMA_NODES // len(machine.gpus)
        found[resources[uuid]] |= {uuid + suffix: numa_node for suffix in suffixes}
    return found


class Server:
    """Serves one resource. A new one takes every device for healthy."""

    def __init__(self, resource: str, numa_nodes: dict[str, int]) -> None:
        self._resource, self._numa_nodes = resource, numa_nodes
        self._socket = SOCKETS / f"nvidia-{resource.partition('/')[2]}.sock"
        self._unhealthy: set[str] = set()
        # One queue for all streams, so that a second client takes faults from the first.
        self._faults: queue.SimpleQueue[str] = queue.SimpleQueue()
        unary = grpc.unary_unary_rpc_method_handler
        methods: dict[str, Any] = {
            "GetDevicePluginOptions": unary(lambda request, _: encode("Options", **OPTIONS)),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "GetPreferredAllocation": unary(self._prefer),
            "Allocate": unary(self._allocate),
        }
        service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
        self._server = grpc.server(ThreadPoolExecutor(16), [service])
        self._server.add_insecure_port(f"unix://{self._socket}")
        self._server.start()

    def stop(self) -> None:
        self._server.stop(None).wait()
        self._socket.unlink(missing_ok=True)

    def register(self, kubelet: Path) -> None:
        request = encode(
            "RegisterRequest",
            version="v1beta1",
            endpoint=self._socket.name,
            resource_name=self._resource,
            options=OPTIONS,
        )
        call(kubelet, "/v1beta1.Registration/Register", request, DIAL_SECONDS)
        log.info("registered %s at %s", self._resource, kubelet)

    def report_xid(self, card: Collection[str]) -> None:
        """The real plugin marks just one of a card's slices, or of its replicas."""
        if affected := [each for each in self._numa_nodes if uuid_of(each) in card]:
            self._faults.put(affected[-1])

    def report_nvml_error(self) -> None:
        for device_id in self._numa_nodes:
            self._faults.put(device_id)

    def _list_and_watch(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        yield self._devices()
        while context.is_active():
            with suppress(queue.Empty):
                self._unhealthy.add(self._faults.get(timeout=0.2))
                yield self._devices()

    def _devices(self) -> bytes:
        devices = [
            {
                "id": device_id,
                "health": "Unhealthy" if device_id in self._unhealthy else "Healthy",
                "topology": {"nodes": [{"id": numa_node}]},
            }
            for device_id, numa_node in self._numa_nodes.items()
        ]
        return encode("Devices", devices=devices)

    def _prefer(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        """Spread over the GPUs, the first GPU first."""
        containers = []
        for choice in decode("Choices", request).containers:
            chosen = list(choice.must_include)
            left = [i for i in self._numa_nodes if i in choice.available and i not in chosen]
            if len(chosen) + len(left) < choice.size:
                context.abort(grpc.StatusCode.UNKNOWN, "not enough available devices")
            while len(chosen) < choice.size:
                emptiest = Counter(map(uuid_of, left)).most_common(1)[0][0]
                chosen.append(next(i for i in left if uuid_of(i) == emptiest))
                left.remove(chosen[-1])
            containers.append({"ids": chosen})
        return encode("IdsByContainer", containers=containers)

    def _allocate(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        containers = []
        for container in decode("IdsByContainer", request).containers:
            if unknown := set(container.ids) - self._numa_nodes.keys():
                context.abort(grpc.StatusCode.UNKNOWN, f"unknown devices: {unknown}")
            uuids = dict.fromkeys(map(uuid_of, container.ids))
            if "cdi" in os.environ.get("DEVICE_LIST_STRATEGY", ""):
                containers.append({"cdi_devices": [{"name": CDI_KIND + uuid} for uuid in uuids]})
            else:
                variable = {"key": keys.VISIBLE_DEVICES, "value": ",".join(uuids)}
                containers.append({"envs": [variable]})
        return encode("Allocations", containers=containers)


def identity(socket: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        found = socket.stat()
        return found.st_ino, found.st_mtime_ns
    return None


def serve_until_restart(driver: Path, kubelet: Path) -> None:
    """Returns when the kubelet's socket is created anew, or some time after a failed start."""
    machine = msgspec.json.decode((driver / MACHINE).read_bytes(), type=Machine)
    known_socket, retry_at = identity(kubelet), float("inf")
    with ExitStack() as stack:
        faults = stack.enter_context((driver / FAULTS).open())
        faults.seek(0, os.SEEK_END)
        servers = []
        for resource, numa_nodes in numa_nodes_by_resource(machine).items():
            server = Server(resource, numa_nodes)
            try:
                server.register(kubelet)
            except grpc.RpcError as error:
                log.error("cannot register at %s: %s", kubelet, error.code())
                server.stop()
                retry_at = time.monotonic() + RETRY_SECONDS
                break
            servers.append(server)
            stack.callback(server.stop)
        while identity(kubelet) in (known_socket, None) and time.monotonic() < retry_at:
            for fault, server in itertools.product(faults.read().split(), servers):
                if fault == NVML_ERROR:
                    server.report_nvml_error()
                else:
                    server.report_xid(next(g.uuids() for g in machine.gpus if g.uuid == fault))
            time.sleep(POLL_SECONDS)


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    kubelet = Path(os.environ.get("KUBELET_SOCKET", SOCKETS / "kubelet.sock"))
    while True:
        serve_until_restart(Path(sys.argv[1]), kubelet)


if __name__ == "__main__":
    main()
