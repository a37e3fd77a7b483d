"""A row per node and resource. Figures are in units of the resource: replicas, if it has them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.allocate.availability import free_replicas, requestable
from gpupin.model.allocate.free_count import free_count, refusal_of
from gpupin.model.allocate.kubelet import is_closed
from gpupin.model.allocate.line import held_devices
from gpupin.model.allocate.refusals import Code, Refusal
from gpupin.model.allocate.select import select
from gpupin.model.cluster.card_models import lookalikes
from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.reasons import Reason
from gpupin.model.cluster.requests import DeviceRequest, demand_for
from gpupin.model.cluster.resources import Source
from gpupin.model.cluster.selector_annotations import EXCLUDE, MODEL
from gpupin.model.cluster.selectors import ANY_DEVICE, Rule, Selector
from gpupin.model.reports.view import Row, View
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.node_state import NodeState, ResourceState

_CLOSED_BECAUSE: dict[str, str] = {
    Code.HELD_FOR_PIN: "kept for a waiting pin",
    Code.HELD_FOR_PREEMPTOR: "kept for a pod that others are evicted for",
    Code.HELD_FOR_LINE: "held for a large pod",
    Reason.RESERVED: "reserved",
    Code.UNREADABLE: "has a pod that gpupin cannot read",
}


class ModelCount(Row):
    total: int
    free: int  # for a pod that selects this model
    own: int = 0
    borrowable: int = 0


class _Free(NamedTuple):
    free: int = 0
    own: int = 0
    borrowable: int = 0


class Toleration(Struct, frozen=True, order=True):
    key: str
    value: str


class NodeRow(Row):
    name: str
    resource: str
    model: str | None  # null where the devices differ
    total: int
    counted: int  # requested by pods
    pinned: int
    withheld: int  # cordoned or reserved
    lost: int
    foreign: int  # in outside use
    free: int
    measured: bool
    reading_age_seconds: float | None
    closed: str | None  # why it takes no requests, whatever is idle
    unavailable: str | None  # why an ordinary GPU pod is not scheduled here
    relay: bool  # whether a relay reports its holders, and hides devices from the kubelet
    faulty: int  # reported Unhealthy by the device plugin; known only with a relay
    models: dict[str, ModelCount]  # empty where only the node's product label tells the model
    replicas: int | None  # of each device, where they are time-sliced
    taint: str | None  # the key of the taint that makes it unavailable
    tolerations: list[Toleration]  # of the taints that merely mark it as a GPU node
    sick: int  # the lost and the faulty included
    kind: Kind
    missing: int  # offered by the device plugin, but not found by the agent
    own: int = 0  # the part of `free` that is reserved for the namespace that was asked about
    borrowable: int = 0  # how many more a pod could get by borrowing
    held: int = 0  # idle, but held for a pod in the line
    held_since: float | None = None


def node_rows(view: View, selector: Selector = ANY_DEVICE) -> Iterator[NodeRow]:
    """With a selector: the resources that have such devices, and what is free of those."""
    for state in view.states():
        for name, found in sorted(state.resources.items()):
            selected = select(state, DeviceRequest(name, 1, selector))
            if not isinstance(selected, Refusal):
                yield _row(view, state, found, selector, selected)
            elif selected.code is not Code.NO_MATCH:
                yield _row(view, state, found, selector, found.devices)


def _row(
    view: View,
    state: NodeState,
    found: ResourceState,
    selector: Selector,
    selected: Sequence[DeviceState],
) -> NodeRow:
    node, resource, replicas = state.node, found.resource, found.resource.replicas
    readings = view.readings(node.name)
    sampled = [readings[d.series].sampled_at for d in resource.devices if d.series in readings]
    models = Counter(each.device.model for each in selected if each.device.model)
    present = [each for each in found.devices if not each.device.lost]
    free = _free(state, resource.name, selector, view.namespace)
    held = held_devices(state).intersection(each.uuid for each in found.devices)
    idle_and_held = {uuid: n for uuid, n in free_replicas(found).items() if uuid in held}

    def count_of(model: str, devices: int) -> ModelCount:
        of_model = _with_model(selector, model, models)
        found = _free(state, resource.name, of_model, view.namespace) if any(free) else free
        return ModelCount(total=devices * replicas, **found._asdict())

    return NodeRow(
        name=node.name,
        resource=resource.name,
        model=None if len(models) > 1 else next(iter(models), node.product),
        total=resource.total,
        # A claim holds a device without a limit.
        counted=found.requested or sum(each.held_by_request for each in present),
        pinned=sum(bool(each.pins) for each in present) * replicas,
        withheld=sum(map(_is_withheld, present)) * replicas,
        lost=(len(found.devices) - len(present)) * replicas,
        foreign=sum(each.in_outside_use for each in present) * replicas,
        free=free.free,
        measured=found.measured,
        reading_age_seconds=round(max(0, view.now - min(sampled)), 1) if sampled else None,
        closed=None if free.free else why_closed(state, found),
        unavailable=node.unavailable,
        relay=resource.source is Source.RELAY,
        faulty=sum(Reason.FAULTY in each.reasons for each in present) * replicas,
        models={model: count_of(model, devices) for model, devices in sorted(models.items())},
        replicas=replicas if resource.time_shared else None,
        taint=None if node.out_of_service else node.blocking_taint,
        tolerations=[
            Toleration(key=taint.key, value=taint.value)
            for taint in node.taints
            if taint.is_among(node.gpu_taints)
        ],
        sick=sum(each.sick for each in found.devices) * replicas,
        kind=resource.kind,
        missing=resource.missing_devices * replicas,
        own=free.own,
        borrowable=free.borrowable,
        held=requestable(found, idle_and_held) if held else 0,
        held_since=state.line.hold.since if state.line and held else None,
    )


def _free(state: NodeState, resource: str, selector: Selector, namespace: str) -> _Free:
    if state.node.out_of_service:
        return _Free()
    to_anyone = free_count(state, resource, selector)
    if not (state.node.reservations or state.line):
        return _Free(to_anyone)
    free = free_count(state, resource, selector, namespace)
    with_lent = free_count(state, resource, selector, namespace, may_borrow=True)
    return _Free(free, own=free - to_anyone, borrowable=with_lent - free)


def _is_withheld(each: DeviceState) -> bool:
    is_kept_idle = each.restricted and not each.held_by_request
    return not each.pins and (each.is_withheld_from_requests or is_kept_idle)


def _with_model(selector: Selector, model: str, on_the_node: Iterable[str]) -> Selector:
    rules = [Rule(MODEL, model, models=(model,))]
    if others := tuple(lookalikes(model, on_the_node)):
        rules.append(Rule(EXCLUDE, ", ".join(others), models=others, excludes=True))
    return replace(
        selector, rules=(*selector.rules, *rules), annotations=(*selector.annotations, MODEL)
    )


def why_closed(state: NodeState, found: ResourceState) -> str | None:
    if is_closed(state, found):
        return "has a pinned, reserved or cordoned GPU"
    refusal = refusal_of(state, demand_for(found.resource.name, 1))
    return _CLOSED_BECAUSE.get(refusal.code) if refusal else None
