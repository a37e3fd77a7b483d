"""Enables or disables one node's relay, in the order that leaves it without GPUs the shortest.

Each step looks at the node first, so a command that was interrupted can be run again.
"""

import time
from collections.abc import Callable

from gpupin.errors import GpupinError
from gpupin.model import keys
from gpupin.sources.kube import Json
from gpupin.sources.nodes import NODES
from gpupin.sources.plugin_pods import registers_with_relay
from gpupin.sources.pods import pods_in
from gpupin_cli.relay_nodes import RelayNode, RelayNodes, State, is_ready

POLL_SECONDS = 0.25


class Switch:
    def __init__(
        self, cluster: RelayNodes, node: RelayNode, timeout: float, say: Callable[[str], object]
    ) -> None:
        self._cluster, self._kube, self._node = cluster, cluster.kube, node
        self._name, self._timeout = node.name, timeout
        self._say: Callable[[str], object] = lambda text: say(f"{node.name}: {text}")
        relays = "app.kubernetes.io/component=relay"
        self._see_logs = f"See: kubectl -n {cluster.namespace} logs --prefix -l {relays}"

    def check_before_enabling(self) -> None:
        namespace = self._cluster.namespace
        if not self._kube.find(f"/apis/apps/v1/namespaces/{namespace}/daemonsets/gpupin-relay"):
            raise GpupinError(
                f"namespace {namespace} has no DaemonSet gpupin-relay. "
                "Install or upgrade the chart, or pass --install-namespace."
            )
        if not self._node.is_ready:
            raise GpupinError(f"node {self._name} is not ready; try again when it is")
        if not self._node.plugin_pods:
            raise GpupinError(
                f"NVIDIA's device plugin does not run on {self._name}: no DaemonSet's pod there "
                f"has a container {' or '.join(keys.PLUGIN_CONTAINERS)}"
            )

    def enable(self, mode: str | None) -> None:
        label = self._refresh().mode
        mode = mode or (label if label in keys.RELAY_MODES else keys.FENCE_MODE)
        was_off = self._node.state is State.OFF
        if self._node.mode != mode:
            self._edit_node(labels={keys.RELAY_LABEL: mode})
            self._say(f"labelled {keys.RELAY_LABEL}={mode}")
        try:
            self._put_plugin_behind_relay()
        except GpupinError as error:
            if was_off:  # or the plugin's next restart would put it behind a relay that is down
                self._say(f"undoing it, because of this: {error}")
                self.disable()
            raise
        self._say(f"the relay is active, with {len(self._node.devices)} devices")

    def disable(self) -> None:
        self._refresh()
        if self._node.mode is not None:
            self._edit_node(labels={keys.RELAY_LABEL: None})
            self._say(f"removed the label {keys.RELAY_LABEL}")
        if not self._node.is_ready:
            if self._node.plugin_uses_relay:
                self._delete_plugin_pods()
            self._say("not ready, so its relay stops and its plugin restarts when it is back")
            return
        # In this order: when the relay exits, the kubelet drops the GPUs, whoever offers them now.
        self._wait("the relay to exit", lambda node: not node.relay_pods, self._see_logs)
        had_relay = keys.RELAY_STATUS in self._node.node.annotations
        if self._node.plugin_pods and (had_relay or self._node.plugin_uses_relay):
            self._return_plugin_to_kubelet()
        self._edit_node(annotations={keys.RELAY_STATUS: None})
        self._say("the relay is off")

    def _put_plugin_behind_relay(self) -> None:
        self._wait("the relay to be ready", lambda node: node.relay_is_ready, self._see_logs)
        if not self._node.plugin_uses_relay and not registers_with_relay(self._restart_plugin()):
            raise GpupinError(
                f"the webhook did not set {keys.KUBELET_SOCKET} in the device plugin's new pod on "
                f"{self._name}. Check the webhook with `gpupin doctor`, and try again."
            )
        self._wait(
            "the kubelet to take its GPUs from the relay",
            lambda node: node.state is State.ACTIVE,
            f"The device plugin must be version 0.17 or later. {self._see_logs}",
        )

    def _return_plugin_to_kubelet(self) -> None:
        if registers_with_relay(self._restart_plugin()):
            raise GpupinError(
                f"the device plugin's new pod on {self._name} still has {keys.KUBELET_SOCKET}, so "
                "the node has no GPUs. Remove it from the plugin's DaemonSet, or try again."
            )

        def gpus_are_back(node: RelayNode) -> bool:
            plugin_runs = node.plugin_pod is not None and is_ready(node.plugin_pod)
            has_gpus = any(name.startswith(keys.NVIDIA_RESOURCES) for name in node.allocatable)
            return plugin_runs and has_gpus and keys.RELAY_RESOURCE not in node.allocatable

        hint = "See the device plugin's log."
        self._wait("the kubelet to take its GPUs from the plugin", gpus_are_back, hint)

    def _restart_plugin(self) -> Json:
        """Gives its new pod."""
        old = self._delete_plugin_pods()

        def is_replaced(node: RelayNode) -> bool:
            return node.plugin_pod is not None and node.plugin_pod["metadata"]["uid"] not in old

        self._wait("the device plugin to restart", is_replaced, "See its DaemonSet's events.")
        return self._node.plugin_pod or {}

    def _delete_plugin_pods(self) -> set[str]:
        doomed = [pod["metadata"] for pod in self._node.plugin_pods]
        for metadata in doomed:
            self._kube.delete(f"{pods_in(metadata['namespace'])}/{metadata['name']}")
        return {metadata["uid"] for metadata in doomed}

    def _wait(self, what: str, is_done: Callable[[RelayNode], bool], hint: str) -> None:
        if is_done(self._refresh()):
            return
        self._say(f"waiting for {what}")
        deadline = time.monotonic() + self._timeout
        while not is_done(self._refresh()):
            if time.monotonic() > deadline:
                raise GpupinError(f"waited {self._timeout:g} s for {what} on {self._name}. {hint}")
            time.sleep(POLL_SECONDS)

    def _refresh(self) -> RelayNode:
        self._node = self._cluster.read(self._name)
        return self._node

    def _edit_node(self, **metadata: Json) -> None:
        self._kube.patch(f"{NODES}/{self._name}", {"metadata": metadata})
