"""Where a waiting pod stands in the line."""

from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.line import PassedOver
from gpupin.model.formats.period import duration, timestamp
from gpupin.model.reports.view import Row
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.line import MAX_HELD_SECONDS

_PASSED_OVER: dict[str, str] = {
    PassedOver.QUOTA: "its namespace has no room for it in its quota",
    PassedOver.NO_NODE: "on every node something is in its way that may never end",
    PassedOver.TIME_IS_UP: f"it has had one for {duration(MAX_HELD_SECONDS)}, which is the limit",
}


class PlaceInLine(Row):
    summary: str  # a sentence
    held_node: str | None = None
    held_since: float | None = None
    starts_by: float | None = None  # only where deadlines prove it
    before_it: int | None = None  # the pods that get a hold first; null unless it waits for one


def place_in_the_line(ledger: Ledger, pod: Pod, now: float) -> PlaceInLine | None:
    line = ledger.line()
    if (turn := line.by_pod.get(pod.uid)) is None:
        return None
    if hold := turn.hold:
        summary = f"The GPUs of {hold.node} are held for it as they come free."
        summary += f" It has had a hold for {duration(now - hold.since)}."
        starts_by = hold.starts_by if hold.starts_by and hold.starts_by > now else None
        if starts_by:
            summary += f" It starts by {timestamp(starts_by)}, unless a pod that outranks it comes."
        return PlaceInLine(
            held_node=hold.node, held_since=hold.since, starts_by=starts_by, summary=summary
        )
    if turn.passed_over:
        cause = _PASSED_OVER.get(turn.passed_over, "the extender has passed it over")
        return PlaceInLine(summary=f"No node is held for it, since {cause}.")
    earlier = line.turns[: line.turns.index(turn)]
    before = sum(not (each.hold or each.passed_over) for each in earlier)
    place = f"{before} pod{' is' if before == 1 else 's are'} before it" if before else "It is next"
    return PlaceInLine(before_it=before, summary=f"{place} in the line for a node to be held.")
