"""A row per device."""

from collections.abc import Iterator

from msgspec import field

from gpupin.model.cluster import health
from gpupin.model.cluster.devices import Device, Kind
from gpupin.model.cluster.reasons import State
from gpupin.model.cluster.topology import NVLINK_SCORE
from gpupin.model.reports.device_status import Caveat, DeviceStatus, can_be_pinned_now, statuses
from gpupin.model.reports.jobs import device_is_idle
from gpupin.model.reports.nodes import Toleration
from gpupin.model.reports.view import Row, View
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.node_state import NodeState


class Fault(Row):
    status: health.Status  # degraded or sick
    reason: str | None
    cause: str | None
    advice: str | None
    since: int | None


class Cordon(Row):
    since: float
    reason: str | None


class GpuRow(Row):
    uuid: str
    node: str
    index: int | None
    model: str | None
    parent: str | None
    profile: str | None
    resource: str | None
    state: State
    holders: list[str | None]  # `namespace/name`, or null where the viewer may not see it
    cordoned: bool
    reserved_for: list[str] | None
    percent: float | None
    memory_used_mib: float | None = field(name="memoryUsedMiB")
    memory_mib: int | None = field(name="memoryMiB")
    hidden: str | None  # why the node's relay hides it from the kubelet
    status: State | Caveat  # the word that the table and the page show
    status_reason: str | None  # why that is not its state
    idle: bool  # a pod holds it, and this device itself has been idle
    health: health.Status
    fault: Fault | None
    cordon: Cordon | None  # when and why, where that was recorded
    replicas: int | None  # where it is time-sliced
    nvlink_to: list[int]  # the indexes of the GPUs that NVLink joins it to
    numa_node: int | None
    unused_profiles: list[str]  # the MIG profiles that the card supports and has no slice of
    kind: Kind
    reservation: str | None  # the name of the GPUReservation that has it
    lends: bool  # that reservation does
    borrowed: bool  # a holder has borrowed it
    held_since: float | None  # for a pod in the line, which gets it once it is free
    taints: list[str]  # under DRA: those that keep claims off it
    pinnable: bool  # a new pod that pins it would start now, with these tolerations
    tolerations: list[Toleration]


def gpu_rows(view: View) -> Iterator[GpuRow]:
    for state in view.states():
        yield from gpu_rows_on(view, state)


def gpu_rows_on(view: View, state: NodeState) -> list[GpuRow]:
    rows = [_row(view, state, status) for status in statuses(state)]

    def order(row: GpuRow) -> tuple[int, bool, int, str]:
        """Without an agent, a DRA device has only its name, such as gpu-10, to go by."""
        name = (row.index is None and state.devices[row.uuid].device.claim_name) or ""
        return row.index or 0, bool(row.parent), len(name), name

    return sorted(rows, key=order)


def _row(view: View, state: NodeState, status: DeviceStatus) -> GpuRow:
    each, node, device = status.device, state.node, status.device.device
    resource = status.resource.resource if status.resource else None
    reading = view.readings(node.name).get(device.series)
    reserved, note = node.reservation_of(device), node.cordon_note(device)
    return GpuRow(
        uuid=device.uuid,
        node=node.name,
        index=device.index,
        model=device.model or (reading.model if reading else None) or node.product,
        parent=device.parent,
        profile=device.profile,
        resource=resource.name if resource else None,
        state=status.state,
        holders=[pod.ref if view.may_see(pod.namespace) else None for pod in each.holders],
        cordoned=node.is_cordoned(device),
        reserved_for=list(filter(view.may_see, reserved.namespaces)) if reserved else None,
        percent=reading.percent if reading else None,
        memory_used_mib=reading.memory_mib if reading else None,
        memory_mib=device.memory_mib,
        hidden=each.allocation.hidden_because,
        status=status.caveat or status.state,
        status_reason=status.because,
        idle=_is_idle(view, each),
        health=each.health.status,
        fault=_fault(each.health),
        cordon=Cordon(since=note.since.timestamp(), reason=note.reason) if note else None,
        replicas=resource.replicas if resource and resource.time_shared else None,
        nvlink_to=_nvlink_peers(state, device),
        numa_node=device.numa_node,
        unused_profiles=_unused_profiles(state, device),
        kind=device.kind,
        reservation=reserved.name if reserved else None,
        lends=bool(reserved and reserved.lends),
        borrowed=any(
            p.borrows_from_line or (reserved and reserved.has_lent_to(p)) for p in each.holders
        ),
        held_since=state.line.hold.since if state.line and status.is_held else None,
        taints=[taint.name for taint in device.taints],
        pinnable=view.delivers_pin(device) and can_be_pinned_now(state, each),
        tolerations=[Toleration(t.key, t.value) for t in node.taints if t.lasts and not t.is_soft],
    )


def _is_idle(view: View, each: DeviceState) -> bool:
    """The average of a device says nothing of a pod that has held it for less than the window."""
    held_for = max((view.now - pod.bound_at for pod in each.holders), default=None)
    is_judged = held_for is not None and held_for >= view.idle.idle_seconds
    return is_judged and device_is_idle(view, each.device)


def _fault(found: health.Health) -> Fault | None:
    if found.status is health.Status.HEALTHY:
        return None
    return Fault(
        status=found.status,
        reason=found.reason,
        cause=found.cause,
        advice=found.action.advice if found.action else None,
        since=found.since,
    )


def _nvlink_peers(state: NodeState, device: Device) -> list[int]:
    topology = state.node.topology
    if not (topology and topology.has_nvlink) or device.position is None:
        return []
    scores = topology.scores[device.position]
    return [
        other.index
        for other in state.node.devices.values()
        if other.index is not None
        and other.position is not None
        and scores[other.position] >= NVLINK_SCORE
    ]


def _unused_profiles(state: NodeState, device: Device) -> list[str]:
    others = state.node.devices.values() if device.split else ()
    used = {other.profile for other in others if other.parent == device.uuid}
    return [profile.name for profile in device.mig_profiles if profile.name not in used]
