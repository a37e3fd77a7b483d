"""A row per pod, with the use that it makes of its devices."""

from collections.abc import Iterable, Iterator
from statistics import fmean

from msgspec import field

from gpupin.model.devices import Device
from gpupin.model.pods import Pod
from gpupin.model.reports.view import Row, View
from gpupin.model.requests import Amounts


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
    # A claim or a resource under nvidia.com/ may be for anything, a network card too.
    return [p for p in pods if p.demand.pins or _gpus_in(view, p.demand.limits) or _held(view, p)]


def job_rows(view: View, pods: Iterable[Pod]) -> Iterator[JobRow]:
    # By UID within a node, so that the order says nothing of a name that is hidden.
    def order(pod: Pod) -> tuple[bool, str, str]:
        return pod.node is None, pod.node or "", pod.ref if view.may_see(pod.namespace) else pod.uid

    for pod in sorted(pods, key=order):
        yield _row(view, pod)


def _gpus_in(view: View, amounts: Amounts) -> int:
    return sum(amount for name, amount in amounts if view.ledger.directory.is_gpu_resource(name))


def _held(view: View, pod: Pod) -> list[Device]:
    state = view.ledger.state(pod.node or "")
    devices = state.devices.values() if state and pod.demand else ()
    return [each.device for each in devices if any(p.uid == pod.uid for p in each.holders)]


def _row(view: View, pod: Pod) -> JobRow:
    demand, devices = pod.demand, _held(view, pod)
    gpus = max(len(devices), len(demand.pins) + _gpus_in(view, demand.requested))
    series = {device.series for device in devices}
    readings = [r for key in series if (r := view.readings(pod.node or "").get(key))]
    percents = [r.percent for r in readings if r.percent is not None]
    memory = [r.memory_mib for r in readings if r.memory_mib is not None]

    # A pod is judged only if it is older than the window, and all its devices have averages.
    is_judged = series and series <= view.averages.keys()
    is_judged = is_judged and view.now - pod.bound_at >= view.idle.idle_seconds
    averages = [view.averages[key] for key in series] if is_judged else []
    percent = _mean([average.percent for average in averages])
    memory_percent = _mean([a.memory_percent for a in averages if a.memory_percent is not None])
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
        # Some cards, such as the GB10, have no memory series. They are judged by use alone.
        idle=percent is not None and max(percent, memory_percent or 0) < view.idle.idle_percent,
    )


def _holds(pod: Pod) -> str:
    if pod.demand.pins:
        return "shared pin" if pod.demand.shared else "pin"
    return "count" if pod.demand.requested else "claim"


def _mean(values: list[float]) -> float | None:
    return round(fmean(values), 1) if values else None
