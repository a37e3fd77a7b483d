"""Enables or disables one node's relay, in the order that leaves it without GPUs the shortest.

Each step looks at the node first, so a command that was interrupted can be run again.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import MAX_REPLICAS, too_many_replicas
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.plugin_pods import registers_with_relay
from gpupin.sources.objects.pods import pods_in
from gpupin_cli.relay.limit_keeper import create_limit_keeper
from gpupin_cli.relay.nodes import RelayNode, RelayNodes, State, is_ready

POLL_SECONDS = 0.25
BROKEN = "in five minutes their containers can no longer restart."


class Switch:
    def __init__(
        self, cluster: RelayNodes, node: RelayNode, timeout: float, say: Callable[[str], object]
    ) -> None:
        self._cluster, self._kube, self._node = cluster, cluster.kube, node
        self.name, self._timeout = node.name, timeout
        self._say: Callable[[str], object] = lambda text: say(f"{node.name}: {text}")
        relays = "app.kubernetes.io/component=relay"
        self._see_logs = f"See: kubectl -n {cluster.namespace} logs --prefix -l {relays}"

    @property
    def has_no_plugin_yet(self) -> bool:
        return not self._node.plugin_pods

    def why_not_enable(self) -> str | None:
        if not self._node.is_ready:
            return f"node {self.name} is not ready; try again when it is"
        if not self._node.plugin_pods:
            return (
                f"NVIDIA's device plugin does not run on {self.name}: no DaemonSet's pod there "
                f"has a container {' or '.join(keys.PLUGIN_CONTAINERS)}"
            )
        if self._node.replicas > MAX_REPLICAS:
            return f"on {self.name} {too_many_replicas(self._node.replicas)}"
        return None

    def enable(self, mode: str | None) -> None:
        label = self._refresh().mode
        mode = mode or (label if label in keys.RELAY_MODES else keys.FENCE_MODE)
        was_off = self._node.state is State.OFF
        if self._node.mode != mode:
            self.edit_node(labels={keys.RELAY_LABEL: mode})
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
        if pods := ", ".join(self._refresh().pods_with_limit):
            self._say(f"these pods have the limit {keys.RELAY_RESOURCE}: {pods}")
            self._say(
                "a Job serves that limit until they end, so that their containers can restart"
            )
        if self._node.mode is not None:
            self.edit_node(labels={keys.RELAY_LABEL: None})
            self._say(f"removed the label {keys.RELAY_LABEL}")
        if not self._node.is_ready:
            if self._node.plugin_uses_relay:
                self._delete_plugin_pods()
            self._start_limit_keeper()
            self._say("not ready, so its relay stops and its plugin restarts when it is back")
            return
        # In this order: when the relay exits, the kubelet drops the GPUs, whoever offers them now.
        self._wait("the relay to exit", lambda node: not node.relay_pods, self._see_logs)
        has_keeper = self._start_limit_keeper()
        had_relay = keys.RELAY_STATUS in self._node.node.annotations
        if self._node.plugin_pods and (had_relay or self._node.plugin_uses_relay):
            self._return_plugin_to_kubelet()
        self.edit_node(annotations={keys.RELAY_STATUS: None})
        if has_keeper:
            hint = (
                f"Until it runs, {BROKEN} See: kubectl -n {self._cluster.namespace} describe jobs"
            )
            self._wait(f"the Job that serves {keys.RELAY_RESOURCE}", _is_limit_served, hint)
        self._say("the relay is off")

    def _start_limit_keeper(self) -> bool:
        if not self._node.pods_with_limit:
            return False
        if create_limit_keeper(self._cluster, self._node):
            return True
        self._say(f"the installed chart has no such Job, so {BROKEN} Create those pods again.")
        return False

    def _put_plugin_behind_relay(self) -> None:
        self._wait("the relay to be ready", lambda node: node.relay_is_ready, self._see_logs)
        if not self._node.plugin_uses_relay and not registers_with_relay(self._restart_plugin()):
            raise GpupinError(
                f"the webhook did not set {keys.KUBELET_SOCKET} in the device plugin's new pod on "
                f"{self.name}. Check the webhook with `gpupin doctor`, and try again."
            )
        self._wait(
            "the kubelet to take its GPUs from the relay",
            lambda node: node.state is State.ACTIVE,
            f"The device plugin must be version 0.17 or later. {self._see_logs}",
        )

    def _return_plugin_to_kubelet(self) -> None:
        if registers_with_relay(self._restart_plugin()):
            raise GpupinError(
                f"the device plugin's new pod on {self.name} still has {keys.KUBELET_SOCKET}, so "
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
                raise GpupinError(f"waited {self._timeout:g} s for {what} on {self.name}. {hint}")
            time.sleep(POLL_SECONDS)

    def _refresh(self) -> RelayNode:
        self._node = self._cluster.read(self.name)
        return self._node

    def edit_node(self, **metadata: Json) -> None:
        self._kube.patch(f"{NODES}/{self.name}", {"metadata": metadata})


def a_few_at_a_time(
    switches: Sequence[Switch], work: Callable[[Switch], None], at_once: int
) -> dict[str, str]:
    """Begins no further node once one has failed. Returns the error of each that has."""
    errors: dict[str, str] = {}

    def unless_stopped(switch: Switch) -> None:
        try:
            if not errors:
                work(switch)
        except GpupinError as error:
            errors[switch.name] = str(error)

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(unless_stopped, switches))
    return errors


def _is_limit_served(node: RelayNode) -> bool:
    return not node.pods_with_limit or any(map(is_ready, node.limit_keepers))
