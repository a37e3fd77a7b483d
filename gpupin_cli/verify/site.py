"""The node that is tried, and which of its GPUs are free."""

from collections import Counter
from typing import NamedTuple

from gpupin.errors import GpupinError
from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.reasons import State
from gpupin.model.reports.device_status import Caveat
from gpupin.model.reports.gpus import GpuRow, gpu_rows_on
from gpupin.model.state.node_state import NodeState
from gpupin.text import quoted
from gpupin_cli.snapshot import Snapshot

# A tainted node is chosen only by name, or if there is no other.
TAKES_REQUESTS = (State.FREE, Caveat.UNMEASURED, Caveat.TAINTED, Caveat.SHARED, Caveat.UNSURE)


class Site(NamedTuple):
    snapshot: Snapshot
    node: Node
    pinnable: list[GpuRow]
    requestable: list[GpuRow]  # all of one resource
    rows: list[GpuRow]

    def offered_with(self, row: GpuRow) -> list[str]:
        return [each.uuid for each in self.rows if each.resource == row.resource]


def choose_site(snapshot: Snapshot, name: str | None) -> Site:
    snapshot.require_node(name)
    states = (state for state in snapshot.view.states() if name in (None, state.node.name))
    best = max((_site(snapshot, state) for state in states), key=_merit, default=None)
    if best is None:
        where = f"node {quoted(name)} has no GPU" if name else "no node has a GPU"
        raise GpupinError(f"{where} that gpupin knows of. See why with: gpupin doctor")
    return best


def _site(snapshot: Snapshot, state: NodeState) -> Site:
    rows = gpu_rows_on(snapshot.view, state)
    free = [row for row in rows if row.state is State.FREE]
    # A replica could be one of a GPU that somebody is using.
    in_use = {row.resource for row in rows if row.kind is Kind.SHARED and row not in free}
    offered = [r for r in free if r.status in TAKES_REQUESTS and r.resource not in {None, *in_use}]
    resource = max(
        counts := Counter(r.resource for r in offered), key=counts.__getitem__, default=None
    )
    requestable = [row for row in offered if row.resource == resource]
    return Site(snapshot, state.node, [row for row in free if row.pinnable], requestable, rows)


def _merit(site: Site) -> tuple[object, ...]:
    """Two free GPUs and a relay let every check run."""
    free = len(site.requestable)
    has_any = bool(free or site.pinnable)
    is_open = not site.node.unavailable
    return has_any, is_open, min(free, 2), bool(site.pinnable), bool(site.node.relay), free
