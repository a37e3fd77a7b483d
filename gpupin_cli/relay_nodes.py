"""How a node stands with its relay, from the Node and from its relay's and plugin's pods."""

from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import quote

import msgspec

from gpupin.errors import GpupinError
from gpupin.model import keys
from gpupin.model.relay_status import HideReason, RelayDevice, unknown_mode
from gpupin.model.text import quoted
from gpupin.sources.kube import Json, Kube
from gpupin.sources.meta import condition, whole_number
from gpupin.sources.nodes import NODES, WireNode
from gpupin.sources.plugin_pods import plugin_container, registers_with_relay
from gpupin.sources.pods import PODS, UNFINISHED

RELAY_LABELS = keys.component_labels("relay")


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
    def mode_in_force(self) -> str | None:
        status = self.node.to_model().relay
        return status.mode if status else None

    @property
    def state(self) -> State:
        if self.mode is None and not self.plugin_uses_relay:
            return State.OFF
        if self.devices and all(d.reason != HideReason.RESTARTING for d in self.devices):
            is_switching = self.mode in keys.RELAY_MODES and self.mode != self.mode_in_force
            return State.WAITING if is_switching else State.ACTIVE
        if not self.relay_is_ready:
            return State.DOWN
        return State.BYPASSED if self.plugin_pod and not self.plugin_uses_relay else State.WAITING

    @property
    def advice(self) -> str | None:
        if self.mode not in (None, *keys.RELAY_MODES):
            return unknown_mode(self.name, self.mode or "")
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
        nodes = (msgspec.convert(node, WireNode) for node in self.kube.items(NODES))
        return [
            node.key
            for node in nodes
            if keys.RELAY_LABEL in node.labels or keys.RELAY_STATUS in node.annotations
        ]

    def read(self, name: str) -> RelayNode:
        node = self.kube.find(f"{NODES}/{quote(name, safe='')}") if name.strip(".") else None
        if node is None:
            raise GpupinError(f"there is no node {quoted(name)}. List them with: gpupin nodes")
        pods = self.kube.items(PODS, {"fieldSelector": f"spec.nodeName={name},{UNFINISHED}"})
        relays = [
            pod
            for pod in pods
            if pod["metadata"]["namespace"] == self.namespace
            and RELAY_LABELS.items() <= pod["metadata"].get("labels", {}).items()
        ]
        plugins = [pod for pod in pods if plugin_container(pod)]
        return RelayNode(msgspec.convert(node, WireNode), relays, plugins)


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", ())
    ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
    return ready and "deletionTimestamp" not in pod["metadata"]


def _current(pods: list[Json]) -> Json | None:
    return next((pod for pod in pods if "deletionTimestamp" not in pod["metadata"]), None)
