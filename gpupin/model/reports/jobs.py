"""A row per pod, with the use that it makes of its devices."""

from collections.abc import Iterable, Iterator
from statistics import fmean

from msgspec import field

from gpupin.model.nodes import Device
from gpupin.model.pods import Pod
from gpupin.model.reports.view import Row, View


class JobRow(Row):
    namespace: str | None  # these three are null where the viewer may not see them
    name: str | None
    owner: str | None
    node: str | None  # null while it waits
    holds: str | None  # pin, shared pin, count or claim
    gpus: int
    devices: list[str]  # as far as they are known
    percent: float | None
    memory_used_mib: float | None = field(name="memoryUsedMiB")
    average_percent: float | None  # over the idle window
    average_memory_percent: float | None
    idle: bool


def gpu_pods(view: View) -> list[Pod]:
    pods = (view.ledger.pending | view.ledger.placed).values()
    # A claim may be for anything, a network card too.
    return [p for p in pods if p.demand.pins or p.demand.booked or _devices_of(view, p)]


def job_rows(view: View, pods: Iterable[Pod]) -> Iterator[JobRow]:
    # By UID within a node, so that the order says nothing of a name that is hidden.
    def order(pod: Pod) -> tuple[bool, str, str]:
        return pod.node is None, pod.node or "", pod.ref if view.may_see(pod.namespace) else pod.uid

    for pod in sorted(pods, key=order):
        yield _row(view, pod)


def _devices_of(view: View, pod: Pod) -> list[Device]:
    account = view.ledger.account(pod.node or "")
    uses = account.uses() if account and pod.demand else ()
    return [use.device for use in uses if any(p.uid == pod.uid for p in use.pins + use.counts)]


def _row(view: View, pod: Pod) -> JobRow:
    demand, devices = pod.demand, _devices_of(view, pod)
    gpus = max(len(devices), len(demand.pins) + sum(amount for _, amount in demand.counts))
    series = {device.series for device in devices}
    readings = [r for key in series if (r := view.readings(pod.node or "").get(key))]
    percents = [r.percent for r in readings if r.percent is not None]
    memory = [r.memory_mib for r in readings if r.memory_mib is not None]

    # Only a window that lies wholly within the pod's own time, on all of its devices, says idle.
    is_judged = series and series <= view.averages.keys()
    is_judged = is_judged and view.now - pod.bound_at >= view.idle.idle_seconds
    averages = [view.averages[key] for key in series] if is_judged else []
    percent, memory_percent = (
        _mean([average.percent for average in averages]),
        _mean([average.memory_percent for average in averages]),
    )
    visible = view.may_see(pod.namespace)
    return JobRow(
        namespace=pod.namespace if visible else None,
        name=pod.name if visible else None,
        owner=pod.owner if visible else None,
        node=pod.node,
        holds=_holds(pod) if gpus else None,
        gpus=gpus,
        devices=list(dict.fromkeys([*demand.pins, *(device.uuid for device in devices)])),
        percent=_mean(percents),
        memory_used_mib=sum(memory) if memory else None,
        average_percent=percent,
        average_memory_percent=memory_percent,
        idle=all(a is not None and a < view.idle.idle_percent for a in (percent, memory_percent)),
    )


def _holds(pod: Pod) -> str:
    if pod.demand.pins:
        return "shared pin" if pod.demand.shared else "pin"
    return "count" if pod.demand.counts else "claim"


def _mean(values: list[float]) -> float | None:
    return round(fmean(values), 1) if values else None
