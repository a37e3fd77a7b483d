"""The ledger takes in nodes, pods, claims, holds and readings, and gives out each node's state."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from threading import RLock
from types import MappingProxyType

from msgspec.structs import replace

from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.dra import Claim
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.quota import Item, Quotas
from gpupin.model.cluster.quota_scopes import Scope
from gpupin.model.cluster.readings import Reading
from gpupin.model.cluster.requests import Demand
from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.cluster.suspects import Suspect
from gpupin.model.formats.line import Turn
from gpupin.model.formats.plans import Plans
from gpupin.model.formats.relay_status import GRACE_SECONDS
from gpupin.model.formats.signals import Signals
from gpupin.model.state.facts import NodeFacts
from gpupin.model.state.holders import inferred, known
from gpupin.model.state.holders.claims import Claims
from gpupin.model.state.holds import Hold, Holds, place_in_line
from gpupin.model.state.line import HeldForLine, Line
from gpupin.model.state.load_history import BusySince, LoadHistory
from gpupin.model.state.node_state import NodeState, node_state
from gpupin.model.state.quota_usage import QuotaUsage, demands_on
from gpupin.model.state.relay_forecast import after_relay_catches_up
from gpupin.settings import LedgerSettings


class Ledger:
    """Every change takes `lock`. Hold it too, so that nothing comes between a check and a booking.

    A question that returns several things returns a copy, since the watches go on meanwhile.
    """

    def __init__(self, settings: LedgerSettings) -> None:
        self.settings = settings
        self.lock = RLock()
        # These two have questions and changes of their own. The webhook uses them with no ledger.
        self.directory = Directory(
            self._node_changed,
            ResourceNames(settings.gpu_resource),
            settings.gpu_taint,
            may_lend=settings.preemption,
        )
        self.quotas = Quotas()
        self._facts: dict[str, NodeFacts] = {}  # by node
        self._pending: dict[str, Pod] = {}  # not seen bound, by UID
        self._placed: dict[str, Pod] = {}  # bound or booked, by UID
        self._booked: set[str] = set()  # the placed pods that the watch has not shown bound yet
        self._suspects: dict[str, Suspect] = {}  # by UID; they are no part of a node's state
        self._claims = Claims()
        self._holds = Holds(self.waiting_pod)
        self._plans, self._line = Plans(), Line()
        self._quota_usage: dict[Scope, QuotaUsage] = {}
        self._listeners: list[Callable[[str], None]] = []
        self._pod_listeners: list[Callable[[str], None]] = []
        self._states: dict[str, NodeState] = {}

    def on_change(self, listener: Callable[[str], None]) -> None:
        """Call the listener with the name of each node whose state has changed."""
        self._listeners.append(listener)

    def on_pod_change(self, listener: Callable[[str], None]) -> None:
        """Call the listener with the UID of each pod that may have begun or ceased to wait."""
        self._pod_listeners.append(listener)

    # Questions about nodes.

    def node_names(self) -> list[str]:
        """Includes nodes that are known only by the pods that are bound to them."""
        return list(self._facts)

    def state(self, node: str) -> NodeState | None:
        with self.lock:
            if node not in self._states and (state := self._state_of(self._facts.get(node))):
                self._states[node] = state
            return self._states.get(node)

    def state_for(
        self, pod: Pod, node: str, now: float, evicted: Collection[str] | None = None
    ) -> NodeState | None:
        """The node's state without the pod's own booking.

        With `evicted`, even an empty one, it is the state that the node will have once those pods
        have ended and its relay has caught up. That is about GPUs alone: whoever evicts for CPU or
        memory must also count the pods that the ledger does not have.
        """
        with self.lock:
            facts = self._facts.get(node)
            if facts is None or (evicted is None and pod.uid not in facts.pods):
                return self.state(node)
            others = {uid: other for uid, other in facts.pods.items() if uid != pod.uid}
            trial = dataclasses.replace(facts, history=facts.history.copy(), pods=others)
            for uid in others.keys() & (evicted or ()):
                _end_pod(trial, self.state(node), uid, now)
            trial.node = known.without_holders(facts.node, {pod.uid, *(evicted or ())})
            if evicted is None:
                return self._state_of(trial)
            trial.node, trial.briefly_pinned = after_relay_catches_up(trial), ()
            state = self._state_of(trial)
            return state and replace(state, size_of_pods=None)

    def readings(self, node: str) -> Mapping[str, Reading]:
        """By series."""
        return self._facts[node].history.readings if node in self._facts else {}

    def busy_since(self, node: str) -> Mapping[str, BusySince]:
        """For each of the node's busy devices, by series."""
        return self._facts[node].history.busy if node in self._facts else {}

    def exported_signals(self, node: str) -> Mapping[str, Signals]:
        return self._facts[node].exported_signals() if node in self._facts else {}

    def claims(self) -> Mapping[str, Claim]:
        return dict(self._claims.by_uid)

    # Questions about pods.

    def awaited_devices(self, pod: Pod) -> Counter[str]:
        """What the pod's claims that have no devices yet ask of each device class."""
        claims = (self._claims.waiting.get(f"{pod.namespace}/{name}") for name in pod.claims)
        return sum((Counter(dict(claim.wanted)) for claim in claims if claim), Counter())

    def pod(self, uid: str) -> Pod | None:
        return self._placed.get(uid) or self._pending.get(uid)

    def pods(self) -> list[Pod]:
        return list((self._pending | self._placed).values())

    def pod_uids(self) -> list[str]:
        """Includes the suspects. Some may come twice."""
        return [*self._placed, *self._pending, *self._suspects]

    def placed_pod(self, uid: str) -> Pod | None:
        """The pod, if it is bound or booked."""
        return self._placed.get(uid)

    def placed_pods(self) -> list[Pod]:
        return list(self._placed.values())

    def pods_on(self, node: str) -> list[Pod]:
        return list(self._facts[node].pods.values()) if node in self._facts else []

    def waiting_pod(self, uid: str) -> Pod | None:
        """The pod, if it is neither bound nor booked."""
        return None if uid in self._placed else self._pending.get(uid)

    def waiting_pods(self) -> list[Pod]:
        return [pod for uid, pod in list(self._pending.items()) if uid not in self._placed]

    def is_booked(self, uid: str) -> bool:
        """Whether the pod has a booking, and the watch has yet to show it bound."""
        return uid in self._booked

    def number_of_bookings(self) -> int:
        return len(self._booked)

    def suspects(self) -> Mapping[str, Suspect]:
        return MappingProxyType(self._suspects)

    def place_in_line(self, pod: Pod) -> tuple[int | float | str, ...]:
        return place_in_line(pod, list(self._holds.by_pod.get(pod.uid, {}).values()))

    def quota_usage(self, scope: Scope = ()) -> Counter[Item]:
        """What the pods in this scope that have a node are charged. Do not change it."""
        with self.lock:
            if scope not in self._quota_usage:
                for unused in self._quota_usage.keys() - self.quotas.scopes():
                    del self._quota_usage[unused]
                self._quota_usage[scope] = QuotaUsage(self._facts, scope)
            return self._quota_usage[scope].current()

    def demands_on(self, node: str, scope: Scope) -> list[tuple[str, Demand]]:
        """What the node's pods are charged for, each with its namespace."""
        return list(demands_on(self._facts[node], scope)) if node in self._facts else []

    # Bookings: a pod counts on its node from before its Binding is written.

    def book(self, pod: Pod) -> None:
        """The pod must have its node set. `allocate.booking.book` checks first that it fits."""
        with self.lock:
            self._booked.add(pod.uid)
            self._place(pod)

    def unbook(self, uid: str) -> None:
        with self.lock:
            if uid in self._booked:
                self._booked.remove(uid)
                if node := self._placed.pop(uid).node:
                    del self._facts[node].pods[uid]
                    self._changed(node)
                self._waiter_changed(uid)

    # Holds.

    def holds(self) -> list[Hold]:
        return list(self._holds)

    def holds_in(self, namespace: str) -> list[Hold]:
        """Those of the namespace's waiting pods."""
        with self.lock:
            return list(self._holds.of_namespace(namespace).holds)

    def most_charged_for_holds(self, namespace: str) -> int:
        with self.lock:
            return self._holds.of_namespace(namespace).most_charged

    def hold_of(self, uid: str, node: str) -> Hold | None:
        return self._holds.get(uid, node)

    def nodes_with_holds(self) -> list[str]:
        """Also those of the line."""
        return list(self._holds.by_node.keys() | self._line.by_node.keys())

    def preempted_on(self, uid: str) -> list[str]:
        """The nodes on which others are making way for the pod."""
        return self._holds.preempted_on(uid)

    def hold(self, hold: Hold) -> None:
        """Add a hold, or extend the one that its pod has on that node."""
        with self.lock:
            if self._holds.add(hold):
                self._changed(hold.node)

    def release(self, hold: Hold) -> None:
        with self.lock:
            self._holds.remove(hold)
            self._changed(hold.node)

    def release_expired_holds(self, now: float) -> None:
        with self.lock:
            for hold in self.holds():
                if hold.until < now:
                    self.release(hold)
            self._holds.forget_all_but(self._pending)

    def replace_holds(self, holds: Iterable[Hold]) -> None:
        """Take over the leading extender's holds, in place of all that this ledger has."""
        with self.lock:
            for node in self._holds.replace_all(holds):
                self._changed(node)

    # The line, and plans.

    def line(self) -> Line:
        return self._line

    def replace_line(self, turns: Iterable[Turn]) -> None:
        """A line that was stored before the admin turned it off counts for nothing."""
        with self.lock:
            old, self._line = self._line, Line(turns if self.settings.line_after_seconds else ())
            for node in self._line.nodes_that_differ(old):
                self._changed(node)

    def plans(self) -> Plans:
        return self._plans

    def replace_plans(self, plans: Plans) -> None:
        self._plans = plans

    # News from the watches and from Prometheus.

    def victims_changed(self, node: str) -> None:
        """A notice there has run out or ended, which no state shows."""
        with self.lock:
            self._notify(node)

    def put_pod(self, pod: Pod) -> None:
        with self.lock:
            if (node := pod.node) is None:
                self._pending[pod.uid] = pod
                self._waiter_changed(pod.uid)
                return
            self._pending.pop(pod.uid, None)
            before, was_booked = self._placed.get(pod.uid), pod.uid in self._booked
            if before and before.node == node:
                # Keep our own bind time. The API's is rounded down, and from another clock.
                pod = replace(pod, bound_at=before.bound_at)
                self._booked.discard(pod.uid)
            self.unbook(pod.uid)
            if pod != before or was_booked:
                self._place(pod)

    def drop_pod(self, uid: str, now: float) -> None:
        with self.lock:
            self._pending.pop(uid, None)
            self._suspects.pop(uid, None)
            self.unbook(uid)
            if (pod := self._placed.pop(uid, None)) and pod.node:
                facts = self._facts[pod.node]
                _end_pod(facts, self.state(pod.node), uid, now)
                facts.briefly_pinned += tuple(
                    (u, now) for u in known.unreported_pins(facts.node, pod)
                )
                self._changed(pod.node)
            self._waiter_changed(uid)

    def put_suspect(self, suspect: Suspect) -> None:
        self._suspects[suspect.pod.uid] = suspect

    def put_claim(self, uid: str, claim: Claim | None, now: float) -> None:
        """Pass None for a claim that is gone, or does not concern NVIDIA's devices."""
        with self.lock:
            for name in self._claims.replace(uid, claim):
                facts, node = self._facts[name], self.directory.nodes[name]
                before, facts.claimed = facts.claimed, self._claims.on(node)
                freed = [node.devices[u].series for u in before if u not in facts.claimed]
                facts.history.note_ended(freed, len(freed), now, beside_outside_use=False)
                self._changed(name)

    def record(self, reading: Reading) -> None:
        """Take in one reading of a poll. Its node's state follows at `observe`."""
        with self.lock:
            for node in self.directory.nodes_showing(reading):
                reading.empty_mib = self.directory.nodes[node].empty_mib.get(reading.series)
                self._facts[node].history.record(reading.series, reading)

    def observe(self, node: str, readings: Mapping[str, Reading], now: float) -> None:
        """End a poll. Call this for every node, even with no readings, so that old ones age."""
        with self.lock:
            if facts := self._facts.get(node):
                devices = facts.node.devices.values() if facts.node else ()
                facts.history.observe(readings, now, [d.series for d in devices if d.lost])
                recent = (each for each in facts.briefly_pinned if now - each[1] < GRACE_SECONDS)
                facts.briefly_pinned, were_pinned = tuple(recent), facts.briefly_pinned
                has_news = facts.history.take_news(pod.bound_at for pod in facts.pods.values())
                if (has_news or were_pinned) and self._states.pop(node, None) != self.state(node):
                    self._notify(node)

    def backdate(self, went_busy_at: Mapping[str, float]) -> None:
        """Take in when series went busy, which a ledger that has just started could not see."""
        with self.lock:
            for node, facts in list(self._facts.items()):
                for series in facts.history.busy.keys() & went_busy_at.keys():
                    facts.history.backdate(series, went_busy_at[series])
                    self._changed(node)

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        with self.lock:
            self._claims.node_changed(name, old, new)
            facts = self._facts_of(name)
            facts.node, facts.claimed = new, self._claims.on(new)
            facts.ended_pods = tuple(known.reported_holders(new).intersection(facts.ended_pods))
            self._changed(name)

    def _facts_of(self, node: str) -> NodeFacts:
        if node not in self._facts:
            self._facts[node] = NodeFacts(LoadHistory(self.settings))
        return self._facts[node]

    def _state_of(self, facts: NodeFacts | None) -> NodeState | None:
        if not (facts and facts.node):
            return None
        waiters = self._holds.waiters(facts.node.name)
        booked = (pod for pod in facts.pods.values() if pod.uid in self._booked)
        return node_state(facts, facts.node, waiters, booked, self._held_for_line(facts.node.name))

    def _held_for_line(self, node: str) -> HeldForLine | None:
        turn = self._line.by_node.get(node)
        if not (turn and turn.hold and (pod := self.waiting_pod(turn.pod))):
            return None
        may_lend = self.settings.preemption and pod.may_preempt
        labelled = self.directory.reservations.borrowing_namespaces
        return HeldForLine(pod, turn.hold, may_lend, labelled)

    def _place(self, pod: Pod) -> None:
        assert pod.node
        self._placed[pod.uid] = self._facts_of(pod.node).pods[pod.uid] = pod
        self._changed(pod.node)
        self._waiter_changed(pod.uid)

    def _waiter_changed(self, uid: str) -> None:
        self._holds.pod_changed(uid)
        for node in filter(None, (*self._holds.by_pod.get(uid, ()), self._line.node_of(uid))):
            self._changed(node)
        for listener in self._pod_listeners:
            listener(uid)

    def _changed(self, node: str) -> None:
        self._states.pop(node, None)
        for usage in self._quota_usage.values():
            usage.changed_nodes.add(node)
        if (facts := self._facts.get(node)) and not facts.node and not facts.pods:
            del self._facts[node]
        self._notify(node)

    def _notify(self, node: str) -> None:
        for listener in self._listeners:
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
