"""A cluster with the real webhook, extender and relay decisions, and a delay on every path."""

import itertools
from collections import deque
from datetime import datetime

import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.readings import Reading
from gpupin.model.state.ledger import Ledger
from gpupin.settings import (
    AdmissionSettings,
    EvictionSettings,
    LedgerSettings,
    PlacementSettings,
    PrometheusSettings,
)
from gpupin.sources.feed import Telemetry
from gpupin.sources.objects.config_maps import ConfigMap
from gpupin.sources.objects.holds import PublishedHolds
from gpupin.sources.objects.nodes import WireNode
from gpupin.sources.objects.pods import WirePod
from gpupin.sources.tables import to_model
from scheduler_ext.extender import Extender
from scheduler_ext.leadership import Leadership
from tests.builders import GPU, node_manifest
from tests.eviction.api import (
    HOLDS,
    LEASE,
    ApiServer,
    Client,
    as_time,
    copy_of,
    follow_reservations,
)
from tests.eviction.scheduler import Scheduler, amount
from tests.relay import whole_node
from tests.relay.whole_node import DELAY, READING_DELAY
from tests.simulation import Simulation
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex

CPUS = 8
LEASE_SECONDS = 15
STUCK = "example.com/never-ends"


class Node(whole_node.Api):
    """What the node's kubelet and relay see of the API server."""

    def __init__(self, cluster, machine, mode):
        super().__init__(machine, mode)
        self.machine, self.mode, self._cluster = machine, mode, cluster
        if mode is None:
            self.node = node_manifest(machine)
        self.node["status"]["allocatable"] = self.node["status"]["allocatable"] | {"cpu": str(CPUS)}
        self.kubelet = Kubelet(cluster.sim, self, machine)
        if mode:
            self.kubelet.relay = whole_node.Relay(cluster.sim, self, self.kubelet)
            follow = follow_reservations(self.kubelet.relay.directory)
            cluster.api.object_watches.append(cluster.sim.stream(DELAY, follow))
        else:
            self.kubelet.relay = NoRelay(cluster.sim)
            self.kubelet.healthy = frozenset(self.kubelet.replicas)
        cluster.api.pod_watches.append(self._pod_changed)

    def node_changed(self):
        super().node_changed()
        self._cluster.api.write(f"/api/v1/nodes/{self.machine.name}", self.node)

    def put(self, name, manifest):
        """From the kubelet."""
        (self._cluster.api.mark_ready if manifest else self._cluster.api.remove)(name)

    def _pod_changed(self, name, pod):
        if pod is None and name in self.pods:
            super().put(name, None)
        elif pod and pod["spec"].get("nodeName") == self.machine.name:
            if pod["status"]["phase"] == "Pending":
                del pod["status"]
            super().put(name, pod)


class Kubelet(whole_node.Kubelet):
    """Its pods run until they are deleted, and then for some part of their grace period."""

    def __init__(self, sim, api, machine):
        super().__init__(sim, api, machine)
        self._ending = set()

    def _run(self, name):
        pass

    def _pod_changed(self, name, pod):
        super()._pod_changed(name, pod)
        if (
            pod
            and (at := pod["metadata"].get("deletionTimestamp"))
            and (name, at) not in self._ending
        ):
            self._ending.add((name, at))
            ends_at = datetime.fromisoformat(at).timestamp()
            if STUCK not in pod["metadata"].get("annotations", {}):
                left = max(0, ends_at - self.sim.now) * self.sim.random.choice([0, 0.3, 1])
                self.sim.at(self.sim.now + left, self._stop, name)

    def _stop(self, name):
        if any(name == starting for starting, _ in self._queue):
            self.sim.within(0.5, self._stop, name)
        elif name in self.api.pods:
            self.end(name)


class NoRelay:
    """The device plugin alone: the kubelet gets any devices."""

    def __init__(self, sim):
        self.sim = sim

    def pod_being_admitted(self):
        return "any"

    def prefer(self, available, amount, pod):
        return self.sim.random.sample(available, amount)

    def must_wait_for(self, replicas):
        return False

    def allocate(self, replicas, pod):
        return None


class Replica:
    """One extender, with its own watches and ledger. It does one thing at a time."""

    def __init__(self, cluster, name):
        self.cluster, self.sim, self.name, self.is_alive = cluster, cluster.sim, name, True
        kube, api, sim = Client(cluster.api, self._before_call), cluster.api, cluster.sim
        self.ledger = Ledger(cluster.settings)
        self.published_holds = PublishedHolds(kube, self.ledger, "gpupin")
        for quota in cluster.quotas:
            self.ledger.quotas.put(quota.name, quota)
        leadership = Leadership(kube, "scheduler" if cluster.has_lease else None, name, sim)
        settings = PlacementSettings(), EvictionSettings()
        self.telemetry = Telemetry(self.ledger, PrometheusSettings())
        self.extender = Extender(kube, self, *settings, leadership, sim)
        self._calls, self._is_busy = deque(), False
        for path, found in api.objects.items():
            self._object_changed(path, copy_of(found))
        for uid, pod in api.pods.items():
            self._pod_changed(uid, copy_of(pod))
        api.pod_watches.append(sim.stream(DELAY, self._pod_changed))
        api.object_watches.append(sim.stream(DELAY, self._object_changed))
        for work, seconds in self.extender.background_work():
            sim.every(seconds, seconds, lambda work=work: self._is_busy or self.call(work))

    def loading(self):
        """As its feed."""

    not_current = loading

    def call(self, action, *arguments):
        self._calls.append((action, arguments))
        while self._calls and self.is_alive and not self._is_busy:
            action, arguments = self._calls.popleft()
            self._is_busy = True
            try:
                action(*arguments)
            except GpupinError as error:
                self.sim.note(f"{self.name}: {error}")
            self._is_busy = False

    def _before_call(self, method, path):
        if not path.startswith(LEASE):
            self.sim.sleep(self.sim.random.uniform(0.002, 0.03))
        if not self.is_alive:
            raise ApiError(0, "this replica has been killed")

    def _pod_changed(self, name, manifest):
        if not self.is_alive:
            return
        if manifest is None:
            self.ledger.drop_pod(name, self.sim.now)
        elif (pod := to_model(msgspec.convert(manifest, WirePod), self.ledger)).demand:
            self.ledger.put_pod(pod)

    def _object_changed(self, path, found):
        if self.is_alive and "/nodes/" in path:
            self.ledger.directory.put_node(msgspec.convert(found, WireNode).to_model())
        elif self.is_alive and path == HOLDS:
            self.published_holds.table().put(msgspec.convert(found, ConfigMap))
        elif self.is_alive:
            follow_reservations(self.ledger.directory)(path, found)


class Cluster:
    """With `has_lease` there are two replicas of scheduler and extender, as with `dedicated`
    routing. Without, one extender serves a scheduler whose state it cannot see."""

    def __init__(self, seed, modes, machines, quotas, has_lease, now=1000.0, **settings):
        self.settings = LedgerSettings(max_lag_seconds=READING_DELAY + 3, **settings)
        self.sim = sim = Simulation(seed)
        sim.now = now
        self.api, self.quotas, self.has_lease = ApiServer(sim), quotas, has_lease
        self.deleted_by_scheduler = lambda victim, pod, asked_extender: None
        self.outages = []  # from when until when no scheduler ran
        self._numbers, self._webhook = itertools.count(), DeviceIndex()
        self.api.object_watches += [
            self._tell_webhook,
            follow_reservations(self._webhook.directory),
        ]
        self.scheduler = Scheduler(self, lateness=sim.random.choice([0.1, DELAY, 2]))
        self.nodes = {m.name: Node(self, m, mode) for m, mode in zip(machines, modes, strict=True)}
        for node in self.nodes.values():
            node.node_changed()
        self.replicas = [self._new_replica() for _ in range(2 if has_lease else 1)]
        self.leader = self.replicas[0]
        sim.every(2, 2, self._renew_lease)
        sim.every(1, 2, self._scrape)
        sim.every(0.5, 3, self.api.update_budgets)
        sim.run(2 * whole_node.ALLOCATABLE_DELAY)

    def create(self, kind, manifest, namespace="team"):
        """Through the webhook, unless the pod names its node, and Kubernetes' quota admission."""
        manifest["metadata"]["name"] = name = f"{kind}-{next(self._numbers)}"
        manifest["spec"]["tolerations"] = [{"operator": "Exists"}]
        if "nodeName" not in manifest["spec"]:
            result = decide(manifest, Namespace(namespace), self._webhook, AdmissionSettings())
            if result.refusals:
                return None
            manifest = result.patched or manifest
        own = [pod for pod in self.api.pods.values() if pod["metadata"]["namespace"] == namespace]
        for quota in (each for each in self.quotas if each.namespace == namespace):
            if sum(amount(pod, GPU) for pod in (manifest, *own)) > quota.hard[GPU]:
                return None
        self.api.add_pod(manifest, namespace)
        return name

    def stop_scheduler(self, seconds):
        """Its extender lives on."""
        if self.leader:
            self.sim.note(f"no scheduler for {seconds} s")
            self.outages.append((self.sim.now, self.sim.now + seconds))
            self.leader = None
            self.sim.at(self.sim.now + seconds, self._elect)

    def kill_leader(self):
        if leader := self.leader:
            self.sim.note(f"{leader.name} is killed")
            self.stop_scheduler(LEASE_SECONDS + 2)
            leader.is_alive = False
            self.replicas.remove(leader)
            self.sim.at(self.sim.now + 5, lambda: self.replicas.append(self._new_replica()))

    def _new_replica(self):
        return Replica(self, f"replica-{next(self._numbers)}")

    def _elect(self):
        self.leader = self.sim.random.choice(self.replicas)
        self.sim.note(f"{self.leader.name} leads")
        self.scheduler.take_over()
        self._renew_lease()

    def _renew_lease(self):
        if self.leader:
            spec = {"holderIdentity": f"{self.leader.name}_1", "renewTime": as_time(self.sim.now)}
            self.api.objects[LEASE] = {"spec": spec | {"leaseDurationSeconds": LEASE_SECONDS}}

    def _tell_webhook(self, path, found):
        if "/nodes/" in path:
            node = msgspec.convert(found, WireNode).to_model(with_labels=True)
            self._webhook.directory.put_node(node)

    def _scrape(self):
        busy = {name: node.kubelet.busy() for name, node in self.nodes.items()}
        self.sim.within(READING_DELAY, self._poll_prometheus, busy)

    def _poll_prometheus(self, busy):
        now = self.sim.now
        for replica, (name, node) in itertools.product(self.replicas, self.nodes.items()):
            uuids = node.machine.uuids
            readings = {
                u: Reading(u, None, now, memory_mib=4000 * (u in busy[name])) for u in uuids
            }
            replica.ledger.observe(name, readings, now)
            replica.ledger.release_expired_holds(now)
