"""Whether one node fits a pod: by `allocate`, and by the scheduler's own simple filters."""

from enum import IntEnum, StrEnum
from typing import NamedTuple

from gpupin.explain.cluster import Cluster, Constraints
from gpupin.model.allocate import allocate
from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.claims import served_by_dra, untainted_hazards
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.allocate.when_empty import refusal_when_empty
from gpupin.model.allocate.without_extender import allocate_as_its_scheduler_will
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason
from gpupin.model.formats import keys
from gpupin.model.state.node_state import NodeState
from gpupin.sources.objects.scheduler_filters import why_barred
from gpupin.sources.objects.selection import is_tolerated, ruled_out_by
from gpupin.text import printable

ONLY_GPUS = "A reservation keeps GPUs, and no CPU or memory. Ask for less, or wait."


class Wait(StrEnum):
    """The codes of the reasons that are no refusal of `allocate`."""

    GATED = "gated"
    PREEMPTING = "preempting"
    NODE_UNAVAILABLE = "node-unavailable"
    NOT_TRIED = "not-tried"
    NOT_THE_GPUS = "not-the-gpus"
    CLAIM = "claim"
    NO_SCHEDULER = "no-scheduler"
    RULED_OUT = "ruled-out"
    NODE_TAINTED = "node-tainted"
    NODE_TOO_SMALL = "node-too-small"
    TOO_LITTLE_LEFT = "too-little-left"


class Stage(IntEnum):
    """How far a node gets. The nodes that get furthest say the most about why a pod waits."""

    LACKS_THE_DEVICES = 0
    RULED_OUT = 1
    OTHER_DEVICES = 2
    TAINTED = 3
    TOO_SMALL = 4
    NOT_NOW = 5  # from here on, the pod could run there
    FITS = 6


class NodeFit(NamedTuple):
    """Equal for nodes that fail in the same way, so that they can be counted."""

    stage: Stage
    code: Code | Reason | Wait | None = None
    cause: str = ""  # completes "the node ...", or with `refusal`, "the node has ..."
    remedy: str | None = None
    refusal: Refusal | None = None
    resource: str | None = None  # the one other than GPUs of which it has too little
    assignment: Assignment | None = None  # if it fits

    @property
    def reason(self) -> str | None:
        """Why not. Completes "the node ..."."""
        return f"has {self.refusal.summary}" if self.refusal else self.cause or None

    @property
    def never(self) -> bool:
        return self.stage < Stage.NOT_NOW

    @property
    def borrows_from(self) -> tuple[str, ...]:
        return self.assignment.borrowed_from if self.assignment else ()


def node_fit(cluster: Cluster, state: NodeState, pod: Pod, constraints: Constraints) -> NodeFit:
    node, outcome = state.node, allocate_as_its_scheduler_will(state, pod)
    if isinstance(outcome, Refusal):
        # That a node lacks what the pod asks for is no news, and needs no advice.
        if outcome.code in (Code.NO_SUCH_DEVICE, Code.NO_SUCH_RESOURCE):
            return NodeFit(Stage.LACKS_THE_DEVICES, outcome.code, refusal=outcome)
        outcome = outcome if outcome.is_final else refusal_when_empty(state, pod) or outcome
    # The labels and sizes of nodes are known only to those who may list them.
    is_known = node.name in cluster.allocatable
    if is_known and (part := ruled_out_by(constraints.spec, node)):
        return NodeFit(Stage.RULED_OUT, Wait.RULED_OUT, f"is ruled out by the pod's {part}")
    if isinstance(outcome, Refusal) and outcome.is_final:
        return NodeFit(Stage.OTHER_DEVICES, outcome.code, "", outcome.remedy, outcome)
    if never := _tainted(node, pod, constraints) or _too_small(cluster, node, constraints):
        return never
    if isinstance(outcome, Refusal):
        return NodeFit(Stage.NOT_NOW, outcome.code, "", outcome.remedy, outcome)
    if why := why_barred({"tolerations": constraints.spec.get("tolerations")}, node):
        return NodeFit(Stage.NOT_NOW, Wait.NODE_UNAVAILABLE, f"has the GPUs, but {why}")
    for name, amount in constraints.needs if is_known else ():
        if cluster.left_on(node.name, name) < amount and cluster.allocatable[node.name][name]:
            is_owner = any(each.is_for(pod.namespace) for each in node.reservations)
            cause = f"has the GPUs, but too little {printable(name)} left"
            remedy = ONLY_GPUS if is_owner else f"Ask for less {printable(name)}, or wait."
            return NodeFit(Stage.NOT_NOW, Wait.TOO_LITTLE_LEFT, cause, remedy, resource=name)
    return NodeFit(Stage.FITS, assignment=outcome)


def _tainted(node: Node, pod: Pod, constraints: Constraints) -> NodeFit | None:
    tolerations = constraints.spec.get("tolerations") or ()
    for taint in node.taints:
        if taint.lasts and not is_tolerated(taint, tolerations):
            cause = f"is tainted {printable(taint.name)}, which the pod does not tolerate"
            # Some clusters run the admission plugin ExtendedResourceToleration on new pods.
            if taint.key == keys.GPU_TAINT and not pod.uid:
                cause += " (unless your cluster adds that toleration)"
            return NodeFit(Stage.TAINTED, Wait.NODE_TAINTED, cause, "Add that toleration.")
    return None


def _too_small(cluster: Cluster, node: Node, constraints: Constraints) -> NodeFit | None:
    has = cluster.allocatable.get(node.name)
    for name, amount in constraints.needs if has else ():
        if has and has[name] < amount and not _may_be_served_by_dra(cluster, name):
            shown = printable(name)
            lack = f"too little {shown} even when empty" if has[name] else f"no {shown}"
            cause = f"has the GPUs, but {lack}"
            return NodeFit(Stage.TOO_SMALL, Wait.NODE_TOO_SMALL, cause, resource=name)
    return None


def _may_be_served_by_dra(cluster: Cluster, resource: str) -> bool:
    return resource in cluster.ledger.directory.mapped_resources.values()


def risk_on(state: NodeState, pod: Pod) -> str | None:
    """What the extender would keep the pod from, if its scheduler asked. Completes "it has"."""
    if not pod.bypasses_extender:
        return None
    if served_by_dra(state, pod.demand):
        hazard = next(untainted_hazards(state, pod.demand), None)
        return hazard and f"a device that is {hazard.meaning.cause}, and has no taint"
    outcome = allocate(state, pod)
    return outcome.summary if isinstance(outcome, Refusal) else None
