"""How a node stands with its relay, from the Node and from its relay's and plugin's pods."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import quote

import msgspec

from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from gpupin.model.formats.quantities import whole_number
from gpupin.model.formats.relay_status import RESTARTING, RelayDevice, unknown_mode
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.meta import condition
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.plugin_pods import plugin_container, registers_with_relay
from gpupin.sources.objects.pods import PODS, UNFINISHED, WirePod
from gpupin.text import quoted

RELAY_LABELS = keys.component_labels("relay")
KEEPER_LABELS = keys.component_labels("relay-limit")


class State(StrEnum):
    OFF = "off"
    ACTIVE = "active"
    WAITING = "waiting"  # for the plugin or the kubelet
    BYPASSED = "bypassed"
    DOWN = "down"


@dataclass
class RelayNode:
    node: WireNode
    relay_pods: list[Json]
    plugin_pods: list[Json]
    limit_keepers: list[Json]
    pods_with_limit: list[str]  # on gpupin.io/relay, each as `namespace/name`

    @property
    def name(self) -> str:
        return self.node.metadata.name

    @property
    def mode(self) -> str | None:
        return self.node.labels.get(keys.RELAY_LABEL)

    @property
    def relay_pod(self) -> Json | None:
        return _current(self.relay_pods)

    @property
    def plugin_pod(self) -> Json | None:
        return _current(self.plugin_pods)

    @property
    def is_ready(self) -> bool:
        ready = condition(self.node.status.conditions, "Ready")
        return ready is not None and ready.status == "True"

    @property
    def relay_is_ready(self) -> bool:
        return any(is_ready(pod) for pod in self.relay_pods)

    @property
    def plugin_uses_relay(self) -> bool:
        return any(map(registers_with_relay, self.plugin_pods))

    @property
    def allocatable(self) -> set[str]:
        amounts = self.node.status.allocatable or {}
        return {name for name, amount in amounts.items() if whole_number(amount)}

    @property
    def devices(self) -> tuple[RelayDevice, ...]:
        """Empty unless the annotation can be trusted."""
        status = self.node.to_model().relay
        return status.devices if status else ()

    @property
    def replicas(self) -> int:
        """Of all that NVIDIA's device plugin offers."""
        offers = self.node.to_model().offers.items()
        return sum(o.capacity for name, o in offers if name.startswith(keys.NVIDIA_RESOURCES))

    @property
    def problem(self) -> str | None:
        """Why the relay leaves the node to the device plugin."""
        status = self.node.to_model().last_relay_status
        return (status and status.problem) or None

    @property
    def mode_in_force(self) -> str | None:
        status = self.node.to_model().relay
        return status.mode if status else None

    @property
    def state(self) -> State:
        if self.mode is None and not self.plugin_uses_relay:
            return State.OFF
        if self.devices and all(d.reason != RESTARTING for d in self.devices):
            is_switching = self.mode in keys.RELAY_MODES and self.mode != self.mode_in_force
            return State.WAITING if is_switching else State.ACTIVE
        if not self.relay_is_ready:
            return State.DOWN
        is_bypassed = self.problem or (self.plugin_pod and not self.plugin_uses_relay)
        return State.BYPASSED if is_bypassed else State.WAITING

    @property
    def advice(self) -> str | None:
        if self.mode not in (None, *keys.RELAY_MODES):
            return unknown_mode(self.name, self.mode or "")
        if self.state is State.BYPASSED and self.problem:
            return f"{self.name} works as if it had no relay: {self.problem}"
        if self.state is State.BYPASSED:
            return (
                f"the device plugin on {self.name} does not go through the relay. "
                f"Restart it behind the relay with: gpupin relay enable {self.name}"
            )
        if self.state is State.DOWN:
            harm = ", so no GPU pod can start there" if self.plugin_uses_relay else ""
            return (
                f"the relay on {self.name} is down{harm}. "
                f"To do without it, run: gpupin relay disable {self.name}"
            )
        return None


class RelayNodes:
    def __init__(self, kube: Kube, namespace: str) -> None:
        self.kube, self.namespace = kube, namespace

    def names(self) -> list[str]:
        """The nodes that have a relay, and those from which one has been half removed."""
        return [
            node.key
            for node in self.selected(None)
            if keys.RELAY_LABEL in node.labels or keys.RELAY_STATUS in node.annotations
        ]

    def selected(self, selector: str | None) -> list[WireNode]:
        found = self.kube.items(NODES, {"labelSelector": selector or ""})
        return [msgspec.convert(node, WireNode) for node in found]

    def with_gpus(self, selector: str | None) -> Iterator[str]:
        for node in self.selected(selector):
            if any(name.startswith(keys.NVIDIA_RESOURCES) for name in node.status.capacity or ()):
                yield node.key

    def daemon_set(self) -> Json | None:
        return self.kube.find(f"/apis/apps/v1/namespaces/{self.namespace}/daemonsets/gpupin-relay")

    def read(self, name: str) -> RelayNode:
        node = self.kube.find(f"{NODES}/{quote(name, safe='')}") if name.strip(".") else None
        if node is None:
            raise GpupinError(f"there is no node {quoted(name)}. List them with: gpupin nodes")
        pods = self.kube.items(PODS, {"fieldSelector": f"spec.nodeName={name},{UNFINISHED}"})
        ours = [pod for pod in pods if pod["metadata"]["namespace"] == self.namespace]
        wires = (msgspec.convert({"spec": pod["spec"]}, WirePod) for pod in pods)
        return RelayNode(
            msgspec.convert(node, WireNode),
            relay_pods=_labelled(ours, RELAY_LABELS),
            plugin_pods=[pod for pod in pods if plugin_container(pod)],
            limit_keepers=_labelled(ours, KEEPER_LABELS),
            pods_with_limit=[
                "{namespace}/{name}".format_map(pod["metadata"])
                for pod, wire in zip(pods, wires, strict=True)
                if wire.has_limit(keys.RELAY_RESOURCE)
            ],
        )


def _labelled(pods: list[Json], labels: dict[str, str]) -> list[Json]:
    return [pod for pod in pods if labels.items() <= pod["metadata"].get("labels", {}).items()]


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", ())
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


def _current(pods: list[Json]) -> Json | None:
    return next((pod for pod in pods if "deletionTimestamp" not in pod["metadata"]), None)
