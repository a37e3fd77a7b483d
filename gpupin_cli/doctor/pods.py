"""Checks of the pods that exist already."""

from collections.abc import Iterator

from gpupin.model.reports.findings import Trouble, findings_of_waiting_pods, findings_on
from gpupin.text import some_of
from gpupin_cli.doctor.result import Result, fail, ok
from gpupin_cli.snapshot import Snapshot

REMEDIES = {
    Trouble.COLLISION: "Delete all but one of them; or, if they are meant to share, annotate them.",
    Trouble.GONE: "Delete them, and pin a device that the node has.",
    Trouble.WRONG_GPU: "See why with: gpupin relay status. Then create the pod again.",
    Trouble.MUST_BE_RECREATED: "A workload replaces its pod by itself, once that is deleted.",
}


def collisions(snapshot: Snapshot) -> Iterator[Result]:
    ledger = snapshot.ledger
    findings = [found for node in ledger.node_names() for found in findings_on(ledger, node)]
    findings += findings_of_waiting_pods(ledger)
    for found in findings:
        pods = some_of([pod.ref for pod in found.pods])
        yield fail(f"{found.summary}: {pods}", REMEDIES[found.trouble])
    if not findings:
        yield ok("no pinned device has two holders or is gone")
