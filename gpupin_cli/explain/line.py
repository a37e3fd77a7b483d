"""What the line and reclaim mean for a pod, in words."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from gpupin.explain.node_fit import NodeFit
from gpupin.model.allocate import allocate
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats import keys
from gpupin.model.formats.period import MINUTE, duration, timestamp
from gpupin.model.reports.line import place_in_the_line
from gpupin.model.reports.view import View

# The time that is left shrinks while the user edits the manifest.
MARGIN_SECONDS = 5 * MINUTE


def of_placed_pod(pod: Pod) -> Iterator[str]:
    if pod.borrows_from_line:
        yield "It borrows GPUs that are held for a large pod, and is evicted when that can start."


def notices_of(view: View, pod: Pod) -> Iterator[str]:
    for reason, notice in view.ledger.plans().reclaim_notices_of(pod.uid).items():
        yield (
            f"{reason}, by its namespace's limit of {duration(notice.limit)}. "
            f"From {timestamp(notice.until)} it is evicted if another pod waits for its GPUs"
        )


def of_waiting_pod(view: View, pod: Pod, fits: Mapping[str, NodeFit]) -> Iterator[str]:
    if place := place_in_the_line(view.ledger, pod, view.now):
        yield place.summary
    for node, fit in fits.items():
        if keys.THE_LINE in fit.borrows_from:
            yield f"On {node} it would borrow from a large pod, and be evicted when that can start."
    if all(fit.reason for fit in fits.values()):
        held = [node for node, fit in fits.items() if fit.code is Code.HELD_FOR_LINE]
        yield from _ways_to_start_now(view, pod, held)


def _ways_to_start_now(view: View, pod: Pod, nodes: list[str]) -> Iterator[str]:
    deadlines, can_borrow = {}, False
    for state in filter(None, map(view.ledger.state, nodes)):
        starts_by = state.line.hold.starts_by if state.line else None
        left = (starts_by or 0) - view.now - MARGIN_SECONDS
        in_time = replace(pod, runs_at_most=left, may_borrow=False).if_bound_at(view.now)
        if left > pod.grace_seconds and not isinstance(allocate(state, in_time), Refusal):
            deadlines[state.node.name] = int(left) - pod.grace_seconds
        can_borrow |= not isinstance(allocate(state, replace(pod, may_borrow=True)), Refusal)
    if deadlines:
        node = max(deadlines, key=deadlines.__getitem__)
        yield (
            f"With activeDeadlineSeconds: {deadlines[node]} or less it would start now on {node}. "
            "That belongs in the pod template's spec: a Job's own does not count."
        )
    if can_borrow:
        yield f'It could borrow held GPUs now, with the annotation {keys.BORROW}: "true".'
