"""Checks of gpupin's own parts."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from gpupin.errors import ApiError
from gpupin.model.allocate import allocate
from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.availability import why_not_pinnable
from gpupin.model.cluster.pods import new_pod
from gpupin.model.cluster.requests import Demand
from gpupin.model.formats import keys
from gpupin.settings import Routing
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.pods import PODS, UNFINISHED, WirePod, pods_in
from gpupin.text import quoted, some_of
from gpupin_cli.doctor.admission import Judge
from gpupin_cli.doctor.result import Result, fail, ok, warn
from gpupin_cli.snapshot import Snapshot
from webhook.admission import Mode

OURS = {"labelSelector": "app.kubernetes.io/name=gpupin"}
CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
# What the strictest Pod Security level asks of a container.
RESTRICTED = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
LEASE_MARGIN = timedelta(seconds=30)


def images(snapshot: Snapshot) -> Iterator[Result]:
    pods_by_image: dict[str, set[str]] = {}
    reasons: dict[str, str] = {}
    for pod in _own_pods(snapshot):
        for container in pod["status"].get("containerStatuses") or ():
            waiting = container.get("state", {}).get("waiting") or {}
            if waiting.get("reason") in CANNOT_PULL:
                pods_by_image.setdefault(container["image"], set()).add(pod["metadata"]["name"])
                reasons[container["image"]] = waiting.get("message") or waiting["reason"]
    for image, pods in pods_by_image.items():
        value = "scheduler.image" if "kube-scheduler" in image else "image"
        yield fail(
            f"image {image} cannot be pulled for {some_of(pods)}: {quoted(reasons[image], 200)}",
            f"Push it to a registry that the nodes can reach, and set the chart's {value}. "
            "A private registry needs image.pullSecrets too.",
        )


def workloads(snapshot: Snapshot) -> Iterator[Result]:
    namespace = snapshot.installation.namespace
    for kind in ("deployments", "daemonsets"):
        for found in snapshot.kube.items(f"/apis/apps/v1/namespaces/{namespace}/{kind}", OURS):
            name, status = found["metadata"]["name"], found["status"]
            ready = status.get("readyReplicas") or status.get("numberReady") or 0
            wanted = found["spec"].get("replicas", status.get("desiredNumberScheduled", 0))
            if name == "gpupin-relay" and not wanted:  # it runs only on labelled nodes
                continue
            if name == "gpupin-agent":
                wanted -= _agents_without_nvml(snapshot)
            finding = f"{name} has {ready} of {wanted} pods ready"
            if ready and ready >= wanted:
                yield ok(finding)
            else:
                remedy = f"See why with: kubectl -n {namespace} logs {kind}/{name} --all-containers"
                yield (warn if ready else fail)(finding, remedy)


def _own_pods(snapshot: Snapshot) -> list[Json]:
    return snapshot.kube.items(pods_in(snapshot.installation.namespace), OURS)


def _agents_without_nvml(snapshot: Snapshot) -> int:
    """Those on nodes that pass their GPUs to virtual machines, which never get ready."""
    nodes = snapshot.ledger.directory.nodes
    hosts = {name for name, node in nodes.items() if keys.is_for_vms(node.labels)}
    return sum(
        pod["spec"].get("nodeName") in hosts
        and pod["metadata"]["labels"].items() >= keys.component_labels("agent").items()
        for pod in (_own_pods(snapshot) if hosts else ())
    )


def dry_run(snapshot: Snapshot) -> Iterator[Result]:
    """Proves the whole path: match conditions, Service, certificate and the webhook's view."""
    namespace, directory = _checked_namespace(snapshot), snapshot.ledger.directory
    if namespace is None:
        yield warn(
            "gpupin is off in every namespace, so no pod is checked, and no pin was tried",
            f"To begin: kubectl label namespace NAME {keys.MODE}=warn --overwrite",
        )
        return
    pinnable = (
        device.uuid
        for node in directory.nodes.values()
        for device in node.devices.values()
        if directory.pinnable_on(device.uuid) == [node]
        and not why_not_pinnable(node, device, new_pod(Demand(), namespace=namespace))
    )
    uuid = next(pinnable, None)
    if uuid is None:
        yield warn("no device can be pinned, so no pin was tried", "Mend the nodes' labels first.")
        return
    try:
        pod = snapshot.kube.create(pods_in(namespace), _probe(uuid), {"dryRun": "All"}, timeout=30)
    except ApiError as error:
        expected = Judge(snapshot).refusals(_probe(uuid), namespace)  # by its label or its quota
        if expected and expected[0].cause in str(error):
            yield ok(f"a dry-run pin was checked, and rightly refused: {expected[0].cause}")
            return
        remedy = "Check gpupin-webhook's logs, and that the API server can reach its port."
        yield fail(f"a dry-run pin in namespace {namespace} failed: {error}", remedy)
        return
    if {keys.LOCK_LABEL + uuid, keys.CLAIMS_LABEL} & set(pod["metadata"].get("labels") or ()):
        yield ok(f"a dry-run pin of {uuid} in namespace {namespace} was checked and locked")
    else:
        remedy = "If the webhook has been turned off, `helm upgrade` turns it on again."
        yield fail(f"a dry-run pin in namespace {namespace} bypassed the webhook", remedy)


def _checked_namespace(snapshot: Snapshot) -> str | None:
    """The user's own, unless the webhook is not called for that."""
    if snapshot.installation.policy_of(snapshot.namespace).mode is not Mode.OFF:
        return snapshot.namespace
    modes = snapshot.installation.modes()
    return min((name for name, mode in modes.items() if mode is not Mode.OFF), default=None)


def _probe(uuid: str) -> Json:
    """A pod that the strictest Pod Security level and a CPU and memory quota let through."""
    container = {
        "name": "probe",
        "image": "never-pulled",
        "env": [{"name": keys.VISIBLE_DEVICES, "value": uuid}],
        "resources": {"limits": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": RESTRICTED,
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
        elif not any(map(_elects_a_leader, _own_pods(snapshot))) and _is_ready(snapshot):
            yield ok("scheduler gpupin runs, with no leader election")
        else:
            remedy = f"See why with: kubectl -n {namespace} logs deployments/gpupin-scheduler"
            yield fail("scheduler gpupin has no leader, so GPU pods stay Pending", remedy)
    elif routing is Routing.DEFAULT_SCHEDULER:
        yield _default_scheduler(snapshot)
    else:
        yield ok("routing is none, so there is no scheduler to check")


def _elects_a_leader(pod: Json) -> bool:
    arguments = (each for c in pod["spec"]["containers"] for each in c.get("args") or ())
    return any(each.startswith("--scheduler-lease") for each in arguments)


def _is_ready(snapshot: Snapshot) -> bool:
    path = f"/apis/apps/v1/namespaces/{snapshot.installation.namespace}/deployments"
    return bool(
        (snapshot.kube.find(f"{path}/gpupin-scheduler") or {})
        .get("status", {})
        .get("readyReplicas")
    )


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
    last_bound = max((p.bound_at for p in ledger.pods() if p.uid in uids), default=0)
    overlooked = [
        pod.ref
        for pod in ledger.waiting_pods()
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
