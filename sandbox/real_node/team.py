"""A namespace on the real node. Its pods are judged by what the runtime was told to give them."""

import itertools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from gpupin.errors import GpupinError
from gpupin.sources.kube.client import Json, Kube
from sandbox.namespace import Namespace
from sandbox.pods import waits_because
from sandbox.processes import wait_for
from sandbox.real_node.node import RealNode, Run


class Team(Namespace):
    def __init__(self, kube: Kube, node: RealNode, name: str) -> None:
        super().__init__(kube, name)
        self._node = node

    def create(self, pod: Json) -> Json:
        # A token would cost each pod a mount, and the kubelet waits for mounts in steps of 0.3 s.
        return super().create(pod | {"spec": pod["spec"] | {"automountServiceAccountToken": False}})

    def create_at_once(self, pods: Iterable[Json]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.create, pods))

    def runs(self) -> list[Run]:
        return [run for run in self._node.runs() if run.namespace == self.name]

    def devices(self) -> dict[str, set[str]]:
        """Of each pod that has a running container."""
        found: dict[str, set[str]] = {}
        for run in self.runs():
            if run.running:
                found.setdefault(run.pod, set()).update(run.devices)
        return found

    def devices_in_use(self) -> set[str]:
        return set().union(*self.devices().values())

    def wait_for_devices(self, name: str) -> set[str]:
        wait_for(f"pod {name} to start", lambda: name in self.devices() or name in self.failures())
        return self.devices().get(name, set())

    def failures(self) -> dict[str, str]:
        """Why each failed pod failed."""
        statuses = {pod["metadata"]["name"]: pod["status"] for pod in self.pods()}
        return {
            name: f"{status.get('reason')}: {status.get('message')}"
            for name, status in statuses.items()
            if status["phase"] == "Failed"
        }

    def unfinished(self) -> list[Json]:
        query = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
        return self._kube.items(self.path, query)

    def wait_until_ended(self, seconds: float = 300) -> None:
        def check() -> bool:
            if left := self.unfinished():
                raise GpupinError("".join(map(_describe, left)))
            return True

        wait_for("every pod to end", check, seconds)


def _describe(pod: Json) -> str:
    status = pod["status"]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    states = {each["name"]: each["state"] for each in containers}
    return f"\n{pod['metadata']['name']} is {status['phase']}: {waits_because(pod) or states}"


def collisions(runs: Iterable[Run]) -> list[tuple[Run, Run]]:
    """The pairs of containers, of different pods, that had one device at the same time."""
    return [
        (one, other)
        for one, other in itertools.combinations(runs, 2)
        if (one.namespace, one.pod) != (other.namespace, other.pod)
        and max(one.started, other.started) < min(one.ended, other.ended)
        and not set(one.devices).isdisjoint(other.devices)
    ]
