"""A simulated kube-scheduler: it counts, retries, preempts, and hears of everything late."""

import math

import msgspec

from gpupin.errors import GpupinError
from gpupin.sources.objects.pods import WirePod
from scheduler_ext import protocol
from tests.builders import GPU
from tests.eviction.api import copy_of, covers, is_ending, set_condition
from tests.relay.whole_node import all_pins

# The nodes that a plugin of this scheduler keeps the pod off. gpupin cannot know what it means.
BARRED_FROM = "example.com/barred-from"
MAX_BACKOFF_SECONDS = 10
RETRY_ALL_SECONDS = 60


def amount(pod, resource):
    limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
    return sum(int(each.get(resource, 0)) for each in limits)


def priority(pod):
    return pod["spec"].get("priority", 0)


def name_of(pod):
    return pod["metadata"]["name"]


def barred_from(pod):
    return pod["metadata"].get("annotations", {}).get(BARRED_FROM, "").split()


class Scheduler:
    """`cluster.leader` is the replica whose extender it calls, or None while it is away."""

    def __init__(self, cluster, lateness):
        self.cluster, self.sim, self.api = cluster, cluster.sim, cluster.api
        self.pods, self.allocatable = {}, {}
        self.assumed, self.nominated = {}, {}  # a node for each pod
        self.failed_at, self.failures, self.parked = {}, {}, {}
        self.is_preempting = False
        self.api.pod_watches.append(self.sim.stream(lateness, self._pod_changed))
        self.api.object_watches.append(self.sim.stream(lateness, self._object_changed))
        self.sim.every(0.05, 0.3, self._try_next_pod)

    def take_over(self):
        self.assumed.clear()
        self.parked.clear()
        self.is_preempting = False

    def _pod_changed(self, name, pod):
        self.pods[name] = pod
        if pod is None or "nodeName" in pod["spec"]:
            self.assumed.pop(name, None)
            self.nominated.pop(name, None)
        if pod is None:
            del self.pods[name]
            self.parked.clear()

    def _object_changed(self, path, found):
        if (
            "/nodes/" in path
            and self.allocatable.get(name_of(found)) != found["status"]["allocatable"]
        ):
            self.allocatable[name_of(found)] = found["status"]["allocatable"]
            self.parked.clear()
        elif "/nodes/" in path or "/csistoragecapacities/" in path:
            self.parked = {name: by for name, by in self.parked.items() if by != "the extender"}

    def _node_of(self, pod):
        return pod["spec"].get("nodeName") or self.assumed.get(name_of(pod))

    def _is_due(self, pod):
        name = name_of(pod)
        backoff = min(2 ** (self.failures.get(name, 0) - 1), MAX_BACKOFF_SECONDS)
        waited = self.sim.now - self.failed_at.get(name, -math.inf)
        return waited > (RETRY_ALL_SECONDS if name in self.parked else backoff)

    def _try_next_pod(self):
        replica = self.cluster.leader
        waiting = (pod for pod in self.pods.values() if not self._node_of(pod))
        if (
            replica is None
            or self.is_preempting
            or not (due := list(filter(self._is_due, waiting)))
        ):
            return
        pod = max(due, key=priority)
        possible = [node for node in self.allocatable if self._is_possible(pod, node)]
        passed = offered = [node for node in possible if self._fits(pod, node, self._on(node))]
        is_ours = bool(amount(pod, GPU) or all_pins(pod))
        if offered and is_ours:
            arguments = protocol.FilterArgs(msgspec.convert(pod, WirePod), node_names=offered)
            passed = replica.extender.filter(arguments).node_names
        if passed:
            nominated = self.nominated.get(name_of(pod))
            node = nominated if nominated in passed else self.sim.random.choice(passed)
            self.assumed[name_of(pod)] = node
            replica.call(self._bind, replica, pod, node, is_ours)
        else:
            self.failures[name_of(pod)] = self.failures.get(name_of(pod), 0) + 1
            self.failed_at[name_of(pod)] = self.sim.now
            self.parked[name_of(pod)] = "the extender" if offered else "a plugin"
            self.is_preempting = True
            full = [node for node in possible if node not in offered]
            replica.call(self._give_up, replica, pod, full, is_ours)

    def _bind(self, replica, pod, node, is_ours):
        name = name_of(pod)
        try:
            if is_ours:
                namespace = pod["metadata"]["namespace"]
                replica.extender.bind(protocol.BindArgs(name, namespace, node, name))
            elif name in self.api.pods and "nodeName" not in self.api.pods[name]["spec"]:
                self.api.bind(name, node)
        except GpupinError as error:
            self.sim.note(f"{name} is not bound: {error}")
            self.assumed.pop(name, None)
            self.failed_at[name] = self.sim.now

    def _is_possible(self, pod, node):
        """The filters that no eviction helps with."""
        has_its_pins = all_pins(pod) <= set(self.cluster.nodes[node].machine.uuids)
        return has_its_pins and node not in barred_from(pod)

    def _on(self, node):
        return [pod for pod in self.pods.values() if self._node_of(pod) == node]

    def _fits(self, pod, node, others):
        nominated = (self.pods[name] for name, on in self.nominated.items() if on == node)
        ahead = (p for p in nominated if priority(p) >= priority(pod) and not self._node_of(p))
        others = [*others, *(each for each in ahead if name_of(each) != name_of(pod))]
        return not any(all_pins(pod) & all_pins(other) for other in others) and all(
            sum(amount(each, resource) for each in (pod, *others))
            <= int(self.allocatable[node][resource])
            for resource in (GPU, "cpu")
            if amount(pod, resource)
        )

    def _give_up(self, replica, pod, full, is_ours):
        try:
            if self._may_preempt(pod):
                self.nominated.pop(name_of(pod), None)
                self._preempt(replica, pod, full, is_ours)
        finally:
            self.is_preempting = False
        stored = self.api.pods.get(name_of(pod))
        if stored and "nodeName" not in stored["spec"]:
            before = copy_of(stored)
            set_condition(stored, "PodScheduled", status="False", reason="Unschedulable")
            stored["status"]["nominatedNodeName"] = self.nominated.get(name_of(pod))
            if stored != before:
                self.api.pod_changed(name_of(pod))

    def _may_preempt(self, pod):
        there = self._on(self.nominated[name_of(pod)]) if name_of(pod) in self.nominated else ()
        is_waiting_for_victims = any(is_ending(p) and priority(p) < priority(pod) for p in there)
        return pod["spec"].get("preemptionPolicy") != "Never" and not is_waiting_for_victims

    def _preempt(self, replica, pod, nodes, is_ours):
        found = {node: chosen for node in nodes if (chosen := self._victims(pod, node)).pods}
        if found and is_ours:
            wire = msgspec.convert(pod, WirePod)
            arguments = protocol.PreemptArgs(wire, node_name_to_meta_victims=dict(found))
            answer = replica.extender.preempt(arguments)
            assert answer.items() <= found.items(), "the extender has changed the victims"
            found = answer
        if found:
            node = min(found, key=lambda each: (found[each].violations, len(found[each].pods)))
            for victim in found[node].uids():
                if victim in self.api.pods and not is_ending(self.api.pods[victim]):
                    self.cluster.deleted_by_scheduler(victim, name_of(pod), is_ours)
                    self.api.delete(victim)
            self.nominated[name_of(pod)] = node

    def _victims(self, pod, node):
        """All lower pods go, and as many as can are put back: first those under a budget."""
        staying = [other for other in self._on(node) if priority(other) >= priority(pod)]
        if not self._fits(pod, node, staying):
            return protocol.MetaVictims()
        lower = [other for other in self._on(node) if priority(other) < priority(pod)]
        budgets, violating, victims = copy_of(self.api.budgets), [], []
        for other in sorted(lower, key=priority, reverse=True):
            for status in (budget["status"] for budget in budgets if covers(budget, other)):
                status["disruptionsAllowed"] -= 1
                violating += [other] * (status["disruptionsAllowed"] < 0)
        for other in sorted(lower, key=lambda each: (each not in violating, -priority(each))):
            (staying if self._fits(pod, node, [*staying, other]) else victims).append(other)
        violations = sum(victim in violating for victim in victims)
        return protocol.MetaVictims([protocol.MetaPod(name_of(v)) for v in victims], violations)
