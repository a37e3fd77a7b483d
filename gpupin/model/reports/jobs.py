"""A row per pod, with the use that it makes of its devices."""

from collections.abc import Iterable, Iterator
from statistics import fmean

from msgspec import field
from msgspec.structs import replace

from gpupin.model.cluster.devices import Device, Kind
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.readings import Average
from gpupin.model.cluster.requests import Amounts
from gpupin.model.formats.period import HOUR
from gpupin.model.formats.plans import EvictionReason
from gpupin.model.reports.reservations import standing_of
from gpupin.model.reports.view import Row, View
from gpupin.model.usage.billing import shares_of
from gpupin.model.usage.waste import is_idle

Shares = dict[Device, float]  # what a pod is billed for each of its devices, in whole GPUs


class JobRow(Row):
    namespace: str | None  # these three are null where the viewer may not see them
    name: str | None
    owner: str | None
    node: str | None  # null while it waits
    holds: str | None  # pin, shared pin, count or claim
    gpus: int
    resources: dict[str, int]  # its requests
    devices: list[str]  # as far as they are known
    percent: float | None
    memory_used_mib: float | None = field(name="memoryUsedMiB")
    average_percent: float | None  # over the idle window
    average_memory_percent: float | None
    idle: bool
    idle_since: float | None  # these three are null unless it is idle
    idle_seconds: float | None
    wasted_gpu_hours: float | None
    suspect: str | None  # a device list, such as `all`, by which it sees GPUs that it does not hold
    kinds: list[Kind]  # of what it has, once it has a node
    reservation: str | None  # the GPUReservation whose devices it is on, as an owner or not
    borrowed: bool
    notice_until: float | None  # from when it may be evicted for an owner
    reclaim_reason: EvictionReason | None  # `unused` or `overtime`, while it has notice of reclaim
    reclaim_from: float | None  # from when it may be evicted for a waiting pod
    sick_devices: list[str]  # among its devices; a lost one is sick too
    user: str | None  # by `userLabels`; null too where the viewer may not see the pod


def gpu_pods(view: View, among: Iterable[Pod] | None = None) -> list[Pod]:
    """By default, of all pods, with the suspects."""
    pods = view.ledger.pods() if among is None else among
    # A claim or a resource under nvidia.com/ may be for anything, a network card too.
    found = [
        pod
        for pod in pods
        if pod.demand.pins
        or _gpus_in(view, pod.demand.limits)
        or _claimed(view, pod)
        or _held(view, pod)
    ]
    suspects = suspected_pods(view) if among is None else []
    return list({pod.uid: pod for pod in (*suspects, *found)}.values())


def asked_for(view: View, pod: Pod) -> dict[str, int]:
    """By the name of each limit as its author wrote it, or by device class."""
    return dict(pod.demand.requested) | _claimed(view, pod)


def _claimed(view: View, pod: Pod) -> dict[str, int]:
    """The claims that the webhook has made of limits, or else the pod's own while they wait."""
    has_own = pod.claims and not (pod.demand.claimed or pod.demand.pins)
    return dict(view.ledger.awaited_devices(pod) if has_own else pod.demand.claimed)


def suspected_pods(view: View) -> list[Pod]:
    """On a node without GPUs, `all` is none."""
    pods = [suspect.pod for suspect in view.ledger.suspects().values()]
    states = ((pod, view.ledger.state(pod.node or "")) for pod in pods)
    return [pod for pod, state in states if state and (state.devices or state.resources)]


def job_rows(view: View, pods: Iterable[Pod]) -> Iterator[JobRow]:
    # By UID within a node, so that the order says nothing of a name that is hidden.
    def order(pod: Pod) -> tuple[bool, str, str]:
        return pod.node is None, pod.node or "", pod.ref if view.may_see(pod.namespace) else pod.uid

    for pod in sorted(pods, key=order):
        yield _row(view, pod)


def by_waste(rows: Iterable[JobRow]) -> list[JobRow]:
    """The idle jobs, those that have wasted the most first."""
    return sorted((row for row in rows if row.idle), key=lambda row: -(row.wasted_gpu_hours or 0))


def device_is_idle(view: View, device: Device) -> bool:
    average = view.averages.get(device.series)
    return average is not None and _is_idle(view, average)


def whole_gpus_of(view: View, pod: Pod) -> float:
    """A slice or a replica counts as its part of one."""
    return sum(_held(view, pod).values()) or _gpus_in(view, pod.demand.requested)


def _gpus_in(view: View, amounts: Amounts) -> int:
    return sum(amount for name, amount in amounts if view.ledger.directory.is_gpu_resource(name))


def _held(view: View, pod: Pod) -> Shares:
    state = view.ledger.state(pod.node or "") if pod.demand else None
    if state is None:
        return {}
    return {
        each.device: shares_of(state, each).get(holder, 0)
        for each in state.devices.values()
        for holder in each.holders
        if holder.uid == pod.uid
    }


def _row(view: View, pod: Pod) -> JobRow:
    demand, devices = pod.demand, _held(view, pod)
    by_count = _gpus_in(view, demand.requested) + sum(_claimed(view, pod).values())
    gpus = max(len(devices), len(demand.pins) + by_count)
    series = {device.series for device in devices}
    readings = [r for key in series if (r := view.readings(pod.node or "").get(key))]
    memory = [r.memory_mib for r in readings if r.memory_mib is not None]
    average = _average(view, pod, series)
    idle = average is not None and _is_idle(view, average)
    idle_since, wasted = _waste(view, pod, devices) if idle else (None, None)
    visible, suspect = view.may_see(pod.namespace), view.ledger.suspects().get(pod.uid)
    standing, state = standing_of(view.ledger, pod), view.ledger.state(pod.node or "")
    notices = view.ledger.plans().reclaim_notices_of(pod.uid)
    reclaim = min(notices, key=lambda reason: notices[reason].until, default=None)
    return JobRow(
        namespace=pod.namespace if visible else None,
        name=pod.name if visible else None,
        owner=pod.owner if visible else None,
        node=pod.node,
        holds=_holds(pod) if gpus else None,
        gpus=gpus,
        resources=asked_for(view, pod),
        devices=list(dict.fromkeys([*demand.pins, *(device.uuid for device in devices)])),
        percent=_mean([r.percent for r in readings]),
        memory_used_mib=sum(memory) if memory else None,
        average_percent=average.percent if average else None,
        average_memory_percent=average.memory_percent if average else None,
        idle=idle,
        idle_since=idle_since,
        idle_seconds=None if idle_since is None else round(view.now - idle_since),
        wasted_gpu_hours=wasted,
        suspect=suspect.sees if suspect else None,
        kinds=_kinds(view, pod, devices),
        reservation=standing.reservation,
        borrowed=standing.borrowed or pod.borrows_from_line,
        notice_until=standing.notice_until,
        reclaim_reason=reclaim,
        reclaim_from=notices[reclaim].until if reclaim else None,
        sick_devices=[d.uuid for d in devices if state and state.devices[d.uuid].sick],
        user=pod.user if visible else None,
    )


def _kinds(view: View, pod: Pod, held: Shares) -> list[Kind]:
    state = view.ledger.state(pod.node or "")
    if state is None:
        return []
    requested = (state.resources.get(name) for name, _ in pod.demand.requested)
    kinds = {found.resource.kind for found in requested if found}
    # A pin has all of its device, even of one that requests would share.
    kinds |= {replace(d, shared=d.shared and d.uuid not in pod.demand.pins).kind for d in held}
    return [kind for kind in Kind if kind in kinds]


def _average(view: View, pod: Pod, series: set[str]) -> Average | None:
    """A pod is judged only if it is older than the window, and all its devices have averages."""
    if view.now - pod.bound_at < view.idle.idle_seconds or not series <= view.averages.keys():
        return None
    averages = [view.averages[key] for key in series]
    percent = _mean([average.percent for average in averages])
    memory_percent = _mean([average.memory_percent for average in averages])
    return None if percent is None else Average(percent, memory_percent)


def _is_idle(view: View, average: Average) -> bool:
    return is_idle(average, view.idle.idle_percent, view.ledger.settings.busy_percent)


def _waste(view: View, pod: Pod, devices: Shares) -> tuple[float, float]:
    """Since when the job has been idle, and the GPU-hours that it has not used since."""
    looked_up = (view.since.idle.get(device.series) for device in devices)
    one_window_ago = view.now - view.idle.idle_seconds
    since = max(pod.bound_at, max(filter(None, looked_up), default=one_window_ago))
    unused = sum(gpus * (1 - view.averages[d.series].percent / 100) for d, gpus in devices.items())
    return round(since, 3), round(unused * (view.now - since) / HOUR, 4)


def _holds(pod: Pod) -> str:
    if pod.demand.pins:
        return "shared pin" if pod.demand.shared else "pin"
    return "count" if pod.demand.requested else "claim"


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 1) if known else None
