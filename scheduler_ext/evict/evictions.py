"""The calls that end a victim."""

from datetime import UTC, datetime

import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.plans import EvictionReason
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import Victim
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.evictions import delete_options, eviction_of, path_of
from gpupin.sources.objects.reservations import RESERVATIONS, WireReservation
from scheduler_ext.bind.catch_up import CatchUp
from scheduler_ext.bind.term import TERM_ANNOTATION

TIMEOUT_SECONDS = 4
REFUSED_BY_A_BUDGET = (429, 500)  # by one, and because the pod has several
STRATEGIC_MERGE = "application/strategic-merge-patch+json"


def evict(kube: Kube, victim: Victim, term: int | None, *, dry_run: bool = False) -> None:
    """The API server checks the pod's disruption budget, and gives it its grace period."""
    annotations = {TERM_ANNOTATION: str(term)} if term else {}
    eviction = eviction_of(victim, _grace_seconds(victim), annotations)
    query = {"dryRun": "All"} if dry_run else None
    kube.create(f"{path_of(victim)}/eviction", eviction, query, TIMEOUT_SECONDS)


def end(kube: Kube, catch_up: CatchUp, victim: Victim, term: int | None) -> None:
    """Evicts the pod, or deletes it if a budget is in the way that does not protect it."""
    try:
        evict(kube, victim, term)
    except ApiError as error:
        if victim.is_protected or error.status not in REFUSED_BY_A_BUDGET:
            raise
        if not catch_up.is_running(term):  # a deletion cannot carry the term
            raise ApiError(403, "another gpupin extender has taken over") from error
        # As an eviction does, so that a Job's pod failure policy can tell that this was no failure.
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "EvictionByGpupin",
            "message": f"Another pod needs this pod's GPUs. The reason is {victim.reason}.",
            "lastTransitionTime": datetime.now(UTC).replace(microsecond=0),
        }
        patch = {"metadata": {"uid": victim.uid}, "status": {"conditions": [condition]}}
        kube.patch(f"{path_of(victim)}/status", patch, STRATEGIC_MERGE)
        kube.delete(
            path_of(victim), delete_options(victim, _grace_seconds(victim)), TIMEOUT_SECONDS
        )


def require_current_reservations(kube: Kube, ledger: Ledger, pod: Pod, node: str) -> None:
    """Raises if one of the pod's on that node has been edited or deleted, and the watch is late."""
    state, known = ledger.state(node), ledger.directory.reservations.by_name
    for reserved in state.node.reservations if state else ():
        if reserved.is_for(pod.namespace) and (ours := known.get(reserved.name or "")):
            found = kube.find(f"{RESERVATIONS}/{ours.name}", TIMEOUT_SECONDS)
            actual = found and msgspec.convert(found, WireReservation).to_model()
            if actual != ours or ours.status.observed_generation != ours.generation:
                raise GpupinError(f"reservation {ours.name} has just changed")


def _grace_seconds(victim: Victim) -> int | None:
    return None if victim.reason is EvictionReason.PRIORITY else victim.grace_seconds
