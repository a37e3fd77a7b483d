"""Asks `allocate` about a node of the ledger, and books what it grants."""

from collections.abc import Collection

from msgspec.structs import replace

from gpupin.model.allocate import allocate
from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.allocate.refusals import UNKNOWN_NODE, Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.ledger import Ledger


def allocate_on(
    ledger: Ledger, pod: Pod, node: str, now: float, evicted: Collection[str] | None = None
) -> Assignment | Refusal:
    """What the pod would get on the node. With `evicted`, once the pods with those UIDs end."""
    if state := ledger.state_for(pod, node, now, evicted):
        return allocate(state, pod.if_bound_at(now))
    return UNKNOWN_NODE if pod.demand.device_requests else Assignment()


def book(ledger: Ledger, pod: Pod, node: str, now: float) -> Refusal | None:
    """Count the pod on the node from now on, if it fits there."""
    with ledger.lock:
        outcome = quota_refusal(ledger, pod) or allocate_on(ledger, pod, node, now)
        if isinstance(outcome, Refusal):
            return outcome
        if pod.demand:
            assigned = outcome.for_relay(ledger.directory.nodes.get(node), pod.demand)
            booked = replace(
                pod, node=node, bound_at=now, assigned=assigned, borrowed_from=outcome.borrowed_from
            )
            # An earlier Binding may yet arrive, so a second one must name the same devices.
            if earlier := ledger.placed_pod(pod.uid):
                booked = replace(
                    booked, assigned=earlier.assigned, borrowed_from=earlier.borrowed_from
                )
            ledger.book(booked)
        return None
