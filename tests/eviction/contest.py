"""Pods that compete by priority, step by step, around the real preemptor.

The ledger hears of each change at once, and the test speaks for the scheduler.
"""

from datetime import datetime

from msgspec.structs import replace

from gpupin.model.formats import keys
from gpupin.model.waiting.hold_review import review_holds
from gpupin.settings import EvictionSettings
from gpupin.sources.objects.holds import PublishedHolds
from sandbox.pods import container, pod
from scheduler_ext.bind.catch_up import CatchUp
from scheduler_ext.evict.attempts import Proposal
from scheduler_ext.evict.preemptor import Preemptor
from scheduler_ext.evict.reclaimer import Reclaimer
from scheduler_ext.leadership import Leadership
from tests.builders import GPU, World, gpus, node_manifest, with_relay
from tests.eviction.api import LEASE, ApiServer, Client, as_time, is_ending

HIGH = 1000
CPUS = 16
PROMISED = "had GPUs promised to a pod that others are evicted for"
ADMITTED = {"schedulerName": keys.SCHEDULER_NAME, "tolerations": [{"operator": "Exists"}]}


def needing(cpus, *, pin=None, gpus=None):
    """The fields of a pod that also asks for CPU."""
    limits = {"cpu": str(cpus)} | ({GPU: str(gpus)} if gpus else {})
    return {"containers": [container(pin=pin, resources={"limits": limits})]}


def owned_by(deployment):
    owner = {"kind": "ReplicaSet", "name": f"{deployment}-1", "controller": True}
    return {"ownerReferences": [owner], "labels": {"pod-template-hash": "1"}}


class Contest(World):
    """Each node's relay reports at once. Devices are given by their position."""

    def __init__(self, mode=keys.EXACT_MODE, machines=None, eviction=None, **settings):
        super().__init__(**settings)
        self.mode, self.eviction = mode, eviction or EvictionSettings()
        self.api, self.evicted, self.wakeups = ApiServer(self), [], 0
        self.api.before_eviction = self.evicted.append
        self.api.pod_watches.append(self._show_termination)
        self.reports, self._failures = {}, []
        for machine in machines or [gpus("n")]:
            self.machines[machine.name], self.reports[machine.name] = machine, {}
            self.report(machine.name)
        self.start_extender()

    def start_extender(self, name="first"):
        """It leads, and knows only what the ledger and the API server tell it."""
        self.leader, self._kube = name, Client(self.api, self._fail_as_told)
        self.leadership = Leadership(self._kube, "scheduler", name, self)
        catch_up = CatchUp(self._kube, self.ledger, self)
        publish = PublishedHolds(self._kube, self.ledger, "gpupin").publish
        exempt = self.eviction.exempt_namespace
        self.reclaimer = Reclaimer(self._kube, self.ledger, self.find_unused, exempt, self)
        parts = self._kube, self.ledger, self.eviction, self.leadership, catch_up, self.reclaimer
        self.preemptor = Preemptor(*parts, publish, self._wake, self)
        self._renew_lease()

    def find_unused(self, devices, seconds):
        """As Prometheus. Here every device is at work."""
        return set()

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, seconds):
        self.wait(seconds)

    # Nodes.

    def uuid(self, *positions, node="n"):
        return ",".join(self.machines[node].uuids[at] for at in positions)

    def add(self, machine, **options):
        super().add(machine, **options)
        manifest = node_manifest(machine, **options)
        manifest["status"]["allocatable"] |= {"cpu": str(CPUS), "pods": "110"}
        self.api.objects[f"/api/v1/nodes/{machine.name}"] = manifest

    def report(self, node, allocatable=None):
        machine, devices = self.machines[node], self.reports[node]
        options = with_relay(machine, self.mode, devices) if self.mode else {}
        if self.mode:
            capacity, hidden = options["offers"][GPU], sum("hidden" in d for d in devices.values())
            options["offers"] = {
                **options["offers"],
                GPU: (capacity, allocatable or capacity - hidden),
            }
        self.add(machine, **options)

    def outside_use(self, *positions, node="n"):
        self._note(node, positions, {"reason": "outside-use", "hidden": True})

    # Pods.

    def pod(self, name="new", *, namespace="team", metadata=None, **fields):
        """Also makes it known to the API server."""
        manifest = pod(name, **(ADMITTED | fields))
        manifest["metadata"] |= metadata or {}
        self.api.add_pod(manifest, namespace)
        return replace(self.model_of(manifest), created_at=self.now)

    def run(self, name, node, **fields):
        """The ledger hears nothing of a pod without GPUs."""
        self.wait(1)
        if (found := self.pod(name, **fields)).demand:
            self.ledger.put_pod(replace(found, node=node, bound_at=self.now))
        self.api.bind(name, node)
        self.api.mark_ready(name)

    def confirm(self, name):
        super().confirm(name)
        self.api.bind(name, self.ledger.placed_pod(name).node)

    def occupy(self, name, *positions, priority=0, node="n", **fields):
        self.run(name, node, gpus=len(positions), priority=priority, **fields)
        self._note(node, positions, {"holders": (name,)})

    def pin(self, name, *positions, priority=0, node="n", **fields):
        self.run(name, node, pin=self.uuid(*positions, node=node), priority=priority, **fields)
        self._note(node, positions, {"pinned_by": (name,), "reason": "pinned", "hidden": True})

    def protect(self, allowed, *names):
        """A PodDisruptionBudget that lets so many of these pods go."""
        labels = {f"budget-{len(self.api.budgets)}": "yes"}
        for name in names:
            self.api.pods[name]["metadata"].setdefault("labels", {}).update(labels)
        self.api.add_budget("team", labels, len(names) - allowed)

    def terminate(self, name):
        self.api.delete(name)

    def end(self, name):
        super().end(name)
        self.api.remove(name)

    def finish(self, name):
        """The pod ends, and the relay reports that."""
        node = self.api.pods[name]["spec"]["nodeName"]
        self.end(name)
        others = {at: d for at, d in self.reports[node].items() if (name,) not in d.values()}
        self.reports[node] = others
        self.report(node)

    # The scheduler.

    def refused(self, name="high", offered=None, priority=HIGH, **fields):
        """A pod that the scheduler has tried, and found no node for."""
        waiting = replace(self.pod(name, priority=priority, **fields), unschedulable=True)
        self.ledger.put_pod(waiting)
        self.retry(name, offered)
        return waiting

    def retry(self, name="high", offered=None):
        """Its own filters pass the pod on these nodes, by default all, and gpupin's do not."""
        waiting = self.ledger.waiting_pod(name)
        if nodes := list(self.machines if offered is None else offered):
            assert self.placement.filter(waiting, nodes, self.now).passed == []
            self.preemptor.filter_refused(waiting, frozenset(nodes), self.now)

    def propose(self, name="high", violations=(), **victims):
        """The `preempt` call, with victims by node. Gives the pods that are then evicted, and by
        whom. `violations` are the nodes on which the scheduler knows that it breaks a budget."""
        self._renew_lease()
        self.evicted.clear()
        proposed = {
            node: Proposal(tuple(names), node in violations) for node, names in victims.items()
        }
        if (node := self.preemptor.answer(name, proposed)) is None:
            return {"extender": sorted(self.evicted)} if self.evicted else {}
        assert self.evicted == []
        for victim in victims[node]:
            self.terminate(victim)
        return {"scheduler": sorted(victims[node])}

    # The extender.

    def tick(self, seconds=1):
        self.wait(seconds)
        review_holds(self.ledger, self.now)

    def preempt(self, after=1):
        """One round of the extender's. Gives the names of the pods that it evicts."""
        self.tick(after)
        self._renew_lease()
        self.evicted.clear()
        self.preemptor.run()
        return sorted(self.evicted)

    def keep_trying(self, seconds, name="high", offered=None):
        """The scheduler retries the pod every few seconds. Gives all who are evicted meanwhile."""
        evicted, until = [], self.now + seconds
        while self.now < until:
            self.wait(4)
            self.retry(name, offered)
            evicted += self.preempt()
        return evicted

    def fail_next(self, method, path_end, outcome):
        """`outcome` is an error to raise, or a function to run before the call."""
        self._failures.append((method, path_end, outcome))

    def reasons_told(self, name="high"):
        return [reason for reason, _ in self.api.told(name)]

    def last_told(self, name="high"):
        return self.api.told(name)[-1][1]

    def metric(self, name):
        samples = (s for family in self.preemptor.record.collect() for s in family.samples)
        return sum(sample.value for sample in samples if sample.name == name)

    def _fail_as_told(self, method, path):
        for each in self._failures:
            if method == each[0] and path.endswith(each[1]):
                self._failures.remove(each)
                if isinstance(each[2], BaseException):
                    raise each[2]
                return each[2]()
        return None

    def _renew_lease(self):
        if self.leader:
            spec = {"holderIdentity": f"{self.leader}_1", "renewTime": as_time(self.now)}
            self.api.objects[LEASE] = {"spec": spec | {"leaseDurationSeconds": 15}}
        self.leadership.refresh()

    def _wake(self):
        self.wakeups += 1

    def _show_termination(self, name, manifest):
        if manifest and is_ending(manifest) and (known := self.ledger.placed_pod(name)):
            ends_at = datetime.fromisoformat(manifest["metadata"]["deletionTimestamp"])
            self.ledger.put_pod(replace(known, ends_at=ends_at.timestamp()))

    def _note(self, node, positions, fields):
        self.reports[node] |= dict.fromkeys(positions, fields)
        self.report(node)
