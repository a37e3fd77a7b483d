"""A node with a relay on which pods compete, and what the API server tells of their evictions."""

from gpupin.model.formats import keys
from gpupin.sources.objects.nodes import NODES
from sandbox.hardware import A100, Machine
from sandbox.kubelets import LINGER_ANNOTATION
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.e2e.cluster import burst

NODE = "gpu-contested"
HERE = {"nodeSelector": {keys.HOSTNAME_LABEL: NODE}}
LINGERS = {LINGER_ANNOTATION: ""}


def relay_node(cluster, team, mode):
    machine = Machine(NODE, relay=mode).add(A100, 4)
    cluster.add(machine)
    return wait_for_its_relay(cluster, team, machine)


def wait_for_its_relay(cluster, team, machine):
    def pins_are_admitted():
        found = cluster.kube.create(f"{team.path}?dryRun=All", pod(pin=machine.uuids[0]))
        limits = found["spec"]["containers"][0]["resources"].get("limits", {})
        return machine.relay == keys.FENCE_MODE or keys.RELAY_RESOURCE in limits

    wait_for("its relay", lambda: allocatable(cluster, keys.RELAY_RESOURCE))
    wait_for("its agent", pins_are_admitted)
    return machine.uuids


def allocatable(cluster, resource):
    return int(cluster.kube.get(f"{NODES}/{NODE}")["status"]["allocatable"].get(resource, 0))


def local_volume(cluster, team, access="ReadWriteOnce"):
    """A claim on the node, bound by hand: the sandbox runs no volume controller."""
    claims = f"/api/v1/namespaces/{team.name}/persistentvolumeclaims"
    volumes, size = "/api/v1/persistentvolumes", {"storage": "1Gi"}
    here = {"key": keys.HOSTNAME_LABEL, "operator": "In", "values": [NODE]}
    spec = {
        "accessModes": [access],
        "capacity": size,
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
    }
    cluster.kube.create(volumes, {"metadata": {"name": team.name}, "spec": spec})
    cluster.cleanup.callback(cluster.kube.delete, f"{volumes}/{team.name}")
    metadata = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    spec = {"accessModes": [access], "resources": {"requests": size}}
    cluster.kube.create(claims, {"metadata": metadata, "spec": spec | {"volumeName": team.name}})
    cluster.kube.patch(f"{claims}/data/status", {"status": {"phase": "Bound"}})
    return {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


def run_all(team, *manifests):
    burst(team, manifests)
    for each in manifests:
        team.wait_until_running(each["metadata"]["name"])


def events(cluster, team, reason):
    """The pods that gpupin, and not the scheduler, has told this, each with the message."""
    path, query = f"/api/v1/namespaces/{team.name}/events", {"fieldSelector": f"reason={reason}"}
    found = (
        e for e in cluster.kube.items(path, query) if e["metadata"]["name"].startswith("gpupin.")
    )
    return {each["involvedObject"]["name"]: each["message"] for each in found}


def wait_until_told(cluster, team, name, reason):
    return wait_for(f"Event {reason}", lambda: events(cluster, team, reason).get(name))


def ending(team):
    """The grace period of each pod that is ending."""
    found = (each["metadata"] for each in team.pods())
    return {m["name"]: m["deletionGracePeriodSeconds"] for m in found if "deletionTimestamp" in m}


def leading_scheduler(cluster):
    """The pod that has the Lease."""
    (lease,) = cluster.kube.items("/apis/coordination.k8s.io/v1/namespaces/gpupin/leases")
    name = lease["spec"].get("holderIdentity", "").partition("_")[0]
    return next((each for each in cluster.release.pods("scheduler") if each.name == name), None)
