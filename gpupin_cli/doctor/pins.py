"""Who pins a GPU on which node, now or when a workload next creates a pod."""

from collections.abc import Iterator
from typing import NamedTuple

from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import Demand
from gpupin.model.state.node_state import NodeState
from gpupin.sources.objects.selection import ruled_out_by
from gpupin_cli.snapshot import Snapshot


class Pin(NamedTuple):
    by: str  # the workload, or the pod if it has none
    demand: Demand
    state: NodeState
    exists: bool  # as a pod; if not, admission has yet to change it


def pins_of(snapshot: Snapshot) -> Iterator[Pin]:
    states = {state.node.name: state for state in snapshot.view.states()}
    by_uuid = {uuid: state for state in states.values() for uuid in state.devices}
    for pod in snapshot.ledger.pods():
        if pins := pod.demand.pins:
            state = states.get(pod.node) if pod.node else by_uuid.get(pins[0])
            if state:
                yield Pin(owner_of(pod), pod.demand, state, exists=True)
    for workload in snapshot.workloads:
        if pins := workload.demand.pins:
            # Before an install, UUIDs may be unknown. But a pin then has to name its node.
            found = [by_uuid[pins[0]]] if pins[0] in by_uuid else states.values()
            spec = workload.template["spec"]
            allowed = [state for state in found if not ruled_out_by(spec, state.node)]
            if len(allowed) == 1:
                yield Pin(workload.ref, workload.demand, allowed[0], exists=False)


def owner_of(pod: Pod) -> str:
    """In the form of `Workload.ref`."""
    kind, _, name = (pod.owner or f"pod/{pod.name}").partition("/")
    return f"{kind} {pod.namespace}/{name}"
