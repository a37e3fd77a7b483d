"""Whether one node fits a pod: `allocate`, and the simple checks that the scheduler makes first."""

from collections.abc import Sequence
from typing import NamedTuple

from gpupin.model.allocate import allocate
from gpupin.model.allocate.claims import served_by_dra, untainted_hazards
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.allocate.without_extender import allocate_as_its_scheduler_will
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats import keys
from gpupin.model.state.node_state import NodeState
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.scheduler_filters import why_barred
from gpupin_cli.explain.blocking_pods import blocking_pods

# That another node lacks what the pod asks for is no news, and needs no advice.
_ELSEWHERE = (Code.NO_SUCH_DEVICE, Code.NO_SUCH_RESOURCE)


class NodeFit(NamedTuple):
    reason: str | None = None  # why not
    remedy: str | None = None
    left_to_scheduler: bool = False
    devices: dict[str, list[str]] | None = None  # by container, as far as they are sure
    in_the_way: Sequence[Pod] = ()
    risk: str | None = None  # what the extender would refuse the node for, if it were asked
    borrows_from: tuple[str, ...] = ()
    is_held_for_line: bool = False


def node_fit(state: NodeState, pod: Pod, spec: Json) -> NodeFit:
    outcome = allocate_as_its_scheduler_will(state, pod)
    if isinstance(outcome, Refusal):
        # Nobody's leaving would help on a node that the pod cannot go to.
        is_barred = _why_barred(state.node, pod, spec)
        others = [] if is_barred else blocking_pods(state, pod, outcome)
        is_held = outcome.code is Code.HELD_FOR_LINE and not is_barred
        return _refused(outcome)._replace(in_the_way=others, is_held_for_line=is_held)
    if obstacle := _why_barred(state.node, pod, spec):
        return NodeFit(f"has the GPUs, but {obstacle}")
    devices: dict[str, list[str]] = {}
    for each in outcome.containers:
        if outcome.is_followed or each.request.resource is None:
            devices.setdefault(each.container, []).extend(each.uuids)
    return NodeFit(
        left_to_scheduler=bool(outcome.left_to_scheduler),
        devices=devices or None,
        risk=_risk(state, pod) if pod.bypasses_extender else None,
        borrows_from=outcome.borrowed_from,
    )


def _risk(state: NodeState, pod: Pod) -> str | None:
    if served_by_dra(state, pod.demand):
        hazard = next(untainted_hazards(state, pod.demand), None)
        return hazard and f"a device that is {hazard.meaning.cause}, and has no taint"
    outcome = allocate(state, pod)
    return outcome.summary if isinstance(outcome, Refusal) else None


def _refused(refusal: Refusal) -> NodeFit:
    return NodeFit(f"has {refusal.summary}", None if refusal.code in _ELSEWHERE else refusal.remedy)


def _why_barred(node: Node, pod: Pod, spec: Json) -> str | None:
    cause = why_barred(spec, node)
    # Some clusters run the admission plugin ExtendedResourceToleration on new pods.
    tolerations = [*(spec.get("tolerations") or ()), {"key": keys.GPU_TAINT, "operator": "Exists"}]
    if cause and not pod.uid and not why_barred(spec | {"tolerations": tolerations}, node):
        return f"{cause} (unless your cluster adds that toleration)"
    return cause
