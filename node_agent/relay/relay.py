"""The relay's loops, from its start to an orderly stop."""

import contextlib
import logging
import threading
import time
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge

from gpupin.background import repeat
from gpupin.errors import GpupinError
from gpupin.model.formats.relay_status import GRACE_SECONDS
from gpupin.sources.kube.client import Kube
from node_agent.relay.cluster import Cluster
from node_agent.relay.fence import Fence
from node_agent.relay.kubelet import Kubelet
from node_agent.relay.load import AgentClient
from node_agent.relay.shared import SharedFence
from node_agent.relay.sockets import Sockets
from node_agent.relay.store import BOOT_ID, Store

log = logging.getLogger(__name__)

# The kubelet has no watch API, so it is polled, and faster while a change is under way.
IDLE_POLL_SECONDS = 0.5
BUSY_POLL_SECONDS = 0.1
AGENT_POLL_SECONDS = 1
# Every watcher of nodes pays for a write, so the changes of a burst go together.
MIN_WRITE_INTERVAL_SECONDS = 0.1


class Relay:
    def __init__(
        self, kube: Kube, node_name: str, kubelet: Kubelet, state_directory: Path, agent_port: int
    ) -> None:
        self.registry = registry = CollectorRegistry()
        self._kubelet = kubelet
        self._store = Store(state_directory, BOOT_ID.read_text().strip())
        self._shared = SharedFence()
        self._cluster = Cluster(kube, node_name, self._shared)
        self._agent = AgentClient(agent_port)
        refusals = Counter(
            "gpupin_relay_refusals", "Pods refused in Allocate", ["reason"], registry=registry
        )
        self.sockets = Sockets(self._shared, self._kubelet, refusals)
        self._stopping = False
        self._may_open_sockets = threading.Lock()
        self._problem: str | None = None

        def gauge(name: str, meaning: str) -> Gauge:
            family = Gauge(f"gpupin_relay_{name}", meaning, ["node"], registry=registry)
            return family.labels(node_name)

        in_path = gauge("in_path", "1 while the device plugin is behind the relay")
        in_path.set_function(lambda: self.sockets.in_path)
        hidden = gauge("hidden_devices", "Devices that are hidden from the kubelet")
        hidden.set_function(lambda: sum(d.hidden for d in self._shared.read(Fence.status).devices))
        self._agent_up = gauge("agent_up", "1 while the agent says which devices are busy")

    def start(self) -> None:
        """Learn the pins, the holders and the outside use, and only then let the plugin in."""
        self._cluster.start()
        while self._cluster.not_loaded():
            time.sleep(BUSY_POLL_SECONDS)
        self._store.wait_for_lock()
        with self._shared.edit() as fence:
            fence.recall(self._store.load(), time.monotonic())
        while not self._knows_holders():  # or their load would pass for outside use
            time.sleep(IDLE_POLL_SECONDS)
        with contextlib.suppress(GpupinError):  # its loop reports this
            self._ask_agent()
        repeat(self._ask_agent_when_due, BUSY_POLL_SECONDS)
        repeat(self._sync, BUSY_POLL_SECONDS)
        repeat(self._publish, MIN_WRITE_INTERVAL_SECONDS)

    def stop(self) -> None:
        """First have the extender stop binding GPU pods here, and admit those on their way."""
        with self._shared.edit() as fence:
            self._stopping = fence.paused = True
        if self.sockets.ready_for_pods:
            time.sleep(GRACE_SECONDS)
        self._may_open_sockets.acquire()
        self.sockets.close()

    def problem(self) -> str | None:
        """It is ready before the plugin has joined, and while it waits to replace another relay."""
        return self._cluster.not_loaded() or self._cluster.label_problem or self._problem

    def _knows_holders(self) -> bool:
        try:
            with self._shared.edit() as fence:
                self._kubelet.update_holders(fence)
        except GpupinError as error:
            self._problem = str(error)
            return False
        return True

    def _sync(self) -> None:
        self._shared.wait_for(self._awaits_kubelet, IDLE_POLL_SECONDS)
        try:
            with self._shared.edit() as fence:
                self._kubelet.update_holders(fence)
                fence.kubelet_healthy = self._kubelet.healthy_replicas()
            with self._may_open_sockets:
                self.sockets.maintain(self._cluster.status_is_published)
            self._problem = None
        except GpupinError as error:
            self._problem = str(error)
            raise
        finally:
            with self._shared.edit() as fence:
                fence.paused = self._should_pause()
            self._store.save(self._shared.read(Fence.memory))

    def _should_pause(self) -> bool:
        return self._stopping or not self.sockets.ready_for_pods

    def _awaits_kubelet(self, fence: Fence) -> bool:
        unconfirmed = fence.healthy != fence.kubelet_healthy and not fence.paused
        return unconfirmed or fence.holders.in_flux or fence.paused != self._should_pause()

    def _publish(self) -> None:
        try:
            self._cluster.publish_status()
        except GpupinError:
            time.sleep(IDLE_POLL_SECONDS)
            raise

    def _ask_agent_when_due(self) -> None:
        """At once when a pod has ended, since its devices wait for the answer."""
        pause = AGENT_POLL_SECONDS - BUSY_POLL_SECONDS
        self._shared.wait_for(lambda fence: fence.outside_use.winding_down, pause)
        self._ask_agent()

    def _ask_agent(self) -> None:
        if self._cluster.gpus_must_be_left_alone:
            return
        asked_at = time.monotonic()
        try:
            busy = self._agent.busy_devices(self._cluster.agent_ip())
        except GpupinError:
            self._agent_up.set(0)
            raise
        self._agent_up.set(1)
        with self._shared.edit() as fence:
            fence.outside_use.read(busy, asked_at)
