"""Checks of gpupin's own parts."""

import base64
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from cryptography import x509

from certs.managed import WEBHOOK_CONFIGURATIONS
from gpupin.errors import ApiError
from gpupin.model import keys
from gpupin.model.allocate import allocate
from gpupin.model.allocate.availability import why_not_pinnable
from gpupin.model.assignment import Assignment
from gpupin.settings import Routing
from gpupin.sources.kube import Json
from gpupin.sources.pods import PODS, UNFINISHED, WirePod, pods_in
from gpupin.sources.watch import Table
from gpupin_cli.checks.result import Result, fail, ok, some_of, warn
from gpupin_cli.snapshot import Snapshot

EXPIRY_WARNING = timedelta(days=7)
LEASE_MARGIN = timedelta(seconds=30)


def workloads(snapshot: Snapshot) -> Iterator[Result]:
    namespace = snapshot.flags["install_namespace"]
    ours = {"labelSelector": "app.kubernetes.io/name=gpupin"}
    for kind in ("deployments", "daemonsets"):
        for found in snapshot.kube.items(f"/apis/apps/v1/namespaces/{namespace}/{kind}", ours):
            name, status = found["metadata"]["name"], found["status"]
            ready = status.get("readyReplicas") or status.get("numberReady") or 0
            wanted = found["spec"].get("replicas", status.get("desiredNumberScheduled", 0))
            if name == "gpupin-relay" and not wanted:  # it runs only on labelled nodes
                continue
            finding = f"{name} has {ready} of {wanted} pods ready"
            if ready and ready >= wanted:
                yield ok(finding)
            else:
                remedy = f"See why with: kubectl -n {namespace} logs {kind}/{name} --all-containers"
                yield (warn if ready else fail)(finding, remedy)


def certificates(snapshot: Snapshot) -> Iterator[Result]:
    configurations = [snapshot.kube.find(f"{path}/gpupin") for path in WEBHOOK_CONFIGURATIONS]
    if not all(configurations):
        yield fail("the webhook is turned off", "Turn it on again with helm upgrade.")
        return
    webhooks = [webhook for found in configurations if found for webhook in found["webhooks"]]
    remedy = (
        "gpupin-webhook or cert-manager renews it; see their logs. Else set certificates.caBundle."
    )
    try:
        expiry = min(_last_expiry(webhook["clientConfig"]) for webhook in webhooks)
    except ValueError:
        yield fail("the webhook's caBundle is missing or unreadable", remedy)
        return
    left = expiry - datetime.now(UTC)
    finding = f"the webhook's CA is valid until {expiry:%Y-%m-%d %H:%M} UTC"
    yield (
        ok(finding)
        if left > EXPIRY_WARNING
        else (warn if left.days >= 0 else fail)(finding, remedy)
    )


def _last_expiry(client_config: Json) -> datetime:
    bundle = x509.load_pem_x509_certificates(base64.b64decode(client_config.get("caBundle", "")))
    return max(certificate.not_valid_after_utc for certificate in bundle)


def dry_run(snapshot: Snapshot) -> Iterator[Result]:
    """Proves the whole path: match conditions, Service, certificate and the webhook's view."""
    namespace, directory = snapshot.namespace, snapshot.ledger.directory
    pinnable = (
        device.uuid
        for node in directory.nodes.values()
        for device in node.devices.values()
        if directory.pinnable_on(device.uuid) == [node]
        and not why_not_pinnable(node, device, namespace)
    )
    uuid = next(pinnable, None)
    if uuid is None:
        yield warn("no device can be pinned, so no pin was tried", "Mend the nodes' labels first.")
        return
    try:
        pod = snapshot.kube.create(pods_in(namespace), _probe(uuid), {"dryRun": "All"}, timeout=30)
    except ApiError as error:
        remedy = "Check gpupin-webhook's logs, and that the API server can reach its port."
        yield fail(f"a dry-run pin in namespace {namespace} failed: {error}", remedy)
        return
    if {keys.LOCK_LABEL + uuid, keys.CLAIMS_LABEL} & set(pod["metadata"].get("labels") or ()):
        yield ok(f"a dry-run pin of {uuid} in namespace {namespace} was checked and locked")
    else:
        remedy = "If that namespace is exempt or off, name another with -n."
        yield fail(f"a dry-run pin in namespace {namespace} bypassed the webhook", remedy)


def _probe(uuid: str) -> Json:
    """A pod that the strictest Pod Security level and a CPU and memory quota let through."""
    container = {
        "name": "probe",
        "image": "never-pulled",
        "env": [{"name": keys.VISIBLE_DEVICES, "value": uuid}],
        "resources": {"limits": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {"metadata": {"generateName": "gpupin-doctor-"}, "spec": {"containers": [container]}}


def scheduler(snapshot: Snapshot) -> Iterator[Result]:
    routing, namespace = snapshot.flags["routing"], snapshot.flags["install_namespace"]
    if routing is Routing.DEDICATED:
        path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/gpupin-scheduler"
        lease = (snapshot.kube.find(path) or {}).get("spec", {})
        renewed = lease.get("holderIdentity") and datetime.fromisoformat(lease["renewTime"])
        if renewed and datetime.now(UTC) - renewed < LEASE_MARGIN:
            yield ok("scheduler gpupin has a leader")
        else:
            remedy = f"See why with: kubectl -n {namespace} logs deployments/gpupin-scheduler"
            yield fail("scheduler gpupin has no leader, so GPU pods stay Pending", remedy)
    elif routing is Routing.DEFAULT_SCHEDULER:
        yield _default_scheduler(snapshot)
    else:
        yield ok("routing is none, so there is no scheduler to check")


def _default_scheduler(snapshot: Snapshot) -> Result:
    """Without the extender, the scheduler places no pod that has the limit gpupin.io/managed."""
    uids: set[str] = set()

    def note(pod: WirePod) -> None:
        if pod.has_limit(keys.MANAGED_RESOURCE):
            uids.add(pod.key)

    Table(PODS, WirePod, note, uids.discard, list, {"fieldSelector": UNFINISHED}).load(
        snapshot.kube
    )
    ledger, states = snapshot.ledger, list(snapshot.view.states())
    last_bound = max((p.bound_at for p in ledger.placed.values() if p.uid in uids), default=0)
    overlooked = [
        pod.ref
        for pod in ledger.pending.values()
        if pod.uid in uids and pod.unschedulable and pod.created_at > last_bound
        if any(isinstance(allocate(state, pod), Assignment) for state in states)
    ]
    if not overlooked:
        return ok("no waiting pod shows that the cluster's scheduler lacks the extender")
    # Once some pod has been placed, a lack of CPU or memory is the likelier cause.
    return (warn if last_bound else fail)(
        "it seems that the cluster's scheduler does not call the extender, since there are GPUs "
        f"for pods that stay Pending: {some_of(overlooked)}",
        "If kubectl describe pod gives no other cause, add to the scheduler's configuration: "
        "gpupin scheduler-config --routing default-scheduler",
    )
