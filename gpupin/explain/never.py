"""For a pod that no node could ever take: why not, and what there is."""

from collections import Counter
from collections.abc import Mapping
from difflib import get_close_matches

from gpupin.explain.cluster import Cluster, Constraints
from gpupin.explain.node_fit import NodeFit, Stage
from gpupin.model.allocate.refusals import Code, about_the_set
from gpupin.model.allocate.when_empty import largest_set
from gpupin.model.cluster import dra
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.quantities import readable_amount
from gpupin.model.state.node_state import NodeState
from gpupin.text import printable, quoted, some_of


def why_never(
    cluster: Cluster, pod: Pod, constraints: Constraints, fits: Mapping[str, NodeFit]
) -> str:
    """Goes by the nodes that come nearest to fitting. It starts in lower case."""
    stage = max((each.stage for each in fits.values()), default=Stage.LACKS_THE_DEVICES)
    nearest = {node: each for node, each in fits.items() if each.stage is stage}
    states = list(filter(None, map(cluster.ledger.state, nearest)))
    if stage is Stage.LACKS_THE_DEVICES:
        return _no_such_devices(pod, states)
    ((fit, _),) = Counter(nearest.values()).most_common(1)
    is_narrowed = any(each.stage is Stage.RULED_OUT for each in fits.values())
    no_node = "no node that it may use" if is_narrowed else "no node"
    if stage is Stage.RULED_OUT:
        return _ruled_out(constraints, states)
    if stage is Stage.OTHER_DEVICES:
        return _other_devices(pod, fit, states, no_node)
    if fit.resource:
        return _too_small(cluster, constraints, fit.resource, states, no_node)
    return f"every node with its GPUs {fit.reason}"


def _no_such_devices(pod: Pod, states: list[NodeState]) -> str:
    if pod.demand.pins:
        return f"no node has {' and '.join(pod.demand.pins)}"
    asked = [*pod.demand.requested, *pod.demand.claimed]
    offered = {dra.limit_for(name) for state in states for name in state.resources}
    if missing := [(name, amount) for name, amount in asked if name not in offered]:
        name, amount = missing[0]
        there_is = f"; there is {some_of(offered)}" if offered else ""
        return f"it asks for {amount} {name}, and no node has any{there_is}"
    return f"no one node has {' and '.join(name for name, _ in asked)}"


def _ruled_out(constraints: Constraints, states: list[NodeState]) -> str:
    for key, wanted in (constraints.spec.get("nodeSelector") or {}).items():
        values = {state.node.labels[key] for state in states if key in state.node.labels}
        if wanted not in values:
            there_is = f"they have {some_of(values)}" if values else "none has that label"
            return printable(
                f"no node with its GPUs matches its nodeSelector {key}={wanted}; {there_is}"
            )
    return "no node with its GPUs matches its nodeSelector and node affinity"


def _other_devices(pod: Pod, fit: NodeFit, states: list[NodeState], no_node: str) -> str:
    selector = pod.demand.selector
    if fit.code in (Code.TOO_FEW_EXIST, Code.NO_MATCH) and not pod.demand.pins:
        for name, amount in (*pod.demand.requested, *pod.demand.claimed):
            offers = [(s, r) for s in states for r in s.resources if dra.limit_for(r) == name]
            most = max((state.resources[r].resource.total for state, r in offers), default=0)
            if most < amount:
                return f"it asks for {amount} {name}, and {no_node} has more than {most}"
            if selector.annotations:
                most = max(largest_set(state, listed_as, selector) for state, listed_as in offers)
                rules = " and ".join(
                    filter(None, [*map(str, selector.rules), about_the_set(selector)])
                )
                models = {d.device.model for s, r in offers for d in s.resources[r].devices}
                there_is = f"any; there is {some_of(set(filter(None, models)))}"
                if most < amount and (most or any(models)):
                    has = f"more than {most}" if most else printable(there_is)
                    return (
                        f"it asks for {amount} {name} that match {rules}, and {no_node} has {has}"
                    )
    return f"every node that could take it {fit.reason}"


def _too_small(
    cluster: Cluster, constraints: Constraints, name: str, states: list[NodeState], no_node: str
) -> str:
    offered = {each for has in cluster.allocatable.values() for each in has if has[each]}
    if name not in offered:
        return no_such_name(name, offered)
    most = max(cluster.allocatable[state.node.name][name] for state in states)
    asked, has = (readable_amount(name, n) for n in (dict(constraints.needs)[name], most))
    return f"it asks for {asked} {printable(name)}, and {no_node} has its GPUs and more than {has}"


def no_such_name(name: str, offered: set[str]) -> str:
    close = get_close_matches(name, offered, 1, cutoff=0.8)
    return f"it asks for {quoted(name)}, which no node has" + (
        f". Did you mean {close[0]}?" if close else ""
    )
