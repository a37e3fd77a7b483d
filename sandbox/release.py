"""The chart that users deploy, installed with the real helm."""

import json
import tempfile
from collections.abc import Callable
from importlib.resources import files

from gpupin.errors import GpupinError
from gpupin.sources.kube.client import Json, Kube
from sandbox.kubelets import Kubelets
from sandbox.processes import fetch, free_port, wait_for
from sandbox.proxy import Address, Proxy
from sandbox.runtime import LocalPod

NAMESPACE = "gpupin"
CHART = files("deploy") / "chart"
COMPONENT = "app.kubernetes.io/component"
# Time runs some twenty times faster here than with a real dcgm-exporter.
QUICK = {
    "refreshSeconds": 1,
    "maxLagSeconds": 2,
    "staleSeconds": 8,
    "idleSeconds": 5,
    "agent": {"intervalSeconds": 1},
    "webhook": {"drainSeconds": 1},
    "scheduler": {
        "configuration": {
            "podMaxBackoffSeconds": 2,
            "leaderElection": {
                "leaseDuration": "4s",
                "renewDeadline": "3s",
                "retryPeriod": "500ms",
            },
        }
    },
}


def merged(base: Json, over: Json) -> Json:
    nested = {k for k in base.keys() & over.keys() if isinstance(base[k], dict)}
    return base | over | {key: merged(base[key], over[key]) for key in nested}


class Release:
    def __init__(
        self, kube: Kube, kubelets: Kubelets, prometheus_url: str, helm: Callable[..., str]
    ) -> None:
        self._kube, self._kubelets, self._helm = kube, kubelets, helm
        self._proxies: dict[Address, Proxy] = {}
        components = ("webhook", "scheduler", "extender", "agent", "relay", "claims", "dashboard")
        self._base: Json = {name: {"port": free_port()} for name in components}
        self._base["webhook"]["servicePort"] = free_port()
        self._base["prometheus"] = {"url": prometheus_url}

    def install(self, values: Json | None = None, *, wait: bool = True, quick: bool = True) -> None:
        """`helm install`, or `helm upgrade` if it is installed."""
        with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
            json.dump(merged(merged(self._base, QUICK if quick else {}), values or {}), file)
            file.flush()
            target = ("gpupin", CHART, "--namespace", NAMESPACE, "--create-namespace")
            self._helm("upgrade", "--install", *target, "--values", file.name)
        for service in self._kube.items(f"/api/v1/namespaces/{NAMESPACE}/services"):
            self._expose(service["spec"])
        if wait:
            self.wait_until_ready()

    def uninstall(self) -> None:
        self._helm("uninstall", "gpupin", "--namespace", NAMESPACE)
        wait_for("gpupin's pods to go", lambda: not self._kubelets.local)
        self.close()

    def close(self) -> None:
        while self._proxies:
            self._proxies.popitem()[1].stop()

    def pods(self, component: str) -> list[LocalPod]:
        pods = list(self._kubelets.local.values())
        return [p for p in pods if p.labels[COMPONENT] == component and not p.deleted.is_set()]

    def service(self, component: str) -> str:
        """Its `host:port`."""
        spec = self._kube.get(f"/api/v1/namespaces/{NAMESPACE}/services/gpupin-{component}")["spec"]
        return f"{spec['clusterIP']}:{spec['ports'][0]['port']}"

    def extender_metrics(self) -> str:
        """Empty while none is ready, and with a routing whose extender serves TLS."""
        addresses = (pod.address("http") for pod in self.pods("scheduler") if pod.ready)
        pages = (fetch(f"http://{host}:{port}/metrics") for host, port in addresses)
        return next(filter(None, pages), "")

    def wait_until_ready(self) -> None:
        try:
            wait_for("gpupin's pods to be ready", self._is_rolled_out)
        except GpupinError as error:
            unready = (pod for pod in list(self._kubelets.local.values()) if not pod.ready)
            logs = (p.log.read_text()[-2000:] for pod in unready for p in pod.processes.values())
            raise GpupinError("\n".join([str(error), *logs])) from error

    def _is_rolled_out(self) -> bool:
        wanted = 0
        for kind in ("deployments", "daemonsets"):
            for found in self._kube.items(f"/apis/apps/v1/namespaces/{NAMESPACE}/{kind}"):
                status = found["status"]
                replicas = found["spec"].get("replicas", status.get("desiredNumberScheduled"))
                updated = status.get("updatedReplicas") or status.get("updatedNumberScheduled", 0)
                if status.get("observedGeneration") != found["metadata"]["generation"]:
                    return False
                if updated != replicas:
                    return False
                wanted += replicas
        pods = list(self._kubelets.local.values())
        paths = list(self._kubelets.relay_paths.values())
        running = len(pods) + sum(len(path.relay_pods) for path in paths)
        settled = all(path.relay.has_started for path in paths if path.relay)
        return running == wanted and settled and all(pod.ready for pod in pods)

    def _expose(self, spec: Json) -> None:
        port, component = spec["ports"][0], spec["selector"][COMPONENT]
        address = (spec["clusterIP"], port["port"])

        def backends() -> list[Address]:
            return [pod.address(port["targetPort"]) for pod in self.pods(component) if pod.ready]

        if address not in self._proxies:
            self._proxies[address] = Proxy(address, backends)
