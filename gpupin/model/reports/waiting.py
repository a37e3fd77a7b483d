"""A row per pod that waits for GPUs, with the reasons that `allocate` gives now."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from enum import StrEnum
from math import isfinite

from gpupin.model.allocate import refusals
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.allocate.without_extender import allocate_as_its_scheduler_will
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason
from gpupin.model.formats.plans import RECLAIM_REASONS, EvictionReason
from gpupin.model.reports.jobs import asked_for, gpu_pods
from gpupin.model.reports.line import PlaceInLine, place_in_the_line
from gpupin.model.reports.view import Row, View
from gpupin.model.state.node_state import NodeState

KUEUE_GATES = "kueue.x-k8s.io/"


class Wait(StrEnum):
    """The codes of the reasons that are no refusal of `allocate`."""

    GATED = "gated"
    PREEMPTING = "preempting"
    NODE_UNAVAILABLE = "node-unavailable"
    NOT_TRIED = "not-tried"
    NOT_THE_GPUS = "not-the-gpus"
    CLAIM = "claim"


class WaitReason(Row):
    code: Code | Reason | Wait
    cause: str  # a sentence
    remedy: str | None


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


# A refusal; or why a node that has the devices is unavailable; or None if nothing is in the way.
NodeAnswer = Refusal | str | None


def waiting_rows(view: View) -> Iterator[WaitingRow]:
    """The first in line comes first."""
    pods = [pod for pod in gpu_pods(view) if pod.node is None and pod.ends_at is None]
    nodes = _Nodes(view)
    for pod in sorted(pods, key=view.ledger.place_in_line, reverse=True):
        visible, selector = view.may_see(pod.namespace), pod.demand.selector
        rules = {rule.annotation: str(rule) for rule in selector.rules}
        holders = nodes.holders_of(pod.demand.pins)
        first = _reason_of_its_own(view, pod)
        yield WaitingRow(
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
            reasons=[first] if first else _reasons_of_nodes(pod, nodes.answers(pod)),
            line=place_in_the_line(view.ledger, pod, view.now),
        )


class _Nodes:
    """Asks every node once for each demand, since most pods that wait ask for the same."""

    def __init__(self, view: View) -> None:
        self._directory = view.ledger.directory
        self._states = {state.node.name: state for state in view.states()}
        # What these say also depends on the pod's priority and age.
        self._with_holds = [state for state in self._states.values() if state.has_holds]
        rest = [state for state in self._states.values() if not state.has_holds]
        self._reserved = [each for each in rest if each.node.name in self._directory.reserved_nodes]
        self._others = [
            each for each in rest if each.node.name not in self._directory.reserved_nodes
        ]
        self._cache: dict[Hashable, Counter[NodeAnswer]] = {}
        self._now = view.now

    def answers(self, pod: Pod) -> Counter[NodeAnswer]:
        demand, key = pod.demand, (pod.demand, pod.bypasses_extender)
        pod = pod.if_bound_at(self._now)
        if demand.pins:
            return _answers(pod, self._with(demand.pins[0]))
        is_favoured = any(each.node.may_favour(pod) for each in self._reserved)
        with_rights = key, is_favoured and (pod.namespace, pod.may_borrow, pod.runs_at_most)
        for each, states in ((key, self._others), (with_rights, self._reserved)):
            if each not in self._cache:
                self._cache[each] = _answers(pod, states)
        return self._cache[key] + self._cache[with_rights] + _answers(pod, self._with_holds)

    def holders_of(self, uuids: Iterable[str]) -> list[Pod]:
        devices = (state.devices[uuid] for uuid in uuids for state in self._with(uuid))
        return list(dict.fromkeys(pod for device in devices for pod in device.holders))

    def _with(self, uuid: str) -> list[NodeState]:
        # The directory may be ahead of these states, since the watches go on meanwhile.
        states = (self._states.get(name) for name in self._directory.nodes_with(uuid))
        return [state for state in states if state and uuid in state.devices]


def _answers(pod: Pod, states: Iterable[NodeState]) -> Counter[NodeAnswer]:
    """Counts the nodes by their answer. Those that lack the pod's resources are left out."""
    answers: Counter[NodeAnswer] = Counter()
    for state in states:
        outcome = allocate_as_its_scheduler_will(state, pod)
        if isinstance(outcome, Refusal):
            if outcome.code is not Code.NO_SUCH_RESOURCE:
                answers[outcome] += 1
        else:
            answers[state.node.unavailable] += 1
    return answers


def _reason_of_its_own(view: View, pod: Pod) -> WaitReason | None:
    """A reason that holds on every node, so that no node need be asked."""
    if any(gate.startswith(KUEUE_GATES) for gate in pod.gates):
        remedy = "It starts when its queue has quota. See the queues with: gpupin queues"
        return WaitReason(code=Wait.GATED, cause="Kueue has not admitted it yet.", remedy=remedy)
    if pod.gates:
        remedy = "The controller that set the gate must remove it."
        return WaitReason(code=Wait.GATED, cause="It has a scheduling gate.", remedy=remedy)
    if not pod.bypasses_extender and (refusal := quota_refusal(view.ledger, pod)):
        cause = refusal.cause if view.may_see(pod.namespace) else "no room in its quota"
        return WaitReason(
            code=refusal.code, cause=f"Its namespace has {cause}.", remedy=refusal.remedy
        )
    if "" in pod.claims:
        return WaitReason(
            code=Wait.CLAIM,
            cause="Its ResourceClaim has not been created yet.",
            remedy="If that lasts, a quota on the device class may be full: kubectl describe pod",
        )
    if not (pod.demand.devices or pod.demand.claimed) and view.ledger.awaited_devices(pod):
        return WaitReason(
            code=Wait.CLAIM,
            cause="The scheduler has not found devices for its ResourceClaim yet.",
            remedy="Compare the claim's selectors with what is free: gpupin free",
        )
    if plan := view.ledger.plans().plans.get(pod.uid):
        whose = "of lower priority" if plan.reason == EvictionReason.PRIORITY else "on its GPUs"
        whose = "past their limits" if plan.reason in RECLAIM_REASONS else whose
        cause = f"Pods {whose} on {plan.node} are being evicted for it."
        return WaitReason(code=Wait.PREEMPTING, cause=cause, remedy="It starts when they end.")
    if nodes := view.ledger.preempted_on(pod.uid):
        cause = f"The GPUs of pods that are ending on {nodes[0]} are kept for it."
        return WaitReason(code=Wait.PREEMPTING, cause=cause, remedy="It starts when they end.")
    return None


def _reasons_of_nodes(pod: Pod, answers: Counter[NodeAnswer]) -> list[WaitReason]:
    if None in answers:
        return [_not_the_gpus(pod, answers[None])]
    if answers:
        return [_reason(answer, nodes) for answer, nodes in answers.most_common() if answer]
    if pins := pod.demand.pins:
        missing, refusal = pins[0], refusals.no_such_device(pins[0])
    else:
        missing = " and ".join(name for name, _ in (*pod.demand.requested, *pod.demand.claimed))
        refusal = refusals.no_such_resource(missing)
    return [WaitReason(code=refusal.code, cause=f"No node has {missing}.", remedy=refusal.remedy)]


def _reason(answer: Refusal | str, nodes: int) -> WaitReason:
    if isinstance(answer, str):
        cause = f"{_have(nodes)} the GPUs, but {'is' if nodes == 1 else 'are'} {answer}."
        return WaitReason(code=Wait.NODE_UNAVAILABLE, cause=cause, remedy=None)
    subject = f"{answer.device} is" if answer.device else _have(nodes)
    return WaitReason(code=answer.code, cause=f"{subject} {answer.cause}.", remedy=answer.remedy)


def _not_the_gpus(pod: Pod, nodes: int) -> WaitReason:
    if pod.unschedulable:
        return WaitReason(
            code=Wait.NOT_THE_GPUS,
            cause=f"{_have(nodes)} the GPUs, so something else is in the way.",
            remedy="Look at its CPU, memory, affinity and tolerations with: kubectl describe pod",
        )
    return WaitReason(
        code=Wait.NOT_TRIED,
        cause=f"{_have(nodes)} the GPUs, but no scheduler has tried the pod yet.",
        remedy="That takes seconds. If it lasts, run: gpupin doctor",
    )


def _have(nodes: int) -> str:
    return "1 node has" if nodes == 1 else f"{nodes} nodes have"
