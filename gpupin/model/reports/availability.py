"""The largest request that one node can take now, and the total."""

from collections.abc import Iterable, Sequence

from gpupin.model.reports.nodes import NodeRow
from gpupin.model.reports.view import Row

UNKNOWN_MODEL = "unknown"


class Room(Row):
    largest: int
    total: int
    measured: bool
    reason: str | None  # why it is not measured


class ResourceRoom(Room):
    models: dict[str, Room]


def availability(
    rows: Iterable[NodeRow], prometheus_problem: str | None
) -> dict[str, ResourceRoom]:
    grouped: dict[str, dict[str, list[NodeRow]]] = {}
    for row in rows:
        grouped.setdefault(row.resource, {}).setdefault(row.model or UNKNOWN_MODEL, []).append(row)
    resources = {}
    for resource, by_model in sorted(grouped.items()):
        whole = _room([row for rows in by_model.values() for row in rows], prometheus_problem)
        resources[resource] = ResourceRoom(
            largest=whole.largest,
            total=whole.total,
            measured=whole.measured,
            reason=whole.reason,
            models={m: _room(rows, prometheus_problem) for m, rows in sorted(by_model.items())},
        )
    return resources


def _room(rows: Sequence[NodeRow], prometheus_problem: str | None) -> Room:
    usable = [row for row in rows if not row.unavailable]
    # A node with nothing free by the API's count has nothing free, whatever its readings say.
    guessed = [row.name for row in usable if row.free and not row.measured]
    others = f" and {len(guessed) - 3} more" if len(guessed) > 3 else ""
    unread = f"Prometheus has no reading of some GPUs on {', '.join(guessed[:3])}{others}"
    return Room(
        largest=max((row.free for row in usable), default=0),
        total=sum(row.free for row in usable),
        measured=not guessed,
        reason=(prometheus_problem or unread) if guessed else None,
    )
