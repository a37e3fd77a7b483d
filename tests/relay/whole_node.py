"""One node with the real webhook, ledger and relay decisions, and a delay on every path.

The API server, the scheduler and the kubelet are simulated. The kubelet's record of who has which
device is the truth, and it uses none of gpupin's rules.
"""

import copy
import itertools
from collections import deque
from datetime import UTC, datetime

import msgspec

from gpupin.model.allocate.booking import book
from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.readings import Reading
from gpupin.model.formats import keys, stored_assignment
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.hold_review import review_holds
from gpupin.settings import AdmissionSettings, LedgerSettings, PlacementSettings
from gpupin.sources.objects.nodes import WireNode
from gpupin.sources.objects.pods import WirePod
from gpupin.sources.tables import to_model
from node_agent.relay import admission
from node_agent.relay.cluster import bound_pod
from node_agent.relay.endpoints import IDENTIFY_ASSIGNED_SECONDS, IDENTIFY_SECONDS
from node_agent.relay.fence import Fence
from node_agent.relay.holders import Replica
from scheduler_ext.filter.placement import Placement
from tests.builders import GPU, node_manifest
from tests.simulation import Simulation
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex

NODE = "n"
# The relay allows 2 s for its status to reach the extender, and for a Binding to come back to it.
# That takes three of these paths.
DELAY = 0.6
KUBELET_DELAY = 0.2
ALLOCATABLE_DELAY = 4
READING_DELAY = 2


def limits_of(manifest):
    """The GPU limit of each container."""
    containers = manifest["spec"]["containers"]
    return [int(c.get("resources", {}).get("limits", {}).get(GPU, 0)) for c in containers]


def pins_of(container):
    return [uuid for variable in container.get("env", ()) for uuid in variable["value"].split(",")]


def all_pins(manifest):
    return {uuid for container in manifest["spec"]["containers"] for uuid in pins_of(container)}


def shares(manifest):
    return manifest["metadata"].get("annotations", {}).get(keys.SHARE) == "true"


class Api:
    def __init__(self, machine, mode):
        self.node = node_manifest(machine, labels={keys.RELAY_LABEL: mode})
        status = self.node["status"]
        status["allocatable"] = status["capacity"] = status["capacity"] | {
            keys.RELAY_RESOURCE: "99"
        }
        self.pods = {}
        self.node_watches, self.pod_watches = [], []

    def annotate(self, key, value):
        self.node["metadata"]["annotations"][key] = value
        self.node_changed()

    def set_allocatable(self, amount):
        self.node["status"]["allocatable"] = self.node["status"]["allocatable"] | {GPU: str(amount)}
        self.node_changed()

    def node_changed(self):
        wire = msgspec.convert(self.node, WireNode)
        for send in self.node_watches:
            send(wire)

    def put(self, name, manifest):
        """None for a pod that has ended."""
        self.pods[name] = manifest
        if manifest is None:
            del self.pods[name]
        for send in self.pod_watches:
            send(name, copy.deepcopy(manifest))

    def bind(self, name, assignment):
        if manifest := self.pods.get(name):
            manifest["spec"]["nodeName"] = NODE
            if assignment:
                annotations = manifest["metadata"].setdefault("annotations", {})
                annotations[stored_assignment.ANNOTATION] = assignment.encode()
            self.put(name, manifest)


class Scheduler:
    """kube-scheduler's own filters, and then the extender."""

    def __init__(self, sim, api):
        self.sim, self.api = sim, api
        self.ledger = Ledger(LedgerSettings(max_lag_seconds=READING_DELAY + 1))
        self.placement = Placement(self.ledger, PlacementSettings())
        self.waiting, self.assumed = {}, {}
        api.node_watches.append(sim.stream(DELAY, self._node_changed))
        api.pod_watches.append(sim.stream(DELAY, self._pod_changed))
        sim.every(0.02, 0.2, self._try_a_pod)

    def _node_changed(self, wire):
        self.ledger.directory.put_node(wire.to_model())

    def _pod_changed(self, name, manifest):
        if manifest is None:
            self.waiting.pop(name, None)
            self.assumed.pop(name, None)
            self.ledger.drop_pod(name, self.sim.now)
            return
        pod = to_model(msgspec.convert(manifest, WirePod), self.ledger)
        self.ledger.put_pod(pod)
        if pod.node is None:
            self.waiting[name] = manifest, pod

    def _try_a_pod(self):
        now = self.sim.now
        review_holds(self.ledger, now)
        if not self.waiting:
            return
        name = self.sim.random.choice(list(self.waiting))
        manifest, pod = self.waiting[name]
        if not (self._passes_own_filters(manifest) and self.placement.filter(pod, [NODE], now)[0]):
            return
        assert book(self.ledger, pod, NODE, now) is None
        self.assumed[name] = self.waiting.pop(name)[0]
        assignment = self.ledger.placed_pod(name).assigned
        self.sim.note(f"{name} is booked {list(assignment.devices()) if assignment else ''}")
        self.sim.within(DELAY, self.api.bind, name, assignment)

    def _passes_own_filters(self, manifest):
        others, needed = self.assumed.values(), sum(limits_of(manifest))
        free = int(self.api.node["status"]["allocatable"][GPU])
        free -= sum(sum(limits_of(other)) for other in others)
        is_locked_out = any(
            all_pins(other) & all_pins(manifest) and not (shares(other) and shares(manifest))
            for other in others
        )
        return not (needed and needed > free) and not is_locked_out


class Relay:
    """The loops of `node_agent.relay.relay`, around the real fence."""

    def __init__(self, sim, api, kubelet):
        self.sim, self.api, self.kubelet = sim, api, kubelet
        self.fence = Fence()
        self.directory = Directory(lambda name, old, new: self.fence.put_node(new))
        self.fence.paused = False
        self.fence.offer(GPU, dict.fromkeys((replica.id for replica in kubelet.replicas), True))
        self._tell_kubelet = sim.stream(KUBELET_DELAY, kubelet.devices_changed)
        self._told = self._published = None
        self._is_publishing = False
        api.node_watches.append(sim.stream(DELAY, self._node_changed))
        api.pod_watches.append(sim.stream(DELAY, self._pod_changed))
        sim.every(0.1, 0.5, self._poll_kubelet)
        sim.every(1, 1, self._ask_agent)
        sim.every(0.1, 0.3, lambda: self.fence.outside_use.winding_down and self._ask_agent())

    def pod_being_admitted(self):
        self.fence.holders.listed(self.kubelet.listing(), self.sim.now)
        self._decide()
        return self.fence.holders.being_admitted(GPU)

    def patience(self):
        return IDENTIFY_ASSIGNED_SECONDS if self.fence.expects_assignments else IDENTIFY_SECONDS

    def prefer(self, available, amount, pod):
        certain, possible = admission.shortlist(self.fence, available, amount, pod, self.sim.now)
        return certain + self.sim.random.sample(possible, amount - len(certain))

    def must_wait_for(self, replicas):
        return any(map(self.fence.is_winding_down, replicas))

    def allocate(self, replicas, pod):
        denial = admission.allocate(self.fence, replicas, pod, self.sim.now)
        self._decide()
        return denial

    def _node_changed(self, wire):
        self.fence.wanted_mode = wire.labels[keys.RELAY_LABEL]
        self.directory.put_node(wire.to_model())
        self._decide()

    def _pod_changed(self, name, manifest):
        if manifest is None:
            self.fence.holders.pods.pop(name, None)
        elif "nodeName" in manifest["spec"]:
            wire = msgspec.convert(manifest, WirePod)
            self.fence.holders.pods[name] = bound_pod(wire, admitted="status" in manifest)
        self._decide()

    def _poll_kubelet(self):
        self.fence.holders.listed(self.kubelet.listing(), self.sim.now)
        self.fence.kubelet_healthy = self.kubelet.healthy
        self._decide()

    def _ask_agent(self):
        self.fence.outside_use.read(self.kubelet.busy(), self.sim.now)
        self._decide()

    def _decide(self):
        self.fence.decide(self.sim.now)
        if self.fence.healthy != self._told:
            self._told = frozenset(self.fence.healthy)
            self._tell_kubelet(self._told)
        if not self._is_publishing and (status := self.fence.status()) != self._published:
            self._is_publishing = True
            self.sim.within(DELAY, self._publish, status)

    def _publish(self, status):
        self.api.annotate(keys.RELAY_STATUS, msgspec.json.encode(status).decode())
        self._published, self._is_publishing = status, False
        self.fence.published(status, self.sim.now)
        self._decide()


class Kubelet:
    """Admits one pod at a time, and records what goes wrong."""

    def __init__(self, sim, api, machine):
        self.sim, self.api = sim, api
        suffixes = [f"::{n}" for n in range(machine.replicas)] if machine.replicas > 1 else [""]
        self.replicas = [Replica(GPU, uuid + end) for uuid in machine.uuids for end in suffixes]
        self.models = {gpu.uuid: gpu.model for gpu in machine.gpus}
        self.healthy = frozenset()
        self.relay = None
        self.outside_use = {}  # since when, by UUID
        self.faults, self.started = [], []
        self._left_running = {}  # until when a process outlives its pod, by UUID
        self.running = {}  # by name: the manifest, and the UUIDs that its containers see
        self._given, self._refs, self._queue = {}, {}, deque()
        self._report_allocatable = sim.stream(ALLOCATABLE_DELAY, api.set_allocatable)
        api.pod_watches.append(sim.stream(DELAY, self._pod_changed))

    def listing(self):
        return {self._refs[name]: set(replicas) for name, replicas in self._given.items()}

    def busy(self):
        left = (uuid for uuid, until in self._left_running.items() if until > self.sim.now)
        return {*self.outside_use, *left}.union(*(uuids for _, uuids in self.running.values()))

    def devices_changed(self, healthy):
        self.healthy = healthy
        self._report_allocatable(len(healthy))

    def end(self, name):
        self.sim.note(f"{name} ends")
        self.running.pop(name, None)
        self._given.pop(name, None)
        self.sim.within(DELAY, self.api.put, name, None)

    def _pod_changed(self, name, manifest):
        if manifest and "nodeName" in manifest["spec"] and name not in self._refs:
            self._refs[name] = f"{manifest['metadata']['namespace']}/{name}"
            self._queue.append((name, manifest))
            if len(self._queue) == 1:
                self._admit_next()

    def _admit_next(self):
        if self._queue:
            self._given[self._queue[0][0]] = []
            self._serve_container(0, [], self.sim.now)

    def _serve_container(self, position, sees, since):
        name, manifest = self._queue[0]
        containers = manifest["spec"]["containers"]
        if position == len(containers):
            return self._start(name, manifest, sees)
        pins, amount, picked = pins_of(containers[position]), limits_of(manifest)[position], []
        if amount:
            pod = self.relay.pod_being_admitted()
            if pod is None and self.sim.now - since < self.relay.patience():
                return self.sim.within(0.1, self._serve_container, position, sees, since)
            available = sorted(self.healthy.difference(*self._given.values()))
            if len(available) < amount:
                return self._fail(name, "the kubelet has no device for it")
            picked = self.relay.prefer(available, amount, pod)
            if self.relay.must_wait_for(picked):
                return self.sim.within(0.1, self._serve_container, position, sees, since)
            if denial := self.relay.allocate(picked, pod):
                return self._fail(name, denial.message)
            self._given[name] += picked
        by_plugin = keys.RELAY_RESOURCE in str(containers)
        if by_plugin and pins and {replica.uuid for replica in picked} != set(pins):
            self.faults.append(f"{name} pins {pins}, and the plugin gave it {picked}")
        sees = sees + (pins or [replica.uuid for replica in picked])
        return self.sim.within(0.05, self._serve_container, position + 1, sees, self.sim.now)

    def _start(self, name, manifest, sees):
        self.sim.note(f"{name} starts on {sees}")
        self._check(name, manifest, set(sees))
        self.running[name] = manifest, set(sees)
        self.started.append(name)
        self.sim.within(DELAY, self._report_start, name)
        self._run(name)
        self._queue.popleft()
        self._admit_next()

    def _run(self, name):
        seconds = self.sim.random.uniform(0, self.sim.random.choice([1, 8]))
        is_forced = seconds > 3 and self.sim.random.random() < 0.3
        self.sim.at(self.sim.now + seconds, self._force_out if is_forced else self.end, name)

    def _force_out(self, name):
        """Its process stays for a while. That is unseen while another pod has the device too."""
        manifest, uuids = self.running[name]
        if not shares(manifest) and (all_pins(manifest) or len(self.replicas) == len(self.models)):
            until = self.sim.now + self.sim.random.uniform(0, 6)
            self._left_running |= dict.fromkeys(uuids, until)
        self.end(name)

    def _report_start(self, name):
        if manifest := self.api.pods.get(name):
            self.api.put(name, manifest | {"status": {"phase": "Running"}})

    def _check(self, name, manifest, sees):
        is_time_sliced = len(self.replicas) > len(self.models)
        for other_name, (other, other_sees) in self.running.items():
            for uuid in sees & other_sees:
                pinned_by = [uuid in all_pins(each) for each in (manifest, other)]
                are_shared_pins = all(pinned_by) and shares(manifest) and shares(other)
                if not (are_shared_pins or (is_time_sliced and not any(pinned_by))):
                    self.faults.append(f"{name} and {other_name} both have {uuid}")
        if any(self._left_running.get(uuid, 0) > self.sim.now for uuid in sees):
            self.faults.append(f"{name} starts beside what an ended pod has left running")
        model = manifest["metadata"].get("annotations", {}).get("gpupin.io/model", "")
        if not all(model in self.models[uuid] for uuid in sees):
            self.faults.append(f"{name} asked for {model}, and got {sees}")

    def _fail(self, name, cause):
        self.faults.append(f"{name} failed: {cause}")
        self.end(name)
        self._queue.popleft()
        self._admit_next()


class WholeNode:
    def __init__(self, seed, machine, mode):
        self.sim = sim = Simulation(seed)
        self.machine, self.api = machine, Api(machine, mode)
        self.kubelet = Kubelet(sim, self.api, machine)
        self.kubelet.relay = Relay(sim, self.api, self.kubelet)
        self.scheduler = Scheduler(sim, self.api)
        self.cordoned = set()
        self._webhook, self._numbers = DeviceIndex(), itertools.count()
        self.api.node_watches.append(sim.stream(DELAY, self._tell_webhook))
        self.api.node_changed()
        sim.every(1, 2, self._scrape)
        sim.run(2 * ALLOCATABLE_DELAY)

    def create(self, kind, manifest):
        name = f"{kind}-{next(self._numbers)}"
        created = datetime.fromtimestamp(int(self.sim.now), UTC).isoformat()
        metadata = {"name": name, "uid": name, "namespace": "team", "creationTimestamp": created}
        manifest["metadata"] |= metadata
        result = decide(manifest, Namespace("team"), self._webhook, AdmissionSettings())
        if not result.refusals:
            self.api.put(name, result.patched)

    def toggle_cordon(self, uuid):
        self.cordoned ^= {uuid}
        self.sim.note(f"cordoned: {sorted(self.cordoned)}")
        self.api.annotate(keys.CORDONED, ",".join(sorted(self.cordoned)))

    def toggle_outside_use(self, uuid):
        in_use = self.kubelet.outside_use
        if in_use.pop(uuid, None) is None:
            in_use[uuid] = self.sim.now
        self.sim.note(f"in outside use: {sorted(in_use)}")

    def _tell_webhook(self, wire):
        self._webhook.directory.put_node(wire.to_model(with_labels=True))

    def _scrape(self):
        self.sim.within(READING_DELAY, self._poll_prometheus, self.kubelet.busy())

    def _poll_prometheus(self, busy):
        now, uuids = self.sim.now, self.machine.uuids
        readings = {u: Reading(u, None, now, memory_mib=4000 * (u in busy)) for u in uuids}
        self.scheduler.ledger.observe(NODE, readings, now)
