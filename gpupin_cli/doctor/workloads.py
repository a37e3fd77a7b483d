"""Checks for workloads that would pass admission, and then wait for ever."""

from collections.abc import Iterator

from gpupin.model.allocate.kubelet import is_closed, would_close
from gpupin.model.cluster.resources import Source
from gpupin.model.state.node_state import ResourceState
from gpupin.settings import Mixing, Routing
from gpupin.sources.objects.selection import ruled_out_by
from gpupin.sources.objects.workloads import Workload
from gpupin.text import some_of
from gpupin_cli.doctor.pins import Pin, pins_of
from gpupin_cli.doctor.result import Result, warn
from gpupin_cli.snapshot import Snapshot
from webhook.admission import Mode
from webhook.workloads import self_blocking_warnings


def rollouts(snapshot: Snapshot) -> Iterator[Result]:
    for workload in _managed(snapshot):
        if workload.demand.pins:
            edit = f"kubectl -n {workload.namespace} edit {workload.kind.lower()}/{workload.name}"
            for text in self_blocking_warnings(workload.manifest):
                yield warn(f"{workload.ref} pins a GPU, and {text}", f"Change it with: {edit}")


def confined(snapshot: Snapshot) -> Iterator[Result]:
    """Workloads that ask for any GPU, but may go only to nodes that pins close to requests."""
    if snapshot.flags["routing"] is Routing.NONE:  # only the extender closes nodes
        return
    closers: dict[tuple[str, str], set[str]] = {}  # by node and resource
    for pin in pins_of(snapshot):
        for name, found in pin.state.resources.items():
            if _closes(pin, found):
                closers.setdefault((pin.state.node.name, name), set()).add(pin.by)
    states = list(snapshot.view.states())
    for workload in _managed(snapshot) if closers else ():
        allowed = [s for s in states if not ruled_out_by(workload.template["spec"], s.node)]
        for resource, _ in workload.demand.requested:
            nodes = [state.node.name for state in allowed if resource in state.resources]
            pinners = [closers.get((node, resource), set()) - {workload.ref} for node in nodes]
            if nodes and all(pinners):
                yield _confined(workload, resource, nodes, set().union(*pinners))


def _confined(workload: Workload, resource: str, nodes: list[str], pinners: set[str]) -> Result:
    return warn(
        f"{workload.ref} can run only on {some_of(nodes)}, where its new pods get no {resource} "
        f"while these pin a GPU: {some_of(pinners)}",
        f"Let it run on other nodes, or let both share one: gpupin relay enable {min(nodes)}",
    )


def _closes(pin: Pin, found: ResourceState) -> bool:
    state, pins = pin.state, pin.demand.pins
    if any(uuid in state.devices for uuid in pins):
        is_behind_it = any(each.uuid in pins for each in found.devices)
        return is_behind_it and (is_closed(state, found) or would_close(state, found, pins))
    # The agent has not listed the node's devices yet.
    is_unlisted = found.resource.source is Source.INFERRED and found.resource.unknown_devices > 0
    return is_unlisted and state.mixing is Mixing.FORBID


def _managed(snapshot: Snapshot) -> Iterator[Workload]:
    for workload in snapshot.workloads:
        policy_of = snapshot.installation.policy_of
        if workload.demand and policy_of(workload.namespace).mode is not Mode.OFF:
            yield workload
