"""When to wake the scheduler, and how."""

import logging
from collections.abc import Container, Hashable, Iterable, Iterator
from typing import NamedTuple
from weakref import WeakValueDictionary

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpupin.background import paced
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.holds import HOLD_SECONDS
from gpupin.skipped import skipping
from gpupin.sources.kube.client import Kube
from scheduler_ext.filter.placement import Placement
from scheduler_ext.wakeup.quota_room import QuotaRoom

log = logging.getLogger(__name__)

WAKEUP_OBJECT = "gpupin-wakeup"
# A hold is renewed when the scheduler retries its pod, so ask for that well before it expires.
RENEW_SECONDS = HOLD_SECONDS / 3
# The scheduler retries every pod after 5 minutes, so one that is not heard of for longer is gone.
FORGET_SECONDS = 6 * 60
# A woken pod first sits out the scheduler's backoff, of 10 s at most by default.
ANSWER_SECONDS = 20


def wake_scheduler(kube: Kube, now: float) -> None:
    """One write that makes the scheduler retry every pod that an extender has refused.

    Any change to an object that it watches does that. This one describes no storage, lives in
    our own namespace, and unlike a node's, its changes reach pods that wait for any node.
    """
    metadata = {"name": WAKEUP_OBJECT, "annotations": {"gpupin.io/rung-at": f"{now:.3f}"}}
    kube.apply(
        f"/apis/storage.k8s.io/v1/namespaces/{kube.namespace}/csistoragecapacities/{WAKEUP_OBJECT}",
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSIStorageCapacity",
            "metadata": metadata,
            "storageClassName": WAKEUP_OBJECT,
        },
    )


class RefusedPod(NamedTuple):
    pod: Pod
    nodes: frozenset[str]
    refused_at: float


class Waiting:
    """The pods that filter left without a node."""

    def __init__(self, placement: Placement) -> None:
        self.pods: dict[str, RefusedPod] = {}
        self.wakeups = self.unanswered_wakeups = 0
        self._expected: tuple[float, set[str]] | None = None  # a filter call: since when, for whom
        self._placement, self._ledger = placement, placement.ledger
        self._changed_nodes: set[str] = set()
        self._quota_room = QuotaRoom(self._ledger)
        self._node_sets: WeakValueDictionary[int, frozenset[str]] = WeakValueDictionary()
        self._unseen: set[str] = set()  # refused, and not shown by the pod watch as waiting
        self._woken_at = self._last_filter_at = 0.0
        self._is_due = True  # for the pods that waited before this process started
        self._ledger.on_change(self._changed_nodes.add)
        self._ledger.on_pod_change(self._pod_changed)

    def passed(self, pod: Pod, now: float) -> None:
        self._expected, self._last_filter_at = None, now
        self.pods.pop(pod.uid, None)

    def refused(self, pod: Pod, nodes: Iterable[str], now: float) -> frozenset[str]:
        """Note that filter has refused the pod on all these nodes. Returns them as a set."""
        self._expected, self._last_filter_at = None, now
        names = self._shared(frozenset(nodes))
        self.pods[pod.uid] = RefusedPod(pod, names, now)
        if not self._ledger.waiting_pod(pod.uid):
            self._unseen.add(pod.uid)
        # A pin may lose its hold to the quota later, and only a filter call gives it a new one.
        if pod.demand.pins or quota_refusal(self._ledger, pod):
            self._quota_room.watch(pod.namespace)
        return names

    def wake(self) -> None:
        self._is_due = True

    def wakeup_is_due(self, now: float) -> bool:
        """Once this is true, it stays so until `woken` is called."""
        changed = set(self._changed_nodes)
        self._changed_nodes.clear()
        self._forget_the_unseen(now)
        self._count_if_unanswered(now)
        if (grown := self._quota_room.grown()) and grown & self._namespaces():
            self.wake()
        self._is_due |= self._placement.owners_first.has_let_go(now)
        if not self._is_due and (self._holds_need_renewal(now) or self._any_fits(changed, now)):
            self.wake()
        return self._is_due

    def woken(self, now: float) -> None:
        """All who waited at `now` are tried again, and filter tells us of those that still wait."""
        self._is_due, self._woken_at = False, now
        self.wakeups += 1
        uids = {uid for uid, each in self.pods.items() if each.refused_at <= now}
        self.pods = {uid: each for uid, each in self.pods.items() if uid not in uids}
        self._quota_room.keep_only(self._namespaces())
        # The scheduler's call can come before the reply to our write does.
        if uids and self._expected is None and self._last_filter_at <= now:
            self._expected = (now, uids)

    def _count_if_unanswered(self, now: float) -> None:
        """Count a wake-up that no filter call has followed. Nothing else would show that some
        version of the scheduler ignores them."""
        if self._expected and now - self._expected[0] > ANSWER_SECONDS:
            if any(map(self._ledger.waiting_pod, self._expected[1])):
                self.unanswered_wakeups += 1
                log.warning("the scheduler has not retried the pods that it was woken for")
            self._expected = None

    def _shared(self, names: frozenset[str]) -> frozenset[str]:
        """One copy serves all the pods that were offered the same nodes."""
        earlier = self._node_sets.setdefault(hash(names), names)
        return earlier if earlier == names else names

    def _namespaces(self) -> set[str]:
        return {each.pod.namespace for each in list(self.pods.values())}

    def _pod_changed(self, uid: str) -> None:
        self._unseen.discard(uid)
        if not self._ledger.waiting_pod(uid):
            self.pods.pop(uid, None)

    def _forget_the_unseen(self, now: float) -> None:
        """The watch may be yet to show such a pod, or may have shown its end before the call."""
        for uid in list(self._unseen):
            each = self.pods.get(uid)
            if not each or self._ledger.placed_pod(uid) or now - each.refused_at > FORGET_SECONDS:
                self._unseen.discard(uid)
                self.pods.pop(uid, None)

    def _holds_need_renewal(self, now: float) -> bool:
        ledger = self._ledger
        ages = (hold.age(now) for hold in ledger.holds() if ledger.waiting_pod(hold.pod))
        return now - self._woken_at > RENEW_SECONDS and any(age > RENEW_SECONDS for age in ages)

    def _any_fits(self, changed: set[str], now: float) -> bool:
        """Of pods that ask for the same, only the first in line needs to be tried."""
        if not changed:
            return False
        ledger, tried = self._ledger, set[Hashable]()
        held_for = filter(None, (ledger.pod(turn.pod) for turn in ledger.line().by_node.values()))
        favoured = {pod.namespace for pod in held_for}
        favoured.update(*(node.owners() for node in list(ledger.directory.reserved_nodes.values())))
        for each in paced(sorted(self.pods.values(), key=_place_in_line, reverse=True)):
            if (kind := self._kind_of(each, favoured)) in tried:
                continue
            if not (nodes := changed & each.nodes):
                tried.add(kind)
            elif (kind, each.pod.namespace, each.pod.traits) not in tried:
                tried.add((kind, each.pod.namespace, each.pod.traits))
                if quota_refusal(ledger, each.pod):
                    self._quota_room.watch(each.pod.namespace)
                    continue
                tried.add(kind)
                if any(self._fits(each.pod, node, now) for node in paced(nodes)):
                    return True
        return False

    def _kind_of(self, refused: RefusedPod, favoured: Container[str]) -> Hashable:
        """All that a node's answer depends on, but for the pod's place in line."""
        pod, ledger = refused.pod, self._ledger
        if ledger.preempted_on(pod.uid) or ledger.line().node_of(pod.uid):  # it passes older pods
            return pod.uid
        consents = pod.consents_to_borrow(ledger.directory.reservations.borrowing_namespaces)
        namespace = pod.namespace if pod.namespace in favoured else None
        return pod.demand, pod.size, consents, pod.runs_at_most, namespace, refused.nodes

    def _fits(self, pod: Pod, node: str, now: float) -> bool:
        with skipping("nodes", node):
            return self._placement.fits(pod, node, now)
        return False


def _place_in_line(refused: RefusedPod) -> tuple[int | float | str, ...]:
    return refused.pod.place_in_line()


class WaitingMetrics(Collector):
    def __init__(self, waiting: Waiting) -> None:
        self._waiting = waiting

    def collect(self) -> Iterator[Metric]:
        waiting = self._waiting
        yield GaugeMetricFamily(
            "gpupin_waiting_pods", "Pods that no node has GPUs for", len(waiting.pods)
        )
        yield CounterMetricFamily(
            "gpupin_wakeups", "Times that the scheduler was asked to retry", waiting.wakeups
        )
        yield CounterMetricFamily(
            "gpupin_unanswered_wakeups",
            "Wake-ups that no filter call followed",
            waiting.unanswered_wakeups,
        )
