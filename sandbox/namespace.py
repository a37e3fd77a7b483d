"""A namespace of the sandbox. All that it tells is read back from the API server."""

from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.pods import pods_in
from sandbox.pods import waits_because
from sandbox.processes import wait_for


class Namespace:
    def __init__(self, kube: Kube, name: str) -> None:
        self.name, self.path = name, pods_in(name)
        self._kube = kube

    def create(self, pod: Json) -> Json:
        return self._kube.create(self.path, pod, timeout=30)

    def get(self, name: str) -> Json:
        return self._kube.get(f"{self.path}/{name}")

    def pods(self) -> list[Json]:
        return self._kube.items(self.path)

    def running(self) -> dict[str, str]:
        """The node of each running pod."""
        running = (pod for pod in self.pods() if pod["status"]["phase"] == "Running")
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in running}

    def wait_until_running(self, name: str) -> str:
        return wait_for(f"pod {name} to run", lambda: self.running().get(name))

    def wait_until_waiting(self, name: str, because: str = "") -> str:
        def reason() -> str | None:
            found = waits_because(self.get(name))
            return found if because in found else None

        return wait_for(f"pod {name} to wait because of {because!r}", reason)

    def finish(self, name: str) -> None:
        self._kube.patch(f"{self.path}/{name}/status", {"status": {"phase": "Succeeded"}})

    def delete(self, name: str) -> None:
        self._kube.delete(f"{self.path}/{name}")
        wait_for(f"pod {name} to go", lambda: not self._kube.find(f"{self.path}/{name}"))

    def clear(self) -> None:
        def is_empty() -> bool:
            self._kube.delete(self.path)
            return not self.pods()

        wait_for(f"the pods of {self.name} to go", is_empty)
