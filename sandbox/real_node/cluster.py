"""The cluster with the real node, as tests and benchmarks use it from outside the namespaces."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import msgspec

from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import RelayDevice, RelayStatus
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.plugin_pods import registers_with_relay
from gpupin.sources.objects.pods import pods_in
from sandbox.hardware import Machine
from sandbox.processes import wait_for
from sandbox.real_node.daemons import Daemon
from sandbox.real_node.manifests import PLUGIN_NAMESPACE
from sandbox.real_node.node import RealNode
from sandbox.real_node.team import Team

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gpupin"
PLUGIN_WEBHOOK = "device-plugin.gpupin.io"
STRATEGIC_MERGE_PATCH = "application/strategic-merge-patch+json"
VALUES: Json = {
    "webhook": {"replicas": 1},
    # On a busy machine a lone scheduler would lose its lease, and restart.
    "scheduler": {"replicas": 1, "configuration": {"leaderElection": {"leaderElect": False}}},
    "dashboard": {"enabled": False},
}


class Cluster:
    def __init__(self, machine: Machine, node: RealNode, kube: Kube, logs: Path) -> None:
        self.machine, self.node, self.kube, self.logs = machine, node, kube, logs
        self.node_path = f"{NODES}/{machine.name}"
        self._numbers = itertools.count()

    def new_team(self, *, through_gpupin: bool = True) -> Team:
        """Without gpupin, its pods pass no webhook and go to the default scheduler."""
        name = f"team-{next(self._numbers)}"
        self.node.create_namespace(name, {} if through_gpupin else {keys.MODE: "off"})
        return Team(self.kube, self.node, name)

    def gpupin(self, *arguments: str) -> str:
        result = self.node.gpupin(*arguments)
        if result.returncode:
            raise GpupinError(f"gpupin {' '.join(arguments)}: {result.stdout}{result.stderr}")
        return result.stdout

    def enable_relay(self, mode: str = keys.FENCE_MODE) -> str:
        return self.gpupin("relay", "enable", self.machine.name, f"--mode={mode}")

    def disable_relay(self) -> str:
        return self.gpupin("relay", "disable", self.machine.name)

    def relay_mode(self) -> str | None:
        labels: dict[str, str] = self.kube.get(self.node_path)["metadata"]["labels"]
        return labels.get(keys.RELAY_LABEL)

    def relay_status(self) -> dict[str, RelayDevice]:
        """What the relay has published on the Node, by UUID."""
        text = self.kube.get(self.node_path)["metadata"]["annotations"].get(keys.RELAY_STATUS, "{}")
        return {each.uuid: each for each in msgspec.json.decode(text, type=RelayStatus).devices}

    def allocatable(self, resource: str = keys.GPU_RESOURCE) -> int:
        return int(self.kube.get(self.node_path)["status"]["allocatable"].get(resource, 0))

    def wait_until_offered(self, uuids: Iterable[str], *, by_relay: bool = True) -> None:
        """Until the kubelet takes just these devices for healthy, and the Node says so too."""
        wanted = set(uuids)

        def check() -> bool:
            healthy = self.node.healthy_devices()
            if any(self.allocatable(resource) != len(ids) for resource, ids in healthy.items()):
                raise GpupinError("the Node's allocatable is not the kubelet's yet")
            if bool(healthy.pop(keys.RELAY_RESOURCE, None)) != by_relay:
                raise GpupinError(f"the relay is {'not' if by_relay else 'still'} in the path")
            offered = {each.partition("::")[0] for ids in healthy.values() for each in ids}
            if offered != wanted:
                raise GpupinError(f"missing: {wanted - offered}, extra: {offered - wanted}")
            return True

        wait_for("the kubelet's devices", check)

    def crash(self, daemon: Daemon) -> None:
        """Kill it, and wait until the kubelet has started it again."""
        before = wait_for(f"the {daemon} to run", lambda: self.node.pid(daemon))
        self.node.kill(daemon)
        wait_for(f"the {daemon} to restart", lambda: self.node.pid(daemon) not in (None, before))

    def replace_plugin_pod(self) -> None:
        before = self.node.pid("plugin")
        self.kube.delete(pods_in(PLUGIN_NAMESPACE))
        wait_for("a new device plugin", lambda: self.node.pid("plugin") not in (None, before))

    def bypass_relay(self) -> None:
        """Replace the plugin's pod while the webhook's entry for it fails, as in an outage."""

        def send_calls_to(path: str) -> None:
            entry = {"name": PLUGIN_WEBHOOK, "clientConfig": {"service": {"path": path}}}
            self.kube.patch(WEBHOOKS, {"webhooks": [entry]}, STRATEGIC_MERGE_PATCH)

        def is_bypassed() -> bool:
            self.replace_plugin_pod()
            return not any(map(registers_with_relay, self.kube.items(pods_in(PLUGIN_NAMESPACE))))

        send_calls_to("/nowhere")
        try:
            wait_for("a device plugin that the webhook has missed", is_bypassed)
        finally:
            send_calls_to("/device-plugin")

    def change_hardware(self, machine: Machine) -> None:
        self.machine = machine
        self.node.set_hardware(machine)
        self.replace_plugin_pod()
        labels = {keys.UUID_LABEL + uuid for uuid in machine.uuids}
        wait_for(
            "the agent to label the node",
            lambda: labels <= self.kube.get(self.node_path)["metadata"]["labels"].keys(),
        )

    def patch_node_metadata(self, **fields: Json) -> None:
        self.kube.patch(self.node_path, {"metadata": fields})
