"""Judges by what the API server has and the kubelets did. It uses none of gpupin's rules."""

import math
from collections import deque
from datetime import datetime

from gpupin.model.formats import keys
from gpupin.sources.objects.reservations import RESERVATIONS
from tests.builders import GPU
from tests.eviction.api import PLANS, copy_of, is_ending
from tests.eviction.oracle import UNKNOWABLE_SECONDS
from tests.eviction.scheduler import amount, priority
from tests.relay.whole_node import all_pins

DAY, MAX_GRACE_SECONDS, START_SECONDS = 86400, 120, 10


def seconds_of(text):
    return datetime.fromisoformat(text).timestamp()


def period_of(spec, now):
    """The one that is running or comes next. Repeats here are daily, at a full hour in UTC."""
    if repeat := spec.get("repeat"):
        hour, length = int(repeat["schedule"].split()[1]), int(repeat["duration"][:-1]) * 3600
        starts = ((now // DAY + day) * DAY + hour * 3600 for day in (-1, 0, 1))
        return next((start, start + length) for start in starts if start + length > now)
    return seconds_of(spec["start"]), seconds_of(spec["end"])


def notice_of(spec):
    return int(spec["notice"][:-1]) * 3600


def phase_of(spec, now):
    start, end = period_of(spec, now)
    phases = {"Ended": end, "Active": start, "Preparing": start - notice_of(spec)}
    return next((phase for phase, since in phases.items() if now >= since), "Scheduled")


def namespace_of(pod):
    return pod["metadata"]["namespace"]


def grace_of(pod):
    return pod["spec"]["terminationGracePeriodSeconds"]


def has_borrowed(pod, name):
    return name in pod["metadata"].get("annotations", {}).get(keys.BORROWED, "").split(",")


class Oracle:
    def __init__(self, cluster):
        self.cluster, self.sim, self.api = cluster, cluster.sim, cluster.api
        self.faults, self.evictions, self.borrowers, self.delays = [], [], set(), []
        self._moments = deque()  # each with the reservations, the pods and their devices
        self._when_bound, self._told_at, self._since = {}, {}, {}
        self.api.pod_watches.append(self._pod_changed)
        self.api.before_eviction = self._evicted
        cluster.deleted_by_scheduler = lambda victim, name, is_ours: self._evicted(victim)
        self.sim.every(0.25, 0.25, self._look)

    def time_was_skipped(self):
        self._since.clear()

    def _reservations(self):
        found = (each for path, each in self.api.objects.items() if path.startswith(RESERVATIONS))
        return {each["metadata"]["name"]: each for each in found if "status" in each}

    def _devices(self):
        running = (
            each for node in self.cluster.nodes.values() for each in node.kubelet.running.items()
        )
        return {name: set(uuids) for name, (_, uuids) in running}

    def _remember(self):
        self._moments.append(
            (self.sim.now, self._reservations(), copy_of(self.api.pods), self._devices())
        )
        while len(self._moments) > 1 and self._moments[1][0] < self.sim.now - UNKNOWABLE_SECONDS:
            self._moments.popleft()

    def _lasts(self, key, is_true):
        """For how long that has been true while a scheduler ran."""
        if not (is_true and self.cluster.leader):
            self._since.pop(key, None)
            return 0
        return self.sim.now - self._since.setdefault(key, self.sim.now)

    def _look(self):
        self._remember()
        _, reservations, pods, devices = self._moments[-1]
        for name, each in reservations.items():
            is_wrong = each["status"]["phase"] != phase_of(each["spec"], self.sim.now)
            if self._lasts(name, is_wrong) > 5:
                self.faults.append(f"{name} is still {each['status']['phase']}")
        for name in self._when_bound.keys() & devices.keys():
            self._judge_devices(pods[name], devices[name], *self._when_bound.pop(name))
        for event in self.api.events.values():
            if event["reason"] == "GPUReserved":
                self._told_at.setdefault(
                    (event["involvedObject"]["name"], event["message"]), self.sim.now
                )
        self._judge_waiting_owners(reservations, pods, devices)

    # A stranger gets a reserved device only as a borrower, or with a deadline before the start.

    def _pod_changed(self, name, pod):
        was_waiting = (
            self._moments and "nodeName" not in self._moments[-1][2].get(name, {"spec": {}})["spec"]
        )
        if pod and "nodeName" in pod["spec"] and was_waiting and not is_ending(pod):
            self._remember()
            self._when_bound[name] = self.sim.now, [moment[1] for moment in self._moments]
            self.sim.note(
                f"{name} is bound to {pod['spec']['nodeName']} {pod['metadata'].get('annotations')}"
            )

    def _judge_devices(self, pod, uuids, bound_at, recently):
        def may_have(reservations, uuid):
            found = [each for each in reservations.values() if uuid in each["status"]["devices"]]
            if not found:
                return True
            first = min(found, key=lambda each: each["status"]["start"])
            spec, status, name = first["spec"], first["status"], first["metadata"]["name"]
            ends_by = bound_at + pod["spec"].get("activeDeadlineSeconds", math.inf) + grace_of(pod)
            consents = pod["metadata"].get("annotations", {}).get(keys.BORROW) == "true"
            return (
                namespace_of(pod) in spec["namespaces"]
                or (has_borrowed(pod, name) and consents and spec["lend"])
                or ends_by <= seconds_of(status["start"]) + 1
            )

        name = pod["metadata"]["name"]
        if keys.BORROWED in pod["metadata"].get("annotations", {}):
            self.borrowers.add(name)
        for uuid in uuids:
            if not any(may_have(each, uuid) for each in recently):
                self.faults.append(f"{name} got the reserved {uuid}")

    # An owner that lacks only lent GPUs starts within the borrowers' grace period and 10 s.

    def _open_to(self, pod, reservations, node):
        """The devices that it may have without borrowing, and those of them that are its own."""
        uuids, own = set(self.cluster.nodes[node].machine.uuids), {}
        by_start = sorted(reservations.values(), key=lambda each: each["status"]["start"] or "")
        for uuid in list(uuids):
            if first := next((r for r in by_start if uuid in r["status"]["devices"]), None):
                if namespace_of(pod) in first["spec"]["namespaces"]:
                    own[uuid] = first["metadata"]["name"]
                else:
                    uuids.remove(uuid)
        return uuids, own

    def _fits(self, pod, reservations, pods, devices, node, gone=()):
        there = [n for n, p in pods.items() if p["spec"].get("nodeName") == node and n not in gone]
        free = self._open_to(pod, reservations, node)[0].difference(
            *(devices.get(n, all_pins(pods[n])) for n in there)
        )
        starting = sum(
            amount(pods[n], GPU) for n in there if n not in devices and not all_pins(pods[n])
        )
        if pins := all_pins(pod):
            return pins <= free and not starting
        return amount(pod, GPU) <= len(free) - starting

    def _judge_waiting_owners(self, reservations, pods, devices):
        waiting = {name: pod for name, pod in pods.items() if "nodeName" not in pod["spec"]}
        for name, pod in waiting.items():
            graces = []
            rivals = (
                p for n, p in waiting.items() if n != name and self._competes(p, pod, reservations)
            )
            for node in self.cluster.nodes if not any(rivals) else ():
                own = self._open_to(pod, reservations, node)[1]
                lent = [
                    n
                    for n, has in devices.items()
                    if n in pods and any(has_borrowed(pods[n], own[u]) for u in has & own.keys())
                ]
                if own and self._fits(pod, reservations, pods, devices, node, lent):
                    graces += [0, *(min(grace_of(pods[n]), MAX_GRACE_SECONDS) for n in lent)]
            waited = self._lasts(name, graces)
            self._since[name, "grace"] = longest = (
                max([self._since.get((name, "grace"), 0), *graces]) if waited else 0
            )
            if waited:
                self.delays.append((waited - longest, name))
            if waited > longest + START_SECONDS:
                self.faults.append(f"{name} lacks only lent GPUs, and has waited {waited:.0f} s")
                del self._since[name]

    def _competes(self, other, pod, reservations):
        """It may be first in line for the same devices."""
        owners = {n for each in reservations.values() for n in each["spec"]["namespaces"]}
        return namespace_of(other) in owners or priority(other) > priority(pod) or all_pins(other)

    # Each victim was allowed, and no free device would have done.

    def _evicted(self, victim):
        self._remember()
        plans = self.api.stored(PLANS)["plans"]
        name = max(
            (n for n in plans if victim in plans[n]["victims"]), key=lambda n: plans[n]["madeAt"]
        )
        self.sim.note(f"{victim} is evicted for {name}")
        moments = [each[1:] for each in self._moments if name in each[2] and victim in each[2]]
        moments = [each for each in moments if "nodeName" in each[1][victim]["spec"]]
        reasons = {self._reason(victim, name, *each) for each in moments} - {None}
        self.evictions += sorted(reasons)[:1]
        if not reasons:
            self.faults.append(f"{victim} may not be evicted for {name}")
        holds = self.api.stored("/api/v1/namespaces/gpupin/configmaps/gpupin-holds")["holds"]
        for node in self.cluster.nodes.keys() - {h["node"] for h in holds if h["pod"] != name}:
            if all(
                self._fits(pods[name], found, pods, devices, node)
                for found, pods, devices in moments
            ):
                self.faults.append(f"{victim} is evicted although {name} fits on {node}")

    def _reason(self, victim, name, reservations, pods, devices):
        pod, other = pods[name], pods[victim]
        has = devices.get(victim) or set(
            self.cluster.nodes[other["spec"]["nodeName"]].machine.uuids
        )
        own, its_own = (
            self._open_to(p, reservations, other["spec"]["nodeName"])[1] for p in (pod, other)
        )
        if victim in devices and has & (its_own.keys() - own.keys()):
            return None
        for reserved in {own[uuid] for uuid in has & (own.keys() - its_own.keys())}:
            spec = reservations[reserved]["spec"]
            told = [
                at
                for (n, text), at in self._told_at.items()
                if n == victim and f" {reserved}," in text
            ]
            if has_borrowed(other, reserved):
                return "borrowed"
            has_run_out = told and self.sim.now >= min(told) + notice_of(spec) - 1
            if has_run_out and phase_of(spec, self.sim.now) == "Active":
                return "reserved"
        return "priority" if priority(other) < priority(pod) else None
