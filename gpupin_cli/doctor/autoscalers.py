"""Checks for Cluster Autoscaler and Karpenter, neither of which asks an extender."""

from collections.abc import Iterator

from gpupin.settings import Routing
from gpupin.sources.objects.nodes import NODES
from gpupin.text import some_of
from gpupin_cli.doctor.result import Result, ok, warn
from gpupin_cli.snapshot import Snapshot

CLUSTER_AUTOSCALER, KARPENTER = "Cluster Autoscaler", "Karpenter"
STATUS = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"
NODE_POOL_LABEL = "karpenter.sh/nodepool"
KEEPS_THE_NODE = {
    CLUSTER_AUTOSCALER: "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    KARPENTER: "karpenter.sh/do-not-disrupt",
}


def autoscalers(snapshot: Snapshot) -> Iterator[Result]:
    for name, nodes in _nodes_by_autoscaler(snapshot).items():
        results = [*_routing(snapshot, name), *_removable(snapshot, name, nodes)]
        yield from results or [ok(f"{name} runs, and nothing here is known to be in its way")]


def _nodes_by_autoscaler(snapshot: Snapshot) -> dict[str, set[str]]:
    """Nothing tells which nodes are in Cluster Autoscaler's groups, so any may be."""
    kube, nodes = snapshot.kube, snapshot.ledger.directory.nodes
    in_pools = {name for name, node in nodes.items() if NODE_POOL_LABEL in node.labels}
    found = {KARPENTER: in_pools} if in_pools or kube.find("/apis/karpenter.sh") else {}
    named = {"labelSelector": "app.kubernetes.io/instance=cluster-autoscaler"}
    if kube.find(STATUS) or kube.items("/apis/apps/v1/deployments", named):
        found[CLUSTER_AUTOSCALER] = nodes.keys() - in_pools
    return found


def _routing(snapshot: Snapshot, autoscaler: str) -> Iterator[Result]:
    if snapshot.flags["routing"] is Routing.DEFAULT_SCHEDULER:
        yield warn(
            f"{autoscaler} adds no node for any GPU pod, since routing default-scheduler gives "
            "those a limit that no node has",
            "Set routing=dedicated.",
        )


def _removable(snapshot: Snapshot, autoscaler: str, nodes: set[str]) -> Iterator[Result]:
    annotation = KEEPS_THE_NODE[autoscaler]

    def is_kept(name: str) -> bool:
        found = snapshot.kube.find(f"{NODES}/{name}") or {"metadata": {}}
        return bool((found["metadata"].get("annotations") or {}).get(annotation) == "true")

    reserved = snapshot.ledger.directory.reserved_nodes
    in_use = (
        s.node.name for s in snapshot.view.states() if s.outside_use or s.node.name in reserved
    )
    if removable := [name for name in in_use if name in nodes and not is_kept(name)]:
        yield warn(
            f"{autoscaler} sees neither reservations nor outside use, and may remove these nodes "
            f"as empty: {some_of(removable)}",
            f"Keep each with: kubectl annotate node {min(removable)} {annotation}=true",
        )
