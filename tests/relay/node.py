"""A node for the fence to run on: a kubelet and an API server that answer at once, and a clock."""

from msgspec.structs import replace

from gpupin.model.cluster import nodes
from gpupin.model.cluster.devices import Device
from gpupin.model.formats import keys
from node_agent.relay import admission
from node_agent.relay.fence import Fence
from node_agent.relay.holders import BoundPod, Replica

GPU = keys.GPU_RESOURCE
A, B, C, D = GPUS = ("GPU-a", "GPU-b", "GPU-c", "GPU-d")
TICK = 0.25


class Node:
    def __init__(self, gpus=GPUS, replicas=1, memory=None, listing=()):
        self.now = 1000.0
        self.fence = Fence()
        self.fence.paused = False
        self.listing = dict(listing)
        self.busy = set()
        self.api_is_up = self.agent_is_up = self.kubelet_listens = True
        self.ids = [f"{u}::{n}" for u in gpus for n in range(replicas)] if replicas > 1 else gpus
        if memory:
            self.fence.recall(memory, self.now)
        self.plugin_reports()

    def plugin_reports(self, *unhealthy):
        self.fence.offer(GPU, {id: id not in unhealthy for id in self.ids})
        self.sync()

    def sync(self):
        fence = self.fence
        fence.holders.listed(dict(self.listing), self.now)
        fence.decide(self.now)
        if self.kubelet_listens:
            fence.kubelet_healthy = set(fence.healthy)
        if self.api_is_up:
            fence.published(fence.status(), self.now)
        fence.decide(self.now)

    def wait(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            if self.now % 1 == 0 or self.fence.outside_use.winding_down:
                self._ask_agent()
            self.sync()

    def _ask_agent(self):
        if self.agent_is_up:
            self.fence.outside_use.read(set(self.busy), self.now)

    def restrict(self, cordoned=(), reserved=(), lost=()):
        devices = {uuid: Device(uuid, lost=True) for uuid in lost}
        owners = dict.fromkeys(reserved, ("vision",))
        self.fence.put_node(nodes.Node("n", devices, cordoned=frozenset(cordoned), reserved=owners))
        self.sync()

    def bind(self, uid, *, pins=(), gpus=0, name=None):
        limits = {GPU: gpus} if gpus else {}
        pod = BoundPod(uid, name or uid, pins, limits, limits_are_for_pins=bool(pins))
        self.fence.holders.pods[uid] = pod
        self.sync()
        return pod

    def allocate(self, pod, *ids, listed=True):
        """The kubelet gives a container these replicas. It does not list an init container's."""
        replicas = {Replica(GPU, id) for id in ids}
        self.listing.setdefault(pod.ref, set())
        self.sync()
        self.fence.holders.allocated(replicas, self.now)
        if listed:
            self.listing[pod.ref] = self.listing[pod.ref] | replicas
        self.sync()

    def admitted(self, pod):
        self.fence.holders.pods[pod.uid] = replace(pod, admitted=True)
        self.sync()

    def run(self, uid, *ids, **options):
        pod = self.bind(uid, gpus=len(ids), **options)
        self.allocate(pod, *ids)
        self.admitted(pod)
        return pod

    def end(self, pod, stays_listed=False):
        del self.fence.holders.pods[pod.uid]
        if not stays_listed:
            self.listing.pop(pod.ref, None)
        self.sync()
        self._ask_agent()
        self.sync()

    @property
    def shown(self):
        return {replica.id for replica in self.fence.healthy}

    def device(self, uuid):
        return next(device for device in self.fence.status().devices if device.uuid == uuid)

    def refusal(self, id, pod=None):
        return self.fence.why_closed_to(Replica(GPU, id), pod, self.now)

    def shortlist(self, amount, pod=None):
        taken = {replica for replicas in self.listing.values() for replica in replicas}
        available = sorted(self.fence.kubelet_healthy - taken)
        lists = admission.shortlist(self.fence, available, amount, pod, self.now)
        return tuple([replica.id for replica in each] for each in lists)
