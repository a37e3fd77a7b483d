"""Why nobody is evicted for a pod whose last preemption was in vain."""

from collections.abc import Callable

from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.period import timestamp
from gpupin.model.formats.plans import Pause
from gpupin.model.state.ledger import Ledger


def why_paused(ledger: Ledger, pause: Pause, may_see: Callable[[str], bool]) -> str:
    outcome, pod = "but another pod took their GPUs", bypassing_taker(ledger, pause)
    if pause.taken_by is None:
        outcome = "and it did not start"
    elif pod and may_see(pod.namespace):
        outcome = f"but a pod of {workload_of(pod)}, which bypasses gpupin, took their GPUs"
    where = "" if pause.was_outranked else ", where the scheduler shows that only GPUs stop it"
    again = f"It may evict again from {timestamp(pause.until)}{where}"
    return f"pods were evicted for it, {outcome}. {again}"


def bypassing_taker(ledger: Ledger, pause: Pause) -> Pod | None:
    """The pod that took the devices, if a controller has made it and no hold can stop it."""
    pod = ledger.placed_pod(pause.taken_by or "")
    return pod if pod and pod.owner and pod.bypasses_extender else None


def workload_of(pod: Pod) -> str:
    kind, _, name = (pod.owner or "").partition("/")
    return f"{kind} {pod.namespace}/{name}"
