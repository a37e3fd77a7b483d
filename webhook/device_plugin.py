"""Points NVIDIA's device plugin at the relay, on nodes that have one."""

from collections.abc import Mapping
from copy import deepcopy

from gpupin.model.cluster.nodes import Node
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.plugin_pods import plugin_container, relay_socket, target_node
from webhook.patch import diff
from webhook.result import AdmissionResult


def point_at_relay(pod: Json, nodes: Mapping[str, Node]) -> AdmissionResult:
    edited = deepcopy(pod)
    container, node = plugin_container(edited), nodes.get(target_node(pod) or "")
    socket = container and relay_socket(container)
    has_relay = node is not None and node.labels.get(keys.RELAY_LABEL) in keys.RELAY_MODES
    if not (container and socket and has_relay):
        return AdmissionResult()
    others = [v for v in container.get("env") or () if v["name"] != keys.KUBELET_SOCKET]
    container["env"] = [*others, {"name": keys.KUBELET_SOCKET, "value": socket}]
    return AdmissionResult(patch=list(diff(pod, edited)))
