"""The pods of NVIDIA's device plugin, as the GPU Operator or the plugin's own chart makes them."""

from pathlib import PurePosixPath

from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json


def plugin_container(pod: Json) -> Json | None:
    """Known by its name: the chart gives its other DaemonSets' pods the same labels."""
    owners = pod["metadata"].get("ownerReferences") or ()
    if not any(owner["kind"] == "DaemonSet" for owner in owners):
        return None
    return next((c for c in pod["spec"]["containers"] if c["name"] in keys.PLUGIN_CONTAINERS), None)


def target_node(pod: Json) -> str | None:
    """Until it is bound, a DaemonSet's pod names its node only in its affinity."""
    match pod["spec"]:
        case {"nodeName": str(node)} if node:
            return node
        case {
            "affinity": {
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {
                        "nodeSelectorTerms": [
                            {"matchFields": [{"operator": "In", "values": [str(node)]}]},
                            *_,
                        ]
                    }
                }
            }
        }:
            return node
    return None


def relay_socket(container: Json) -> str | None:
    """The relay's socket as this container would see it."""
    mounts = (PurePosixPath(mount["mountPath"]) for mount in container.get("volumeMounts") or ())
    folder = next((mount for mount in mounts if mount.name == "device-plugins"), None)
    return str(folder / keys.RELAY_SOCKET) if folder else None


def registers_with_relay(pod: Json) -> bool:
    variables = (plugin_container(pod) or {}).get("env") or ()
    return any(
        variable["name"] == keys.KUBELET_SOCKET
        and variable.get("value", "").endswith(f"/{keys.RELAY_SOCKET}")
        for variable in variables
    )
