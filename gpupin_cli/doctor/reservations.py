"""Whether each GPUReservation serves its owners."""

from collections.abc import Iterator

from gpupin.model.formats.reservation import SERVES_REQUESTS, Phase
from gpupin.model.reports.pauses import workload_of
from gpupin.model.waiting.notices import strangers
from gpupin.text import some_of
from gpupin_cli.doctor.result import Result, fail, ok, warn
from gpupin_cli.snapshot import Snapshot


def reservations(snapshot: Snapshot) -> Iterator[Result]:
    if known := snapshot.ledger.directory.reservations.by_name:
        results = [*_of_each(snapshot), *_bypassed(snapshot)]
        yield from results or [ok(f"every reservation is satisfied: {some_of(known)}")]


def _of_each(snapshot: Snapshot) -> Iterator[Result]:
    installation = snapshot.installation
    namespaces = {*installation.modes(), *installation.exempt_namespaces}
    for name, each in sorted(snapshot.ledger.directory.reservations.by_name.items()):
        status, edit = each.status, f"Change it with: kubectl edit gpureservation {name}"
        is_late = status.end is not None and status.end.timestamp() < snapshot.view.now - 60
        if status.observed_generation != each.generation or (is_late and status.is_in_force):
            finding = f"the status of reservation {name} is out of date, so no extender keeps it"
            yield fail(finding, "See to gpupin's scheduler. An earlier release keeps none.")
        if status.phase == Phase.ENDED:
            continue
        if shortfall := status.shortfall():
            level = fail if status.phase == Phase.ACTIVE else warn
            yield level(f"reservation {name} is not satisfied. {shortfall.message}", edit)
        if pins_only := status.shortfall(SERVES_REQUESTS):
            yield warn(f"requests cannot use all of reservation {name}", pins_only.message)
        if unknown := set(each.spec.namespaces) - namespaces:
            yield warn(f"reservation {name} is for {some_of(unknown)}, which does not exist", edit)


def _bypassed(snapshot: Snapshot) -> Iterator[Result]:
    found = strangers(snapshot.ledger, snapshot.installation.exempt_namespaces)
    workloads = {
        (workload_of(pod) if pod.owner else f"pod {pod.ref}", reservation.name)
        for pod, reservation, is_certain in found
        if is_certain and pod.bypasses_extender
    }
    for workload, name in sorted(workloads):
        yield warn(
            f"{workload} is on GPUs of reservation {name}, and does not come through gpupin",
            "Remove its schedulerName, or keep it off that node. Each new pod gets a new notice.",
        )
