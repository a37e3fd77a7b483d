"""The ledger takes in nodes, pods, claims, holds and readings, and gives out each node's state."""

from collections.abc import Callable, Collection, Mapping
from threading import RLock

from msgspec.structs import replace

from gpupin.model import hold_review
from gpupin.model.allocate import allocate
from gpupin.model.allocate.quota import check_quota
from gpupin.model.allocate.refusals import UNKNOWN_NODE, Refusal
from gpupin.model.assignment import Assignment
from gpupin.model.directory import Directory
from gpupin.model.holders import inferred, known
from gpupin.model.holders.claims import Claim, Claims
from gpupin.model.holders.facts import NodeFacts
from gpupin.model.holders.load_history import LoadHistory
from gpupin.model.holders.settled import settled
from gpupin.model.holds import Hold, Holds
from gpupin.model.node_state import NodeState, node_state
from gpupin.model.nodes import Node
from gpupin.model.pods import Pod
from gpupin.model.quota import Charges, Quota, Quotas
from gpupin.model.readings import Reading
from gpupin.model.resource_names import ResourceNames
from gpupin.model.suspects import Suspect
from gpupin.settings import LedgerSettings


class Ledger:
    """Every change takes `lock`, so nothing can come between a check and its booking."""

    def __init__(self, settings: LedgerSettings) -> None:
        self.settings = settings
        self.lock = RLock()
        self.directory = Directory(
            self._node_changed, ResourceNames(settings.gpu_resource), settings.gpu_taint
        )
        self.facts: dict[str, NodeFacts] = {}  # by node
        self.pending: dict[str, Pod] = {}  # by UID
        self.placed: dict[str, Pod] = {}  # bound or booked, by UID
        self.booked: set[str] = set()  # the placed pods that the watch has not shown bound yet
        self.suspects: dict[str, Suspect] = {}  # by UID; they are no part of a node's state
        self.claims = Claims()
        self.holds = Holds()
        self.quotas = Quotas()
        self.charges = Charges(self.facts)
        self.listeners: list[Callable[[str], None]] = []  # told each node whose state has changed
        self._states: dict[str, NodeState] = {}

    # Questions.

    def state(self, node: str) -> NodeState | None:
        with self.lock:
            if node not in self._states and (state := self._state_of(self.facts.get(node))):
                self._states[node] = state
            return self._states.get(node)

    def allocate(
        self, pod: Pod, node: str, now: float, evicted: Collection[str] | None = None
    ) -> Assignment | Refusal:
        """Ask `allocate`, as if these pods had just been evicted."""
        state = self.state_for(pod, node, now, evicted)
        if state:
            return allocate(state, pod)
        return UNKNOWN_NODE if pod.demand.device_requests else Assignment()

    def state_for(
        self, pod: Pod, node: str, now: float, evicted: Collection[str] | None = None
    ) -> NodeState | None:
        """The node's state without the pod's own booking, and without the evicted pods."""
        with self.lock:
            facts = self.facts.get(node)
            if facts is None or (evicted is None and pod.uid not in facts.pods):
                return self.state(node)
            others = {uid: other for uid, other in facts.pods.items() if uid != pod.uid}
            history = facts.history.copy()
            trial = NodeFacts(history, facts.node, others, facts.claimed, facts.ended_pods)
            for uid in others.keys() & (evicted or ()):
                _end_pod(trial, self.state(node), uid, now)
            trial.node = known.without_holders(facts.node, {pod.uid, *(evicted or ())})
            if evicted is not None:
                trial.node = settled(trial)
            return self._state_of(trial)

    def quota_refusal(self, pod: Pod, quotas: Collection[Quota] | None = None) -> Refusal | None:
        """Why its namespace has no room for the pod. As in Kubernetes, no eviction makes any."""
        with self.lock:
            quotas = self.quotas.of(pod.namespace) if quotas is None else quotas
            if not quotas or pod.uid in self.placed:
                return None
            hosts = self.directory.nodes_with(pod.demand.pins[0]) if pod.demand.pins else ()
            host = self.facts.get(hosts[0]) if hosts else None
            return check_quota(pod, quotas, self.charges.current(), host)

    def pod_uids(self) -> list[str]:
        """Some may come twice."""
        return [*self.placed, *self.pending, *self.suspects]

    # Bookings: a pod counts on its node from before its Binding is written.

    def book(self, pod: Pod, node: str, now: float) -> Assignment | Refusal:
        with self.lock:
            outcome = self.quota_refusal(pod) or self.allocate(pod, node, now)
            if isinstance(outcome, Assignment) and pod.demand:
                assigned = outcome.for_relay(self.directory.nodes.get(node), pod.demand)
                # An earlier Binding may yet arrive, so a second one must name the same devices.
                if earlier := self.placed.get(pod.uid):
                    assigned = earlier.assigned
                self.booked.add(pod.uid)
                self._place(node, replace(pod, node=node, bound_at=now, assigned=assigned))
            return outcome

    def unbook(self, uid: str) -> None:
        with self.lock:
            if uid in self.booked:
                self.booked.remove(uid)
                if node := self.placed.pop(uid).node:
                    del self.facts[node].pods[uid]
                    self._changed(node)
                self._waiter_changed(uid)

    # Holds.

    def hold(self, hold: Hold) -> None:
        with self.lock:
            if self.holds.add(hold):
                self._changed(hold.node)

    def release(self, hold: Hold) -> None:
        with self.lock:
            self.holds.remove(hold)
            self._changed(hold.node)

    def review_holds(self, now: float) -> None:
        with self.lock:
            hold_review.review(self, now)

    # News from the watches and from Prometheus.

    def put_pod(self, pod: Pod) -> None:
        with self.lock:
            if (node := pod.node) is None:
                self.pending[pod.uid] = pod
                self._waiter_changed(pod.uid)
                return
            self.pending.pop(pod.uid, None)
            before = self.placed.get(pod.uid)
            if before and before.node == node:
                # The API rounds the bind time down to the second, and has another clock.
                pod = replace(pod, bound_at=before.bound_at)
                self.booked.discard(pod.uid)
            self.unbook(pod.uid)
            if pod != before:
                self._place(node, pod)

    def drop_pod(self, uid: str, now: float) -> None:
        with self.lock:
            self.pending.pop(uid, None)
            self.unbook(uid)
            if (pod := self.placed.pop(uid, None)) and pod.node:
                _end_pod(self.facts[pod.node], self.state(pod.node), uid, now)
                self._changed(pod.node)
            self._waiter_changed(uid)

    def put_claim(self, uid: str, claim: Claim | None, now: float) -> None:
        """None for a claim that is gone, or no longer allocated."""
        with self.lock:
            for name in self.claims.replace(uid, claim):
                facts, node = self.facts[name], self.directory.nodes[name]
                before, facts.claimed = facts.claimed, self.claims.on(node)
                freed = [node.devices[u].series for u in before if u not in facts.claimed]
                facts.history.note_ended(freed, len(freed), now, beside_outside_use=False)
                self._changed(name)

    def record(self, reading: Reading) -> None:
        """Take in one reading of a poll. Its node's state follows at `observe`."""
        with self.lock:
            for node in self.directory.nodes_showing(reading):
                self.facts[node].history.record(reading.series, reading)

    def observe(self, node: str, readings: Mapping[str, Reading], now: float) -> None:
        """Call this for every node at every poll, with no readings too: that ages the old ones."""
        with self.lock:
            if facts := self.facts.get(node):
                facts.history.observe(readings, now)
                if self._states.pop(node, None) != self.state(node):
                    self._notify(node)

    def backdate(self, went_busy_at: Mapping[str, float]) -> None:
        """Take in when series went busy, which a ledger that has just started could not see."""
        with self.lock:
            for node, facts in list(self.facts.items()):
                for series in facts.history.busy.keys() & went_busy_at.keys():
                    facts.history.backdate(series, went_busy_at[series])
                    self._changed(node)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        with self.lock:
            self.claims.node_changed(name, old, new)
            facts = self._facts_of(name)
            facts.node, facts.claimed = new, self.claims.on(new)
            facts.ended_pods = tuple(known.reported_holders(new).intersection(facts.ended_pods))
            self._changed(name)

    def _facts_of(self, node: str) -> NodeFacts:
        if node not in self.facts:
            self.facts[node] = NodeFacts(LoadHistory(self.settings))
        return self.facts[node]

    def _state_of(self, facts: NodeFacts | None) -> NodeState | None:
        if not (facts and facts.node):
            return None
        waiters = self.holds.waiters(facts.node.name, self.pending, self.placed)
        return node_state(facts, facts.node, waiters)

    def _place(self, node: str, pod: Pod) -> None:
        self.placed[pod.uid] = self._facts_of(node).pods[pod.uid] = pod
        self._changed(node)
        self._waiter_changed(pod.uid)

    def _waiter_changed(self, uid: str) -> None:
        for node in self.holds.by_pod.get(uid, ()):
            self._changed(node)

    def _changed(self, node: str) -> None:
        self._states.pop(node, None)
        self.charges.changed_nodes.add(node)
        if (facts := self.facts.get(node)) and not facts.node and not facts.pods:
            del self.facts[node]
        self._notify(node)

    def _notify(self, node: str) -> None:
        for listener in self.listeners:
            listener(node)


def _end_pod(facts: NodeFacts, state: NodeState | None, uid: str, now: float) -> None:
    """Remove a pod that has run. Readings may go on showing its load."""
    pod = facts.pods.pop(uid)
    if facts.node and facts.node.relay:
        facts.ended_pods += (uid,)
    if state:
        inferred.note_ended(facts.history, pod, state.devices.values(), now)
        for each in state.resources.values():
            if count := dict(each.unlocated_pods).get(pod):
                inferred.note_ended_unlocated(facts.history, pod, each.devices, count, now)
