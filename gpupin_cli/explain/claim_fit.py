"""Whether one node fits a pod whose GPU limits have become resource claims."""

from gpupin.model.cluster.dra import claimable, has_claimable
from gpupin.model.cluster.requests import Demand
from gpupin.model.state.node_state import NodeState
from gpupin.sources.dra.selector_claims import with_recorded_limits
from gpupin.sources.objects.pods import WirePod
from gpupin_cli.explain.node_fit import NodeFit


def claims_misfit(state: NodeState, pod: WirePod) -> NodeFit | None:
    """Why the scheduler could not allocate those claims here. None if it could, or has none."""
    containers = pod.container_gpus()
    as_written = with_recorded_limits(containers, pod.annotations)
    if as_written == containers:
        return None
    demand = pod.demand_of(as_written)
    if not has_claimable(state.node, demand):
        return NodeFit("has too few DRA devices that match the selector")
    if any(_unclaimed(state, resource, demand) < amount for resource, amount in demand.requested):
        return NodeFit("has DRA devices that match the selector, but too few are free")
    return None


def _unclaimed(state: NodeState, resource: str, demand: Demand) -> int:
    devices = claimable(state.node, resource, demand)
    return sum(not state.devices[device.uuid].allocation.replicas for device in devices)
