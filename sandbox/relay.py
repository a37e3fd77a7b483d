"""A simulated node's relay: the real one's decisions and watches, without its sockets."""

import contextlib
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.model.formats.effective_request import Role
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.pods import WirePod
from node_agent.relay import admission
from node_agent.relay.cluster import Cluster, bound_pod
from node_agent.relay.endpoints import IDENTIFY_ASSIGNED_SECONDS, MARKER_UNITS
from node_agent.relay.fence import Fence
from node_agent.relay.holders import Replica
from node_agent.relay.shared import SharedFence
from sandbox.hardware import Machine

# A real kubelet acts on a report in 0.2 s, and updates the Node every 10 s. The sandbox's time runs
# some twenty times faster, but for the relay's graces.
TICK_SECONDS = 0.1
NODE_STATUS_SECONDS = 0.5


class SimulatedRelay:
    def __init__(self, kube: Kube, machine: Machine, busy: Callable[[], Collection[str]]) -> None:
        self._kube, self._machine, self._busy = kube, machine, busy
        self.sees_load = True  # False stands for a node whose agent is away
        self._shared = SharedFence()
        self._cluster = Cluster(kube, machine.name, self._shared)
        self._listing: dict[str, set[Replica]] = {}  # as the kubelet's pod-resources API has it
        self._stopped = threading.Event()
        self._replicas = [
            Replica(resource, f"{uuid}::{number}" if count > 1 else uuid)
            for (resource, uuid), count in Counter(machine.plugin_devices()).items()
            for number in range(count)
        ]
        self._threads = [
            threading.Thread(target=self._repeat, args=loop, daemon=True)
            for loop in (
                (self._sync, TICK_SECONDS),
                (self._cluster.publish_status, TICK_SECONDS),
                (self._update_allocatable, NODE_STATUS_SECONDS),
            )
        ]
        self._allocatable: dict[str, int] = {}

    @property
    def has_started(self) -> bool:
        return bool(self._allocatable)

    def start(self, running: Iterable[tuple[str, Collection[str]]]) -> None:
        """`running` is each pod that the kubelet has admitted already, with its devices' UUIDs."""
        free = list(self._replicas)
        for ref, uuids in running:
            for uuid in set(uuids) & set(self._machine.uuids):
                replica = next(replica for replica in free if replica.uuid == uuid)
                free.remove(replica)
                self._listing.setdefault(ref, set()).add(replica)
        self._cluster.start()
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._cluster.stop()
        for thread in self._threads:
            thread.join()

    def admit(self, wire: WirePod) -> list[str] | None:
        """The UUIDs that the kubelet books for the pod, or None if it rejects the pod."""
        pod = bound_pod(wire, admitted=False)
        self._shared.wait_for(
            lambda fence: pod.uid in fence.holders.pods,
            IDENTIFY_ASSIGNED_SECONDS if pod.limits else 0,
        )
        with self._shared.edit() as fence:
            booked = self._listing.setdefault(pod.ref, set())
            reusable: set[Replica] = set()  # what init containers have had
            for container in wire.container_gpus():
                for resource, amount in container.limits.items():
                    reused = [replica for replica in reusable if replica.resource == resource]
                    picked = self._allocate(fence, resource, amount, reused[:amount])
                    if picked is None:
                        del self._listing[pod.ref]
                        fence.holders.pods.pop(pod.uid, None)  # a real one waits to hear of that
                        return None
                    booked |= picked
                    is_init = container.role is Role.INIT
                    reusable = reusable | picked if is_init else reusable - picked
            return [replica.uuid for replica in booked]

    def _allocate(
        self, fence: Fence, resource: str, amount: int, reused: list[Replica]
    ) -> set[Replica] | None:
        """The kubelet's two calls for one container."""
        now, needed = time.monotonic(), amount - len(reused)
        fence.holders.listed(self._snapshot(), now)
        unbooked = set(fence.kubelet_healthy).difference(*self._listing.values())
        available = [replica for replica in unbooked if replica.resource == resource]
        if len(available) < needed:
            return None
        pod = fence.holders.being_admitted(resource, reused)
        certain, possible = admission.shortlist(fence, available, needed, pod, now)
        picked = reused + certain + random.sample(possible, needed - len(certain))
        return None if admission.allocate(fence, picked, pod, now) else set(picked)

    def release(self, ref: str) -> None:
        with self._shared.edit():
            self._listing.pop(ref, None)

    def _repeat(self, work: Callable[[], None], seconds: float) -> None:
        while not self._stopped.wait(seconds):
            with contextlib.suppress(ApiError):  # the API server is away, or the node is gone
                if not self._cluster.not_loaded():
                    work()

    def _sync(self) -> None:
        busy, now = set(self._busy() if self.sees_load else ()), time.monotonic()
        with self._shared.edit() as fence:
            fence.kubelet_healthy = set(fence.healthy)  # the report of one tick ago
            fence.holders.listed(self._snapshot(), now)
            fence.decide(now)
            fence.outside_use.read(busy.intersection(self._machine.uuids), now)
            if fence.paused:
                self._plug_in(fence)

    def _plug_in(self, fence: Fence) -> None:
        for resource in {replica.resource for replica in self._replicas}:
            fence.offer(resource, {r.id: True for r in self._replicas if r.resource == resource})
        fence.paused = False
        fence.decide(time.monotonic())
        fence.kubelet_healthy = set(fence.healthy)

    def _snapshot(self) -> dict[str, set[Replica]]:
        return {ref: set(replicas) for ref, replicas in self._listing.items()}

    def _update_allocatable(self) -> None:
        healthy = self._shared.read(lambda fence: list(fence.kubelet_healthy))
        amounts = {
            r.resource: sum(h.resource == r.resource for h in healthy) for r in self._replicas
        }
        amounts[keys.RELAY_RESOURCE] = MARKER_UNITS
        if self._cluster.status_is_published and amounts != self._allocatable:
            set_allocatable(self._kube, self._machine, amounts)
            self._allocatable = amounts


def set_allocatable(kube: Kube, machine: Machine, amounts: dict[str, int]) -> None:
    """The kubelet keeps a resource in `capacity` for minutes after its plugin has gone."""
    allocatable = {resource: str(amount) for resource, amount in amounts.items()}
    status = {"capacity": {keys.RELAY_RESOURCE: str(MARKER_UNITS)}, "allocatable": allocatable}
    kube.patch(f"{NODES}/{machine.name}/status", {"status": status})


class RelayPath:
    """Follows one node's relay and device plugin pods, and so who offers its GPUs to the kubelet.

    Most simulated nodes have no plugin pod. Their plugin is behind the relay whenever one runs.
    """

    def __init__(
        self, kube: Kube, machine: Machine, new_relay: Callable[[], SimulatedRelay]
    ) -> None:
        self.relay: SimulatedRelay | None = None
        self.relay_pods: set[str] = set()
        self._plugin_pods: dict[str, bool] = {}  # by UID: whether it registers with the relay
        self._kube, self.machine, self._new_relay = kube, machine, new_relay
        self._offers_gpus = True

    def relay_started(self, uid: str) -> None:
        self.relay_pods.add(uid)
        self._update()

    def plugin_started(self, uid: str, behind_relay: bool) -> None:
        self._plugin_pods[uid] = behind_relay
        self._update()

    def pod_ended(self, uid: str) -> None:
        self._plugin_pods.pop(uid, None)  # the next one decides what becomes of the GPUs
        if uid in self.relay_pods:
            self.relay_pods.remove(uid)
            self._update()

    def _update(self) -> None:
        if self.relay_pods and all(self._plugin_pods.values()):
            self.relay = self.relay or self._new_relay()
            return
        offers_gpus = not any(self._plugin_pods.values())
        if self.relay or offers_gpus != self._offers_gpus:
            self.stop()
            self._offers_gpus = offers_gpus
            offers = Counter(resource for resource, _ in self.machine.plugin_devices())
            amounts = {name: amount if offers_gpus else 0 for name, amount in offers.items()}
            with contextlib.suppress(ApiError):  # the node is gone
                set_allocatable(self._kube, self.machine, amounts | {keys.RELAY_RESOURCE: 0})

    def stop(self) -> None:
        if self.relay:
            self.relay.stop()
            self.relay = None
