"""The largest request that one node can take now, and the total."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import field
from msgspec.structs import asdict, replace

from gpupin.model.cluster import dra
from gpupin.model.cluster.card_models import is_model, lookalikes
from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.selector_annotations import EXCLUDE, KIND, MODEL
from gpupin.model.formats import keys
from gpupin.model.reports.nodes import ModelCount, NodeRow, Toleration
from gpupin.model.reports.view import Row

UNKNOWN_MODEL = "unknown"
PRODUCT_LABEL = "nvidia.com/gpu.product"


class Figures(Row):
    largest: int
    total: int
    measured: bool
    reason: str | None  # why it is not measured
    capacity: int  # free or not
    tainted: dict[str, int]  # free, but in neither figure above; by the key of the taint
    own: int  # the part of `total` that is reserved for the namespace that was asked about
    borrowable: int  # how many more are lent, to a pod that consents to borrow


class Line(Figures):
    """The devices of one kind, and what a pod sets to get just those."""

    annotations: dict[str, str]
    node_selector: dict[str, str]
    tolerations: list[Toleration]
    # Where DRA and the device plugin offer the same model: the nodes of the other sort.
    avoid_nodes: list[str] = field(default_factory=list)


class Room(Figures):
    """Of the whole GPUs, or else of the slices."""

    shared: Figures | None  # of time-sliced replicas, which are no GPUs
    kinds: dict[Kind, Line]


class ModelRoom(Room):
    # What a pod sets to get this model, of any kind.
    annotations: dict[str, str]
    node_selector: dict[str, str]
    tolerations: list[Toleration]


class ResourceRoom(Room):
    limit: str  # the name that a pod sets in its limits; under DRA it differs from the resource's
    models: dict[str, ModelRoom]
    any_model_only: int  # free on mixed nodes where the kubelet chooses, and so under no model


class _Part(NamedTuple):
    """What one node adds to a room."""

    row: NodeRow
    total: int
    free: int
    own: int
    borrowable: int

    @classmethod
    def of(cls, row: NodeRow, count: NodeRow | ModelCount) -> "_Part":
        return cls(row, count.total, count.free, count.own, count.borrowable)


def availability(
    rows: Iterable[NodeRow], prometheus_problem: str | None
) -> dict[str, ResourceRoom]:
    by_resource = defaultdict(list)
    for row in rows:
        by_resource[row.resource].append(row)
    rooms = {name: _resource(by_resource[name], prometheus_problem) for name in sorted(by_resource)}
    for name, room in rooms.items():
        others = (other for other in rooms if other != name and rooms[other].limit == room.limit)
        _avoid(room, [row for other in others for row in by_resource[other]])
    return rooms


def _avoid(room: ResourceRoom, rivals: Sequence[NodeRow]) -> None:
    """The webhook sends a pod with a selector to DRA nodes if any could serve it, free or not."""
    for of_model in (room, *room.models.values()) if rivals else ():
        for line in of_model.kinds.values():
            model = line.annotations.get(MODEL)
            same = (r for r in rivals if not model or any(is_model(model, m) for m in r.models))
            line.avoid_nodes = sorted({row.name for row in same}) if line.annotations else []


def _resource(rows: Sequence[NodeRow], prometheus_problem: str | None) -> ResourceRoom:
    by_model: dict[str, list[_Part]] = defaultdict(list)
    for row in rows:
        for model, count in row.models.items():
            by_model[model].append(_Part.of(row, count))
        if not row.models:
            by_model[row.model or UNKNOWN_MODEL].append(_Part.of(row, row))
    every = [_Part.of(row, row) for row in rows]
    # Without `gpupin.io/kind`, a pod could get another kind, or be made to wait for whole GPUs.
    named_as = {row.kind for row in rows if not keys.names_its_kind(row.resource)}
    # A limit with a selector goes to DRA nodes even where others have the device plugin.
    limit = dra.limit_for(rows[0].resource)
    needs_kind = bool(named_as - {Kind.WHOLE}) or limit != rows[0].resource
    whole = _room(every, {}, {}, needs_kind, prometheus_problem)
    models = {
        name: _model(name, by_model, needs_kind, prometheus_problem) for name in sorted(by_model)
    }
    mixed = (row for row in rows if len(row.models) > 1 and not row.unavailable)
    return ResourceRoom(
        **asdict(whole),
        limit=limit,
        models=models,
        any_model_only=sum(
            row.free for row in mixed if not any(m.free for m in row.models.values())
        ),
    )


def _model(
    name: str, by_model: Mapping[str, list[_Part]], needs_kind: bool, prometheus_problem: str | None
) -> ModelRoom:
    annotations, node_selector, parts = {}, {}, by_model[name]
    # A selector takes no device whose own model is not known, so there the node's label must do.
    selectable = [model for model, found in by_model.items() if any(p.row.models for p in found)]
    if name in selectable:
        annotations[MODEL], others = name, lookalikes(name, selectable)
        annotations |= {EXCLUDE: ", ".join(others)} if others else {}
        # Drivers can spell one model in two ways, which no selector tells apart.
        same = (each for each in selectable if is_model(name, each) and each not in others)
        parts = [part for each in same for part in by_model[each]]
    elif name != UNKNOWN_MODEL:
        node_selector[PRODUCT_LABEL] = name
    return ModelRoom(
        **asdict(_room(parts, annotations, node_selector, needs_kind, prometheus_problem)),
        annotations=annotations,
        node_selector=node_selector,
        tolerations=_tolerations(parts),
    )


def _room(
    parts: Sequence[_Part],
    annotations: dict[str, str],
    node_selector: dict[str, str],
    needs_kind: bool,
    prometheus_problem: str | None,
) -> Room:
    figures, lines = {}, {}
    for kind in Kind:
        if of_kind := [part for part in parts if part.row.kind is kind]:
            figures[kind] = _figures(of_kind, prometheus_problem)
            if kind is Kind.SHARED:  # a second replica may be of the same GPU, and adds no time
                figures[kind].largest = min(1, figures[kind].largest)
            can_select = needs_kind and any(part.row.models for part in of_kind)
            lines[kind] = Line(
                **asdict(figures[kind]),
                annotations=annotations | ({KIND: kind.value} if can_select else {}),
                node_selector=node_selector,
                tolerations=_tolerations(of_kind),
            )
    shared = figures.get(Kind.SHARED)
    own = figures.get(Kind.WHOLE) or figures.get(Kind.SLICE) or _figures((), None)
    # A resource that is named as shared has nothing else, and its readers expect replicas.
    if shared and parts[0].row.resource.endswith(keys.SHARED_SUFFIX):
        own = replace(shared, capacity=0)
    return Room(**asdict(own), shared=shared, kinds=lines)


def _tolerations(parts: Sequence[_Part]) -> list[Toleration]:
    return sorted({each for part in parts for each in part.row.tolerations})


def _figures(parts: Sequence[_Part], prometheus_problem: str | None) -> Figures:
    usable = [part for part in parts if not part.row.unavailable]
    # A node with nothing free by the API's count has nothing free, whatever its readings say.
    guessed = [part.row.name for part in usable if part.free and not part.row.measured]
    others = f" and {len(guessed) - 3} more" if len(guessed) > 3 else ""
    unread = f"Prometheus has no reading of some GPUs on {', '.join(guessed[:3])}{others}"
    tainted: Counter[str] = Counter()
    for part in parts:
        if part.row.taint and part.free:
            tainted[part.row.taint] += part.free
    return Figures(
        largest=max((part.free for part in usable), default=0),
        total=sum(part.free for part in usable),
        measured=not guessed,
        reason=(prometheus_problem or unread) if guessed else None,
        capacity=sum(part.total for part in parts),
        tainted=dict(sorted(tainted.items())),
        own=sum(part.own for part in usable),
        borrowable=sum(part.borrowable for part in usable),
    )
