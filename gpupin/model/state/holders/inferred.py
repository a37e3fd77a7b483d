"""Holders inferred from Prometheus, for devices that the kubelet hands out unseen.

This also tells outside use from the load of pods, on every kind of node.
"""

from collections.abc import Collection, Iterable

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.resources import Resource
from gpupin.model.state.device_state import DeviceAllocation, DeviceState, Load
from gpupin.model.state.facts import NodeFacts
from gpupin.model.state.load_history import LoadHistory

# Ordinary pods with the number of their devices that are not known, the first bound first.
Unlocated = tuple[tuple[Pod, int], ...]

# Nothing keeps the kubelet from any device here, and a held one can come free at any moment.
NOT_NAMED = DeviceAllocation(kubelet_can_pick=True)


def allocations(facts: NodeFacts, resource: Resource) -> dict[str, DeviceAllocation]:
    """The holders of the resource's devices, from the pod labels on dcgm-exporter's series."""
    history, found = facts.history, {}
    by_name = {p.ref: p for p in facts.pods.values() if resource.name in dict(p.demand.requested)}
    for device in resource.devices:
        found[device.uuid] = NOT_NAMED
        if by_name and (reading := history.naming_holders(device.series)):
            # A pod bound after the reading may only share the name of the one that is meant.
            not_before = reading.not_before(history.settings)
            named = (by_name[ref] for ref in reading.pods if ref in by_name)
            if pods := tuple(pod for pod in named if pod.bound_at <= not_before):
                found[device.uuid] = DeviceAllocation(pods, len(pods), kubelet_can_pick=True)
    return found


def explain_load(
    history: LoadHistory,
    devices: Iterable[Device],
    held: Collection[str],
    unlocated: Iterable[tuple[Resource, Unlocated]],
) -> dict[str, Load]:
    """The load of each series, given the series of the devices that are known to be held."""
    loads, unexplained = {}, set()
    for device in devices:
        series = device.series
        if series not in history.busy:
            loads[series] = Load.IDLE if series in history.readings else Load.UNKNOWN
        elif series in held or device.lost:  # a lost device's last reading says nothing of now
            loads[series] = Load.HOLDER
        else:
            loads[series] = Load.OUTSIDE
            unexplained.add(series)
    for series in history.stale_load(unexplained):
        is_a_guess = history.busy[series].may_be_old_outside_use
        loads[series] = Load.STALE_OR_OUTSIDE if is_a_guess else Load.STALE
        unexplained.remove(series)
    for resource, pods in unlocated if unexplained else ():
        for series in _caused_by(pods, resource, unexplained, history):
            loads[series] = Load.REQUEST
            unexplained.remove(series)
    return loads


def _caused_by(
    pods: Unlocated, resource: Resource, busy: Collection[str], history: LoadHistory
) -> list[str]:
    """Match the oldest load with the first pod bound, which explains the most devices."""
    candidates = {device.series for device in resource.devices if device.series in busy}
    bind_times = [pod.bound_at for pod, count in pods for _ in range(min(count, len(candidates)))]
    explained: list[str] = []
    for latest, series in sorted((history.latest_bind_time_to_guess_by(s), s) for s in candidates):
        if len(explained) < len(bind_times) and bind_times[len(explained)] <= latest:
            explained.append(series)
    return explained


def note_ended(history: LoadHistory, pod: Pod, devices: Iterable[DeviceState], now: float) -> None:
    """Note the end of a pod. The devices that it was known to hold may go on showing its load."""
    held = {
        each.device.series
        for each in devices
        if pod in each.pins
        or (pod in each.allocation.pods and _may_have_caused(history, pod, each))
    }
    history.note_ended(held, len(held), now, beside_outside_use=False)


def note_ended_unlocated(
    history: LoadHistory, pod: Pod, devices: Iterable[DeviceState], count: int, now: float
) -> None:
    """Note the end of a pod whose devices were never known. Any `count` of the devices with no
    known holder may go on showing its load.

    Idle ones count too, since a short job can end before any reading shows its load.
    """
    without_holder = (each for each in devices if each.load is not Load.HOLDER)
    loads = {d.device.series: d.load for d in without_holder if _may_have_caused(history, pod, d)}
    is_beside = any(load.may_be_outside_use for load in loads.values())
    history.note_ended(loads.keys(), count, now, beside_outside_use=is_beside)


def _may_have_caused(history: LoadHistory, pod: Pod, state: DeviceState) -> bool:
    """Whether the device's load can be the pod's. It is not if the kubelet gave the pod a device
    that was in outside use already."""
    series = state.device.series
    return series not in history.busy or pod.bound_at <= history.latest_bind_time(series)
