"""The relay's side of the Kubernetes API: its node, the node's pods, and its status."""

import logging
import time
from dataclasses import replace
from typing import Any

import msgspec

from gpupin.logs import Changes, Condition, about
from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.formats import keys, stored_assignment
from gpupin.model.formats.relay_status import RESTARTING, RelayDevice, unknown_mode
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.watch import Table, Watch
from gpupin.sources.objects import reservations
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.pods import PODS, UNFINISHED, Status, WirePod
from node_agent.relay.fence import Fence
from node_agent.relay.holders import BoundPod
from node_agent.relay.shared import SharedFence

log = logging.getLogger(__name__)

AGENT_LABELS = keys.component_labels("agent")


class _Progress(Status):
    start_time: str | None = None  # the kubelet sets it when it admits the pod
    pod_ip: str | None = msgspec.field(default=None, name="podIP")


class NodePod(WirePod):
    """A pod, with what only its node cares about."""

    status: _Progress = msgspec.field(default_factory=_Progress)


def bound_pod(pod: WirePod, *, admitted: bool) -> BoundPod:
    demand = pod.demand(ResourceNames().may_be_gpu)
    return BoundPod(
        pod.key,
        f"{pod.metadata.namespace}/{pod.metadata.name}",
        demand.pins,
        dict(demand.limits),
        limits_are_for_pins=not demand.requested,
        admitted=admitted,
        assigned=stored_assignment.decode(pod.annotations.get(stored_assignment.ANNOTATION)),
        borrowed_from=pod.borrowed_from,
    )


class Cluster:
    def __init__(self, kube: Kube, node_name: str, shared: SharedFence) -> None:
        self.status_is_published = False  # by this process; an earlier one's may be out of date
        self.label_problem: str | None = None
        self.gpus_must_be_left_alone = False
        self._kube, self._node_name, self._shared = kube, node_name, shared
        self._annotation: str | None = None
        self._agent_ips: dict[str, str] = {}
        self._changes = Changes(log)
        self._loaded: set[str] = set()
        self._directory = Directory(self._node_changed)  # two watches change it, so under the lock
        its_node = {"fieldSelector": f"metadata.name={node_name}"}
        its_pods = {"fieldSelector": f"spec.nodeName={node_name},{UNFINISHED}"}
        nodes = Table(NODES, WireNode, self._put_node, lambda name: None, tuple, its_node)
        pods = Table(PODS, NodePod, self._put_pod, self._drop_pod, self._pod_uids, its_pods)
        self._watches: list[Watch[Any]] = [
            Watch(kube, nodes),
            Watch(kube, pods, on_event=lambda: self._loaded.add(PODS)),
        ]
        # The relay must start without them too. The extender waits for it to hide what it should.
        self._reservations = Watch(kube, self._reservations_table(), optional=True)

    def start(self) -> None:
        for watch in (self._reservations, *self._watches):
            watch.start()

    def stop(self) -> None:
        for watch in (self._reservations, *self._watches):
            watch.stop()

    def not_loaded(self) -> str | None:
        """Once it has the node and its pods, the relay works on while the API server is away."""
        if self._loaded == {NODES, PODS}:
            return None
        problems = (watch.problem() for watch in self._watches)
        absent = f"the cluster has no node {self._node_name!r}; check --node-name"
        return next(filter(None, problems), absent)

    def agent_ip(self) -> str | None:
        return next(reversed(self._agent_ips.copy().values()), None)

    def publish_status(self) -> None:
        """Waits a moment for something to publish."""

        def encoded(fence: Fence) -> str:
            return msgspec.json.encode(fence.status()).decode()

        self._shared.wait_for(lambda fence: encoded(fence) != self._annotation, seconds=1)
        status = self._shared.read(Fence.status)
        text = msgspec.json.encode(status).decode()
        if text != self._annotation:
            patch = {"metadata": {"annotations": {keys.RELAY_STATUS: text}}}
            self._kube.patch(f"{NODES}/{self._node_name}", patch)
            hidden = (each for each in status.devices if each.reason not in (None, RESTARTING))
            self._changes.update({each.uuid: self._hiding(each) for each in hidden})
        with self._shared.edit() as fence:
            self._annotation, self.status_is_published = text, True
            fence.published(status, time.monotonic())

    def _hiding(self, device: RelayDevice) -> Condition:
        began = f"hiding {device.uuid} from the kubelet: {device.reason}"
        ended = f"offering {device.uuid} to the kubelet again"
        return Condition(began, ended, about(None, self._node_name, [device.uuid]))

    def _put_node(self, node: WireNode) -> None:
        mode = node.labels.get(keys.RELAY_LABEL, keys.FENCE_MODE)
        problem = None if mode in keys.RELAY_MODES else unknown_mode(node.key, mode)
        if problem and problem != self.label_problem:
            log.warning("%s", problem)
        self.label_problem = problem
        self.gpus_must_be_left_alone = keys.gpus_must_be_left_alone(node.labels)
        with self._shared.edit() as fence:
            fence.wanted_mode = keys.FENCE_MODE if problem else mode
            self._directory.put_node(node.to_model())
            self._annotation = node.annotations.get(keys.RELAY_STATUS)
        self._loaded.add(NODES)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        with self._shared.edit() as fence:
            fence.put_node(new or Node(name))

    def _reservations_table(self) -> Table[reservations.WireReservation]:
        def put(name: str, found: reservations.WireReservation | None = None) -> None:
            with self._shared.edit():
                self._directory.put_reservation(name, found.to_model() if found else None)

        table = reservations.table(self._directory)
        return replace(table, put=lambda found: put(found.key, found), drop=put)

    def _put_pod(self, pod: NodePod) -> None:
        # Only from gpupin's namespace: anyone may put these labels on a pod of their own.
        is_ours = pod.metadata.namespace == self._kube.namespace
        if is_ours and AGENT_LABELS.items() <= pod.labels.items() and pod.status.pod_ip:
            self._agent_ips[pod.key] = pod.status.pod_ip
        with self._shared.edit() as fence:
            fence.holders.pods[pod.key] = bound_pod(pod, admitted=bool(pod.status.start_time))

    def _drop_pod(self, uid: str) -> None:
        self._agent_ips.pop(uid, None)
        with self._shared.edit() as fence:
            fence.holders.pods.pop(uid, None)

    def _pod_uids(self) -> list[str]:
        return self._shared.read(lambda fence: list(fence.holders.pods))
