"""The Job that serves the limit `gpupin.io/relay` on a node whose relay has been taken off.

It is made from the relay's own pod template, less all that an uninstall takes away.
"""

import hashlib

from gpupin.errors import ApiError
from gpupin.sources.kube.client import Json
from gpupin_cli.relay.nodes import KEEPER_LABELS, RelayNode, RelayNodes

FOLDER_FLAGS = ("--kubelet-dir=", "--device-plugins-dir=")
OF_THE_POD = ("serviceAccountName", "imagePullSecrets", "priorityClassName", "tolerations")
OF_THE_CONTAINER = ("image", "imagePullPolicy", "resources", "securityContext")


def create_limit_keeper(cluster: RelayNodes, node: RelayNode) -> bool:
    """False if the installed release has no such command, or none is installed."""
    daemon_set = cluster.daemon_set()
    job = daemon_set and _job(daemon_set["spec"]["template"], node)
    if not job:
        return False
    try:
        cluster.kube.create(f"/apis/batch/v1/namespaces/{cluster.namespace}/jobs", job)
    except ApiError as error:
        if error.status != 409:
            raise
    return True


def _job(template: Json, node: RelayNode) -> Json | None:
    pod, (relay,) = template["spec"], template["spec"]["containers"][:1]
    folders = [each for each in relay["args"] if each.startswith(FOLDER_FLAGS)]
    if len(folders) < len(FOLDER_FLAGS):  # the second flag came with this command
        return None
    volumes = [volume for volume in pod["volumes"] if "hostPath" in volume]
    names = {volume["name"] for volume in volumes}
    own_name = {"fieldRef": {"fieldPath": "metadata.name"}}
    container = {key: relay[key] for key in OF_THE_CONTAINER if key in relay} | {
        "name": "relay-limit",
        "args": ["serve", "relay-limit", *folders],
        "env": [{"name": "GPUPIN_POD_NAME", "valueFrom": own_name}],
        "volumeMounts": [mount for mount in relay["volumeMounts"] if mount["name"] in names],
    }
    spec = {key: pod[key] for key in OF_THE_POD if key in pod} | {
        "nodeName": node.name,
        "restartPolicy": "OnFailure",
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": volumes,
    }
    labels = template["metadata"]["labels"] | KEEPER_LABELS
    owner = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.node.metadata.uid}
    name = f"gpupin-relay-limit-{hashlib.sha256(node.name.encode()).hexdigest()[:10]}"
    return {
        "metadata": {"name": name, "labels": KEEPER_LABELS, "ownerReferences": [owner]},
        "spec": {
            "backoffLimit": 1000,  # each reboot counts
            "ttlSecondsAfterFinished": 0,
            "template": {"metadata": template["metadata"] | {"labels": labels}, "spec": spec},
        },
    }
