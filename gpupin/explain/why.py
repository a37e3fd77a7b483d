"""The one answer to why a pod waits: a sentence, and the reasons behind it."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from gpupin.explain.blocking_pods import blocking_pods, pins_ahead_of
from gpupin.explain.cluster import Cluster, Constraints
from gpupin.explain.never import why_never
from gpupin.explain.node_fit import NodeFit, Stage, Wait
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Ends, Reason
from gpupin.model.formats.plans import RECLAIM_REASONS, EvictionReason
from gpupin.model.formats.quantities import readable_amount
from gpupin.model.reports.line import place_in_the_line
from gpupin.model.reports.view import Row, View
from gpupin.model.waiting.hold_review import MAX_HOLDS_PER_DEVICE
from gpupin.text import MAX_NAMES, printable

KUEUE_GATES = "kueue.x-k8s.io/"
NEVER = "It can never start"
# What these say comes from the pod's manifest, which only those who may see the pod can read.
_PRIVATE = (Wait.RULED_OUT, Wait.NODE_TOO_SMALL, Wait.TOO_LITTLE_LEFT)


class WaitReason(Row):
    code: Code | Reason | Wait
    cause: str  # a sentence
    remedy: str | None
    never_fits: bool = False  # the nodes that it is about could not take the pod even if empty


class Why(NamedTuple):
    summary: str
    reasons: list[WaitReason]
    can_start: bool = True  # ever


class NodeAnswers:
    """What all nodes say of a pod. Pods that ask for the same can share one."""

    def __init__(
        self, cluster: Cluster, pod: Pod, constraints: Constraints, fits: Mapping[str, NodeFit]
    ) -> None:
        self.fits, self._cluster, self._constraints = fits, cluster, constraints
        self.nodes_by_fit: dict[NodeFit, list[str]] = {}
        for node, fit in fits.items():
            self.nodes_by_fit.setdefault(fit._replace(assignment=None), []).append(node)
        is_hopeless = all(fit.never for fit in self.nodes_by_fit)
        self.why_never = why_never(cluster, pod, constraints, fits) if is_hopeless else None
        self.fitting = len(self.nodes_by_fit.get(NodeFit(Stage.FITS), ()))

    def in_order(self) -> list[tuple[NodeFit, list[str]]]:
        """Those that refuse, the most telling first. Nodes that lack the devices are left out."""

        def order(item: tuple[NodeFit, list[str]]) -> tuple[int, ...]:
            fit, nodes = item
            has_idle_gpus = fit.refusal is None or fit.code is Code.RESERVED_FOR_PINS
            return fit.stage, has_idle_gpus and fit.code is not Wait.NODE_UNAVAILABLE, len(nodes)

        silent = (Stage.LACKS_THE_DEVICES, Stage.FITS)
        found = (item for item in self.nodes_by_fit.items() if item[0].stage not in silent)
        return sorted(found, key=order, reverse=True)

    def reason(self, fit: NodeFit, nodes: list[str], *, is_visible: bool) -> WaitReason:
        assert fit.code
        cause = _of_nodes(len(nodes), fit.reason or "")
        if fit.refusal and fit.refusal.device:
            cause = f"{fit.refusal.device} is {fit.refusal.cause}"
        elif fit.code is Wait.RULED_OUT and not is_visible:
            cause = _of_nodes(len(nodes), "is ruled out by the pod's nodeSelector or affinity")
        elif fit.resource and not fit.never and is_visible:
            most = max(self._cluster.left_on(node, fit.resource) for node in nodes)
            asked = dict(self._constraints.needs)[fit.resource]
            asks, left = (readable_amount(fit.resource, amount) for amount in (asked, most))
            cause += f": the pod asks for {asks}, and {'at most ' * (len(nodes) > 1)}{left} is left"
        return WaitReason(code=fit.code, cause=f"{cause}.", remedy=fit.remedy, never_fits=fit.never)

    def models(self) -> str:
        """Of the nodes that could take the pod, where its own constraints have ruled others out."""
        stages = Counter(fit.stage for fit in self.nodes_by_fit)
        if not (stages[Stage.RULED_OUT] or stages[Stage.OTHER_DEVICES]):
            return ""
        names = (n for fit, nodes in self.nodes_by_fit.items() if not fit.never for n in nodes)
        nodes = filter(None, map(self._cluster.ledger.directory.nodes.get, names))
        models = {d.model or node.product for node in nodes for d in node.devices.values()}
        return printable(models.pop() or "") if len(models) == 1 else ""


def why_it_waits(view: View, pod: Pod, answers: NodeAnswers, own: WaitReason | None) -> Why:
    """`own` is a reason that holds on every node, if the pod has one."""
    is_visible = view.may_see(pod.namespace)
    refusing = answers.in_order()
    reasons = [answers.reason(fit, nodes, is_visible=is_visible) for fit, nodes in refusing]
    # Whoever has gated a pod may yet give it other selectors and tolerations, as Kueue does.
    if answers.why_never and not pod.gates:
        is_private = refusing and refusing[0][0].code in _PRIVATE and not is_visible
        cause = _inside_a_sentence(reasons[0].cause) if is_private else answers.why_never
        return Why(_sentence(f"{NEVER}: {cause}"), reasons or [_lacking(pod, cause)], False)
    if own:
        return Why(own.cause, [own])
    if answers.fitting:
        fitting = _fitting(pod, answers.fitting)
        return Why(fitting.cause, [fitting])

    fit, nodes = refusing[0]
    waits_for = "GPUs" if fit.refusal else printable(fit.resource or "a node")
    if isinstance(fit.code, Reason) and fit.refusal and fit.refusal.device:
        waits_for = "an admin" if fit.code.meaning.ends is Ends.BY_AN_ADMIN else "its GPU"
    elif fit.refusal and (model := answers.models()):
        waits_for = model
    summary = f"It waits for {waits_for}: {_inside_a_sentence(reasons[0].cause)}"
    if fit.refusal and fit.refusal.device and (holders := _in_the_way(view, pod, fit, nodes)):
        summary += f" ({_names(view, holders)})"
    is_held = fit.code in (Code.HELD_FOR_PIN, Code.HELD_FOR_PREEMPTOR)
    ahead = pins_ahead_of(view.ledger, pod) or (
        _in_the_way(view, pod, fit, nodes) if is_held else []
    )
    if ahead:
        # Pins further back have no hold, and so are not among them.
        who = "at least " * (len(ahead) >= MAX_HOLDS_PER_DEVICE) + _names(view, ahead)
        summary += f", and {who} {'is' if len(ahead) == 1 else 'are'} before it"
        if fit.refusal and fit.refusal.temporary:
            reasons[0].remedy = "It starts once the pods before it have had their turn."
    elif (place := place_in_the_line(view.ledger, pod, view.now)) and place.before_it:
        summary += f", and it is number {place.before_it + 1} in the line for a node"
    elif place and place.held_node:
        summary += f", and those of {place.held_node} are held for it as they come free"
    return Why(f"{summary}.", reasons)


def own_reason(view: View, pod: Pod, over_quota: Refusal | None) -> WaitReason | None:
    """One that holds on every node."""
    ledger = view.ledger
    if any(gate.startswith(KUEUE_GATES) for gate in pod.gates):
        remedy = "It starts when its queue has quota. See the queues with: gpupin queues"
        return WaitReason(code=Wait.GATED, cause="Kueue has not admitted it yet.", remedy=remedy)
    if pod.gates:
        remedy = "The controller that set the gate must remove it."
        return WaitReason(code=Wait.GATED, cause="It has a scheduling gate.", remedy=remedy)
    if over_quota:
        cause = over_quota.cause if view.may_see(pod.namespace) else "no room in its quota"
        cause = f"Its namespace has {cause}."
        return WaitReason(code=over_quota.code, cause=cause, remedy=over_quota.remedy)
    if "" in pod.claims and pod.uid:
        remedy = "If that lasts, a quota on the device class may be full: kubectl describe pod"
        cause = "Its ResourceClaim has not been created yet."
        return WaitReason(code=Wait.CLAIM, cause=cause, remedy=remedy)
    if not (pod.demand.devices or pod.demand.claimed) and ledger.awaited_devices(pod):
        remedy = "Compare the claim's selectors with what is free: gpupin free"
        cause = "The scheduler has not found devices for its ResourceClaim yet."
        return WaitReason(code=Wait.CLAIM, cause=cause, remedy=remedy)
    if plan := ledger.plans().plans.get(pod.uid):
        whose = "of lower priority" if plan.reason == EvictionReason.PRIORITY else "on its GPUs"
        whose = "past their limits" if plan.reason in RECLAIM_REASONS else whose
        cause = f"Pods {whose} on {plan.node} are being evicted for it."
        return WaitReason(code=Wait.PREEMPTING, cause=cause, remedy="It starts when they end.")
    if nodes := ledger.preempted_on(pod.uid):
        cause = f"The GPUs of pods that are ending on {nodes[0]} are kept for it."
        return WaitReason(code=Wait.PREEMPTING, cause=cause, remedy="It starts when they end.")
    return None


def _fitting(pod: Pod, nodes: int) -> WaitReason:
    room = _of_nodes(nodes, "has the GPUs")
    if pod.unschedulable:
        return WaitReason(
            code=Wait.NOT_THE_GPUS,
            cause=f"{room}, so something else is in the way.",
            remedy="Look at its volumes, ports and affinity to other pods: kubectl describe pod",
        )
    if not pod.uid:
        return WaitReason(code=Wait.NOT_TRIED, cause=f"It would start: {room}.", remedy=None)
    return WaitReason(
        code=Wait.NOT_TRIED,
        cause=f"{room}, but no scheduler has tried the pod yet.",
        remedy="That takes seconds. If it lasts, run: gpupin doctor",
    )


def _lacking(pod: Pod, cause: str) -> WaitReason:
    code = Code.NO_SUCH_DEVICE if pod.demand.pins else Code.NO_SUCH_RESOURCE
    remedy = f"See what there is with: gpupin {'gpus' if pod.demand.pins else 'free'}"
    cause = _sentence(cause[0].upper() + cause[1:])
    return WaitReason(code=code, cause=cause, remedy=remedy, never_fits=True)


def _in_the_way(view: View, pod: Pod, fit: NodeFit, nodes: list[str]) -> list[Pod]:
    """On the first of the nodes."""
    state = view.ledger.state(nodes[0])
    return blocking_pods(state, pod, fit.refusal) if state and fit.refusal else []


def _names(view: View, pods: list[Pod]) -> str:
    named = [pod.ref for pod in pods[:MAX_NAMES] if view.may_see(pod.namespace)]
    others = len(pods) - len(named)
    if not named:
        return "a pod whose name is hidden" if others == 1 else f"{others} other pods"
    return ", ".join(named) + (f" and {others} more" if others else "")


def _of_nodes(number: int, predicate: str) -> str:
    if number == 1:
        return f"1 node {predicate}"
    verb, _, rest = predicate.partition(" ")
    rest = rest.replace(", but is ", ", but are ")
    return f"{number} nodes {'have' if verb == 'has' else 'are'} {rest}"


def _inside_a_sentence(cause: str) -> str:
    return cause.removesuffix(".")


def _sentence(text: str) -> str:
    return text if text.endswith("?") else f"{text}."
