"""Checks for what an uninstall, or a change of routing, has left behind."""

from collections.abc import Iterator

from certs.managed import WEBHOOK_CONFIGURATIONS
from gpupin.model.formats import keys
from gpupin.sources.objects.pods import PODS, UNFINISHED
from gpupin.text import some_of
from gpupin_cli.doctor.result import Result, fail, ok, warn
from gpupin_cli.relay.nodes import KEEPER_LABELS, is_ready
from gpupin_cli.schedulers import never_scheduled_because
from gpupin_cli.snapshot import Snapshot


def absence(snapshot: Snapshot) -> Iterator[Result]:
    namespace = snapshot.installation.namespace
    if any(snapshot.kube.find(f"{path}/gpupin") for path in WEBHOOK_CONFIGURATIONS):
        yield fail(
            f"gpupin is gone from namespace {namespace}, but its webhook is still registered, "
            "so GPU pods cannot be created",
            "Install it again, or: kubectl delete "
            "mutatingwebhookconfiguration,validatingwebhookconfiguration gpupin",
        )
    else:
        yield ok("gpupin is not installed; checking what it would find")


def waiting_pods(snapshot: Snapshot) -> Iterator[Result]:
    by_cause: dict[str, list[str]] = {}
    for pod in snapshot.kube.items(PODS, {"fieldSelector": f"spec.nodeName=,{UNFINISHED}"}):
        if cause := never_scheduled_because(snapshot, pod):
            by_cause.setdefault(cause, []).append("{namespace}/{name}".format_map(pod["metadata"]))
    for cause, names in by_cause.items():
        namespace, _, name = min(names).partition("/")
        yield fail(
            f"pods will stay Pending for ever, as each {cause}: {some_of(names)}",
            f"That cannot be edited, so delete each: kubectl -n {namespace} delete pod {name}. "
            "Its workload then replaces it; create a bare pod again from its own manifest.",
        )


def unserved_limits(snapshot: Snapshot) -> Iterator[Result]:
    ledger = snapshot.ledger
    without_relay = {name for name, node in ledger.directory.nodes.items() if not node.relay_label}
    pods = [p for p in ledger.pods() if p.demand.pins_by_plugin and p.node in without_relay]
    selector = {"labelSelector": ",".join(f"{k}={v}" for k, v in KEEPER_LABELS.items())}
    keepers = filter(is_ready, snapshot.kube.items(PODS, selector) if pods else ())
    served = {keeper["spec"].get("nodeName") for keeper in keepers}
    if unserved := [pod for pod in pods if pod.node not in served]:
        remedy = "Create those pods again."
        if snapshot.installation.exists:
            remedy = f"Have a Job serve it with: gpupin relay disable {unserved[0].node}"
        yield fail(
            f"these pods' containers cannot restart, since nothing on their node serves their "
            f"limit {keys.RELAY_RESOURCE}: {some_of([pod.ref for pod in unserved])}",
            remedy,
        )


def templates(snapshot: Snapshot) -> Iterator[Result]:
    for workload in snapshot.workloads:
        if cause := never_scheduled_because(snapshot, workload.template, is_admitted=False):
            yield warn(
                f"new pods of {workload.ref} would stay Pending, as its template {cause}",
                "Remove that from the template: gpupin routes GPU pods by itself.",
            )
