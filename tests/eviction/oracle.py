"""Judges each eviction by what is really on the nodes. It uses none of gpupin's rules.

From gpupin it takes only what that has stored: whom a victim was evicted for, and who has a hold.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from tests.builders import GPU
from tests.eviction.api import HOLDS, PLANS, covers, is_ending, is_ready
from tests.eviction.cluster import CPUS, LEASE_SECONDS, STUCK
from tests.eviction.scheduler import amount, barred_from, priority
from tests.relay.whole_node import all_pins

# Nobody can know of a change before the watches have brought it. An eviction is right if it was
# right at any moment this recent.
UNKNOWABLE_SECONDS = 2.5
SOON_SECONDS, OVERDUE_SECONDS = 300, 60
START_SECONDS = 75  # after its last victim has gone: the scheduler retries each pod within 60 s
FIRST_PAUSE_SECONDS = 30


class Facts(NamedTuple):
    """Of one pod at one moment."""

    name: str
    namespace: str
    node: str | None
    priority: int
    cpus: int
    pins: frozenset
    gpus: int  # requested, so without pins
    has: frozenset  # the devices that it runs on
    ends_at: float | None


@dataclass
class Round:
    """The evictions of one plan."""

    pod: str
    node: str
    began_at: float
    awaited: list  # the pods that were terminating there already
    victims: list = field(default_factory=list)
    by: set = field(default_factory=set)
    excuse: str | None = None  # why the pod need not start


class Oracle:
    def __init__(self, cluster):
        self.cluster, self.sim, self.api = cluster, cluster.sim, cluster.api
        self.faults, self.rounds = [], []
        self.manifests, self.bound, self.gone_at, self.evicted_at = {}, {}, {}, {}
        self._moments = deque([(0, {})])
        self._holds = []  # each with the time at which it was published
        self.api.pod_watches.append(self._pod_changed)
        self.api.object_watches.append(self._object_changed)
        self.api.before_eviction = self._evicted_by_extender
        cluster.deleted_by_scheduler = self._deleted_by_scheduler

    def judge_the_end(self):
        """Call this after a quiet time."""
        for each in self.rounds:
            if not self._has_started(each):
                each.excuse = self._excuse(each)
                if each.excuse is None:
                    self.faults.append(f"{each.pod} did not start after {each}")
        for name in {each.pod for each in self.rounds}:
            self._judge_repeats([each for each in self.rounds if each.pod == name])

    # What happens.

    def _pod_changed(self, name, pod):
        if pod is None:
            self.gone_at[name] = self.sim.now
        else:
            self.manifests[name] = pod
            if "nodeName" in pod["spec"] and name not in self.bound:
                self.bound[name] = self.sim.now, pod["spec"]["nodeName"]
                self.sim.note(f"{name} is bound to {pod['spec']['nodeName']}")
        self._moments.append((self.sim.now, {n: self._facts(p) for n, p in self.api.pods.items()}))
        while self._moments[1][0] < self.sim.now - UNKNOWABLE_SECONDS:
            self._moments.popleft()

    def _object_changed(self, path, found):
        if path == HOLDS:
            self._holds.append((self.sim.now, self.api.stored(HOLDS)["holds"]))

    def _facts(self, pod):
        metadata, node = pod["metadata"], pod["spec"].get("nodeName")
        running = self.cluster.nodes[node].kubelet.running if node else {}
        pins, ends_at = frozenset(all_pins(pod)), metadata.get("deletionTimestamp")
        return Facts(
            *(metadata["name"], metadata["namespace"], node, priority(pod), amount(pod, "cpu")),
            pins=pins,
            gpus=0 if pins else amount(pod, GPU),
            has=frozenset(running.get(metadata["name"], (None, ()))[1]),
            ends_at=datetime.fromisoformat(ends_at).timestamp() if ends_at else None,
        )

    def _recently(self):
        since = self.sim.now - UNKNOWABLE_SECONDS
        moments = list(self._moments)
        following = [*(at for at, _ in moments[1:]), self.sim.now]
        return [pods for (_, pods), until in zip(moments, following, strict=True) if until >= since]

    def _holders(self, node, since, until=math.inf):
        """The pods that have had a hold on the node at some time since."""
        earlier = [holds for at, holds in self._holds if at <= since][-1:]
        published = [*earlier, *(holds for at, holds in self._holds if since < at < until)]
        planned = self.api.stored(PLANS).get("plans", {})
        names = {hold["pod"] for holds in published for hold in holds if hold["node"] == node}
        return names | {name for name, plan in planned.items() if plan["node"] == node}

    def _fits(self, pods, pod, node, gone=()):
        """Once the pods that end soon have gone, and those with a hold before it have come."""
        holders = self._holders(node, self.sim.now - UNKNOWABLE_SECONDS)
        others = [
            other
            for other in pods.values()
            if other.name not in (pod.name, *gone)
            and not self._ends_soon(other)
            and (other.node == node or self._is_before(other, pod, holders))
        ]
        uuids = set(self.cluster.nodes[node].machine.uuids)
        pinned = pod.pins.union(*(other.pins for other in others))
        return (
            pod.pins <= uuids
            and not any(pod.pins & (other.pins | other.has) for other in others)
            and len(pinned) + sum(each.gpus for each in (pod, *others)) <= len(uuids)
            and (not pod.cpus or sum(each.cpus for each in (pod, *others)) <= CPUS)
        )

    def _ends_soon(self, pod):
        return pod.ends_at and -OVERDUE_SECONDS < pod.ends_at - self.sim.now <= SOON_SECONDS

    def _is_before(self, other, pod, holders):
        return other.node is None and other.name in holders and other.priority >= pod.priority

    # Each eviction.

    def _evicted_by_extender(self, victim):
        if is_ending(self.api.pods[victim]):
            return
        plans = self.api.stored(PLANS).get("plans", {})
        names = [name for name, plan in plans.items() if victim in plan["victims"]]
        if not names:
            self.faults.append(f"{victim} is evicted with no plan")
            return
        self._judge(victim, max(names, key=lambda name: plans[name]["madeAt"]), "the extender")
        for budget in (each for each in self.api.budgets if covers(each, self.api.pods[victim])):
            left = (p for name, p in self.api.pods.items() if name != victim and covers(budget, p))
            healthy = sum(is_ready(pod) and not is_ending(pod) for pod in left)
            # A pod that its user deletes at the same moment is not gpupin's doing.
            deleted = sum(self._was_just_deleted_by_its_user(name) for name in self.manifests)
            if (
                is_ready(self.api.pods[victim])
                and healthy + deleted < budget["spec"]["minAvailable"]
            ):
                self.faults.append(f"the eviction of {victim} breaks its budget")

    def _was_just_deleted_by_its_user(self, name):
        was_evicted = any(name in each.victims for each in self.rounds)
        was_running = any(name in pods and not pods[name].ends_at for pods in self._recently())
        is_running = name in self.api.pods and not is_ending(self.api.pods[name])
        return was_running and not is_running and not was_evicted

    def _deleted_by_scheduler(self, victim, name, asked_extender):
        if not asked_extender:
            self.sim.note(f"the scheduler deletes {victim} for {name}, which has no GPUs")
        elif victim in self.api.stored(PLANS)["plans"].get(name, {}).get("victims", ()):
            self._judge(victim, name, "the scheduler")
        else:
            self.faults.append(f"{victim} is deleted with no plan")

    def _judge(self, victim, name, who):
        plan = self.api.stored(PLANS)["plans"][name]
        self.sim.note(f"{who} evicts {victim} from {plan['node']} for {name}")
        last = next((each for each in reversed(self.rounds) if each.pod == name), None)
        if not (last and (plan.get("isExtended") or last.began_at >= plan["madeAt"])):
            there = (each for each in self._moments[-1][1].values() if each.node == plan["node"])
            awaited = [each.name for each in there if self._ends_soon(each)]
            self.rounds.append(last := Round(name, plan["node"], self.sim.now, awaited))
        last.victims.append(victim)
        self.evicted_at[victim] = self.sim.now
        last.by.add(who)
        moments = [pods for pods in self._recently() if name in pods and not pods[name].node]
        is_first = len(last.victims) == 1
        problem = (
            (not moments and "does not wait")
            or self._why_not_allowed(victim, name, moments, is_first)
            or self._why_not_needed(victim, name, moments, plan, is_first)
        )
        if problem:
            self.faults.append(f"{victim} is evicted for {name}, which {problem}")

    def _why_not_allowed(self, victim, name, moments, is_first):
        manifest, pod = self.manifests[name], moments[0][name]
        if priority(self.manifests[victim]) >= pod.priority:
            return "has no higher priority"
        if manifest["spec"].get("preemptionPolicy") == "Never":
            return "may not preempt"
        if self.manifests[victim]["metadata"]["namespace"] == "switched-off":
            return "cannot keep its replacement out"
        away = (
            self.sim.now - since for since, until in self.cluster.outages if until > self.sim.now
        )
        if self.cluster.has_lease and any(seconds > LEASE_SECONDS / 2 + 1 for seconds in away):
            return "has no scheduler"
        for quota in (each for each in self.cluster.quotas if each.namespace == pod.namespace):
            if min(self._used_with(pod, pods) for pods in moments) > quota.hard[GPU]:
                return "is over its quota"
        return None

    def _used_with(self, pod, pods):
        own = [each for each in pods.values() if each.node and each.namespace == pod.namespace]
        pinned = pod.pins.union(*(each.pins for each in own))
        return len(pinned) + sum(each.gpus for each in (pod, *own))

    def _why_not_needed(self, victim, name, moments, plan, is_first):
        # A plan may turn to quicker victims when its first ones take over five minutes.
        slow = {
            n
            for n, each in self._moments[-1][1].items()
            if each.ends_at and not self._ends_soon(each)
        }
        earlier = {n for n in slow if self.evicted_at.get(n, math.inf) < plan["madeAt"]}
        others = set(plan["victims"]) - {victim} - earlier
        if all(self._fits(pods, pods[name], plan["node"], others) for pods in moments):
            return "would have fitted without that"
        if is_first and not barred_from(self.manifests[name]):
            for node in self.cluster.nodes:
                nominated = {n for n, on in self.cluster.scheduler.nominated.items() if on == node}
                holders = self._holders(node, self.sim.now - UNKNOWABLE_SECONDS)
                is_contested = (holders | nominated) - {name}
                if not is_contested and all(self._fits(p, p[name], node) for p in moments):
                    return f"fits on {node}"
        return None

    # What came of it.

    def _deadline(self, each):
        leaving = (*each.victims, *each.awaited)
        return max(self.gone_at.get(name, self.sim.now) for name in leaving) + START_SECONDS

    def _has_started(self, each):
        later = [
            r.began_at for r in self.rounds if r.pod == each.pod and r.began_at > each.began_at
        ]
        return each.pod in self.bound and self.bound[each.pod][0] < min(
            [self._deadline(each), *later]
        )

    def _has_lingering_victim(self, each):
        specs = (self.manifests[name]["spec"] for name in each.victims)
        is_slow = any(s.get("terminationGracePeriodSeconds", 0) > SOON_SECONDS for s in specs)
        leaving = (self.manifests[name]["metadata"] for name in (*each.victims, *each.awaited))
        return is_slow or any(STUCK in metadata.get("annotations", {}) for metadata in leaving)

    def _excuse(self, each):
        pod, since, until = (
            self.manifests[each.pod],
            each.began_at - UNKNOWABLE_SECONDS,
            self._deadline(each),
        )
        if self.gone_at.get(each.pod, until) < until:
            return "its user deleted it"
        if each.node in barred_from(pod):
            return "a filter that gpupin cannot see"
        if self._has_lingering_victim(each):
            return "a victim has not ended"
        if until > self.sim.now:
            return "it still has time"
        if any(
            end - start > 40 and start < until and end > since
            for start, end in self.cluster.outages
        ):
            return "the scheduler was away"
        for other in (self.manifests[name] for name in self._came(each)):
            if other["spec"].get("schedulerName") != pod["spec"]["schedulerName"]:
                return "a pod that bypasses gpupin came"
        if self._was_outranked(each):
            return "a pod of higher priority came"
        return None

    def _came(self, each):
        since, until = each.began_at - UNKNOWABLE_SECONDS, self._deadline(each)
        came = (
            name for name, (at, on) in self.bound.items() if on == each.node and since < at < until
        )
        return set(came) - {each.pod}

    def _was_outranked(self, each):
        rivals = self._came(each) | self._holders(each.node, each.began_at, self._deadline(each))
        return any(priority(self.manifests[n]) > priority(self.manifests[each.pod]) for n in rivals)

    def _judge_repeats(self, rounds):
        name = rounds[0].pod
        failed = [each for each in rounds if not self._has_lingering_victim(each)]
        blind = (each for each in failed if each.node in barred_from(self.manifests[name]))
        if sum(not self._was_outranked(each) for each in blind) > 1:
            self.faults.append(f"{name} went on evicting where it cannot run: {rounds}")
        for number, each in enumerate(failed):
            following = (r.began_at for r in rounds if r.began_at > each.began_at)
            if any(at - each.began_at < FIRST_PAUSE_SECONDS * 2**number for at in following):
                self.faults.append(f"{name} evicted again with too short a pause: {rounds}")
