"""Starts the node in its namespaces, and reaches it from outside.

The namespaces have a network of their own, so calls to the node and to the API server go through
a Unix socket. As a program, this is the first process inside them.
"""

import copyreg
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any

import msgspec

from gpupin.errors import ApiError
from sandbox.cluster import Sandbox
from sandbox.hardware import Machine
from sandbox.programs import programs
from sandbox.real_node.cluster import Cluster
from sandbox.real_node.driver import compile_nvml
from sandbox.real_node.isolation import Isolation, prepare_namespaces
from sandbox.real_node.node import RealNode

SOCKET = "node.sock"
AUTHKEY = b"gpupin"  # no secret: the socket's folder is closed to other users

copyreg.pickle(ApiError, lambda error: (ApiError, (error.status, str(error))))


@contextmanager
def real_cluster(machine: Machine) -> Iterator[Cluster]:
    """A cluster with this machine in it, not yet booted. Raises NamespacesForbidden."""
    with ExitStack() as stack:
        # Not under $TMPDIR, which another user may be unable to reach.
        directory = Path(tempfile.mkdtemp(prefix="gpupin-node-", dir="/tmp"))
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        isolation = Isolation(directory)
        binaries = isolation.reachable(programs().parent) / "bin"
        arguments = (binaries, compile_nvml(directory), msgspec.json.encode(machine).decode())
        inside = isolation.start(("-m", __name__, *arguments), isolation.home / "node.log")
        stack.callback(inside.stop)
        inside.wait_until("the cluster in the namespaces", (isolation.home / SOCKET).exists)

        manager: Any = _manager(isolation.home, node=None, kube=None)
        manager.connect()
        logs = next(isolation.home.glob("gpupin-sandbox-*"))
        yield Cluster(machine, manager.node(), manager.kube(), logs)


def _manager(home: Path, **getters: Any) -> BaseManager:
    class Manager(BaseManager):
        pass

    for name, getter in getters.items():
        Manager.register(name, getter)
    return Manager(str(home / SOCKET), AUTHKEY)


def _serve(binaries: str, nvml: str, machine: str) -> None:
    prepare_namespaces(Path.home())
    with Sandbox(programs=Path(binaries)) as sandbox:
        node = RealNode(sandbox, msgspec.json.decode(machine, type=Machine), Path(nvml))
        manager = _manager(Path.home(), node=lambda: node, kube=lambda: sandbox.kube)
        manager.get_server().serve_forever()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
