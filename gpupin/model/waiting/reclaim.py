"""Which pods are past their namespace's limits. When in doubt, a pod is at work."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.plans import EvictionReason, notice_key
from gpupin.model.formats.reclaim import Limits
from gpupin.model.state.ledger import Ledger

# The series of those devices that readings prove unused throughout the last so many seconds.
FindUnused = Callable[[Collection[Device], float], Set[str]]


class Overdue(NamedTuple):
    pod: Pod
    reason: EvictionReason
    limit: float

    @property
    def key(self) -> str:
        return notice_key(self.pod.uid, self.reason)


def overtime_pods(ledger: Ledger, limits: Mapping[str, Limits], now: float) -> Iterator[Overdue]:
    for pod in _subject_to(ledger, limits):
        if (limit := limits[pod.namespace].after) and has_run_for(pod, limit, now):
            yield Overdue(pod, EvictionReason.OVERTIME, limit)


def unused_pods(
    ledger: Ledger, limits: Mapping[str, Limits], now: float, find_unused: FindUnused
) -> Iterator[Overdue]:
    by_limit: dict[float, list[Pod]] = {}
    for pod in _subject_to(ledger, limits):
        if limit := limits[pod.namespace].unused_after:
            by_limit.setdefault(limit, []).append(pod)
    for limit, pods in by_limit.items():
        found = unused_for(ledger, pods, limit, now, find_unused)
        yield from (Overdue(pod, EvictionReason.UNUSED, limit) for pod in found)


def unused_for(
    ledger: Ledger, pods: Collection[Pod], seconds: float, now: float, find_unused: FindUnused
) -> list[Pod]:
    """Those of the pods that have used no GPU for so long, nor has any other pod of their job."""
    members: dict[tuple[str, str], list[Pod]] = {_job_of(pod): [] for pod in pods}
    for other in ledger.placed_pods():
        members.get(_job_of(other), []).append(other)
    devices = {job: _if_quiet_now(ledger, found, seconds, now) for job, found in members.items()}
    asked = {device for found in devices.values() for device in found}
    unused = find_unused(asked, seconds) if asked else set()
    idle = {
        job for job, found in devices.items() if found and all(d.series in unused for d in found)
    }
    return [pod for pod in pods if _job_of(pod) in idle]


def has_run_for(pod: Pod, seconds: float, now: float) -> bool:
    return pod.running_since is not None and now - pod.running_since >= seconds


def _subject_to(ledger: Ledger, limits: Mapping[str, Limits]) -> Iterator[Pod]:
    """Nobody is evicted for the devices of claims, and a NIC is no GPU."""
    is_gpu = ledger.directory.is_gpu_resource
    for pod in ledger.placed_pods() if limits else ():
        if pod.namespace not in limits or pod.demand.has_claims:
            continue
        if pod.demand.pins or any(is_gpu(name) for name, _ in pod.demand.requested):
            yield pod


def _job_of(pod: Pod) -> tuple[str, str]:
    return pod.namespace, pod.job or pod.uid


def _if_quiet_now(ledger: Ledger, pods: Iterable[Pod], seconds: float, now: float) -> list[Device]:
    """All of the pods' devices, or none if it needs no look at the past to rule the pods out."""
    devices = []
    for pod in pods:
        known = _known_devices(ledger, pod) if has_run_for(pod, seconds, now) else []
        readings = filter(None, (ledger.readings(pod.node or "").get(d.series) for d in known))
        if not known or any((r.percent or 0) > ledger.settings.busy_percent for r in readings):
            return []
        devices += known
    return devices


def _known_devices(ledger: Ledger, pod: Pod) -> list[Device]:
    """None at all, unless every one is known."""
    if (state := ledger.state(pod.node or "")) is None:
        return []
    unlocated = (other for found in state.resources.values() for other, _ in found.unlocated_pods)
    held = {
        u: d.device for u, d in state.devices.items() if any(p.uid == pod.uid for p in d.holders)
    }
    is_known = held.keys() >= set(pod.demand.pins) and all(p.uid != pod.uid for p in unlocated)
    return list(held.values()) if is_known else []
