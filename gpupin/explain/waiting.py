"""A row per pod that waits for GPUs."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from math import isfinite

from msgspec.structs import replace

from gpupin.explain.cluster import Cluster, Constraints
from gpupin.explain.node_fit import NodeFit, Stage, node_fit
from gpupin.explain.why import NodeAnswers, WaitReason, own_reason, why_it_waits
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.allocate.standing import standing
from gpupin.model.cluster.pods import Pod
from gpupin.model.reports.jobs import asked_for, gpu_pods
from gpupin.model.reports.line import PlaceInLine, place_in_the_line
from gpupin.model.reports.view import Row, View
from gpupin.model.state.node_state import NodeState

Fits = dict[str, NodeFit]  # by node


class WaitingRow(Row):
    namespace: str | None  # these four are null where the viewer may not see the pod
    name: str | None
    owner: str | None
    scheduler_message: str | None
    since: float | None  # in Unix seconds
    priority: int
    resources: dict[str, int]
    pins: list[str]
    holders: list[str | None]  # of its pins: `namespace/name`, or null where that is hidden
    selector: list[str]
    reasons: list[WaitReason]
    line: PlaceInLine | None
    summary: str
    can_start: bool  # false if no node could take it even when empty


def waiting_pods(view: View) -> list[Pod]:
    """The first in line comes first."""
    pods = [pod for pod in gpu_pods(view, view.ledger.waiting_pods()) if pod.ends_at is None]
    return sorted(pods, key=view.ledger.place_in_line, reverse=True)


def waiting_rows(view: View, cluster: Cluster) -> Iterator[WaitingRow]:
    answers = AllAnswers(view, cluster)
    return (waiting_row(view, answers, pod) for pod in waiting_pods(view))


def waiting_row(view: View, answers: "AllAnswers", pod: Pod) -> WaitingRow:
    ledger, visible, selector = view.ledger, view.may_see(pod.namespace), pod.demand.selector
    rules = {rule.annotation: str(rule) for rule in selector.rules}
    devices = (s.devices[uuid] for uuid in pod.demand.pins for s in answers.states_with(uuid))
    holders = dict.fromkeys(holder for device in devices for holder in device.holders)
    over_quota = None if pod.bypasses_extender else quota_refusal(ledger, pod)
    why = why_it_waits(view, pod, answers.of(pod), own_reason(view, pod, over_quota))
    return WaitingRow(
        namespace=pod.namespace if visible else None,
        name=pod.name if visible else None,
        owner=pod.owner if visible else None,
        scheduler_message=pod.scheduler_message if visible else None,
        since=pod.created_at if isfinite(pod.created_at) else None,
        priority=pod.priority,
        resources=asked_for(view, pod),
        pins=list(pod.demand.pins),
        holders=[each.ref if view.may_see(each.namespace) else None for each in holders],
        selector=[rules.get(key, key) for key in selector.annotations],
        reasons=why.reasons,
        line=place_in_the_line(ledger, pod, view.now),
        summary=why.summary,
        can_start=why.can_start,
    )


class AllAnswers:
    """Asks every node once for all the pods that ask for the same, as most that wait do."""

    def __init__(
        self,
        view: View,
        cluster: Cluster,
        pace: Callable[[Iterable[NodeState]], Iterable[NodeState]] = iter,
    ) -> None:
        self._cluster, self._now, self._pace = cluster, view.now, pace
        self._directory = view.ledger.directory
        self._states = {state.node.name: state for state in view.states()}
        self._with_holds = [state for state in self._states.values() if state.has_holds]
        self._without_holds: dict[Hashable, Fits] = {}
        self._behind_holds: dict[Hashable, NodeFit] = {}
        self._answers: dict[Hashable, NodeAnswers] = {}

    def of(self, pod: Pod) -> NodeAnswers:
        constraints = self._cluster.constraints_of(pod.uid)
        pod = pod.if_bound_at(self._now)
        if pod.demand.pins:
            fits = self._fits(pod, constraints, self.states_with(pod.demand.pins[0]))
            return NodeAnswers(self._cluster, pod, constraints, fits)
        key = self._what_it_asks(pod, constraints)
        if key not in self._without_holds:
            states = (replace(s, waiters=(), line=None) for s in self._states.values())
            self._without_holds[key] = self._fits(pod, constraints, states)
        fits = self._without_holds[key]
        # A hold only takes away, so it matters only where the pod has the GPUs without it.
        held = {
            state.node.name: self._with_its_holds(state, pod, constraints, key)
            for state in self._with_holds
            if (fit := fits[state.node.name]).stage >= Stage.NOT_NOW and not fit.refusal
        }
        full_key = key, tuple(map(id, held.values()))
        if full_key not in self._answers:
            self._answers[full_key] = NodeAnswers(self._cluster, pod, constraints, fits | held)
        return self._answers[full_key]

    def states_with(self, uuid: str) -> list[NodeState]:
        # The directory may be ahead of these states, since the watches go on meanwhile.
        states = (self._states.get(name) for name in self._directory.nodes_with(uuid))
        return [state for state in states if state and uuid in state.devices]

    def _fits(self, pod: Pod, constraints: Constraints, states: Iterable[NodeState]) -> Fits:
        paced = self._pace(states)
        return {s.node.name: node_fit(self._cluster, s, pod, constraints) for s in paced}

    def _what_it_asks(self, pod: Pod, constraints: Constraints) -> Hashable:
        """All of the pod that a node's answer depends on, but for its place among the holds."""
        reserved = list(self._directory.reserved_nodes.values())
        owner = pod.namespace if any(node.has_owner(pod.namespace) for node in reserved) else ""
        borrows = pod.consents_to_borrow(self._directory.reservations.borrowing_namespaces)
        deadline = pod.runs_at_most if reserved or self._cluster.ledger.line().by_node else None
        return pod.demand, constraints, pod.bypasses_extender, owner, borrows, deadline

    def _with_its_holds(
        self, state: NodeState, pod: Pod, constraints: Constraints, asks: Hashable
    ) -> NodeFit:
        key = id(self._without_holds[asks]), state.node.name, standing(state, pod)
        if key not in self._behind_holds:
            self._behind_holds[key] = node_fit(self._cluster, state, pod, constraints)
        return self._behind_holds[key]
