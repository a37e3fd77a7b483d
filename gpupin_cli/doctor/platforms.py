"""What kind of machine a node is."""

from gpupin.model.cluster.nodes import Node
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.meta import Object, Wire
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.nodes import NODES
from gpupin_cli.snapshot import Snapshot

GKE_ACCELERATOR = "cloud.google.com/gke-accelerator"


def gpu_nodes(snapshot: Snapshot) -> list[Node]:
    """Those whose GPUs are for pods."""
    nodes = snapshot.ledger.directory.nodes.values()
    return [node for node in nodes if _has_gpus(node) and not keys.is_for_vms(node.labels)]


def is_stock_gke(node: Node) -> bool:
    """Google's device plugin mounts the devices itself, with no NVIDIA container toolkit."""
    has_toolkit = node.labels.get("nvidia.com/gpu.deploy.container-toolkit") == "true"
    return GKE_ACCELERATOR in node.labels and not has_toolkit


class _NodeInfo(Wire):
    os_image: str = ""


class _Status(Wire):
    node_info: _NodeInfo | None = None


class _NodeSystem(Object):
    status: _Status | None = None


def runs_bottlerocket(kube: Kube) -> set[str]:
    names = set()

    def note(node: _NodeSystem) -> None:
        info = node.status and node.status.node_info
        if info and info.os_image.startswith("Bottlerocket"):
            names.add(node.key)

    Table(NODES, _NodeSystem, note, names.discard, list).load(kube)
    return names


def _has_gpus(node: Node) -> bool:
    is_labelled = node.labels.get("nvidia.com/gpu.present") == "true"
    return bool(node.offers or node.devices or node.product or is_labelled)
