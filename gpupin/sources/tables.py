"""The collections that feed a directory or a ledger."""

import time

from gpupin.model.directory import Directory
from gpupin.model.ledger import Ledger
from gpupin.model.pods import Pod
from gpupin.model.requests import Demand
from gpupin.sources import dra
from gpupin.sources.nodes import NODES, WireNode
from gpupin.sources.pods import PODS, UNFINISHED, WirePod
from gpupin.sources.watch import Table


def nodes(directory: Directory, *, with_labels: bool = False) -> Table[WireNode]:
    def put(node: WireNode) -> None:
        directory.put_node(node.to_model(with_labels=with_labels))

    return Table(NODES, WireNode, put, directory.drop_node, directory.nodes.keys)


def slices(directory: Directory) -> Table[dra.WireSlice]:
    def put(found: dra.WireSlice) -> None:
        directory.put_slice(found.to_model())

    drop, keys = directory.drop_slice, directory.slices.keys
    return Table(dra.SLICES, dra.WireSlice, put, drop, keys, dra.OF_NVIDIA)


def to_model(pod: WirePod, ledger: Ledger) -> Pod:
    return pod.to_model(_demand(pod, ledger))


def _demand(pod: WirePod, ledger: Ledger) -> Demand:
    """With every limit that may be for GPUs: the node that tells may be seen after the pod."""
    return pod.demand(ledger.directory.resource_names.may_be_gpu)


def pods(ledger: Ledger, path: str = PODS) -> Table[WirePod]:
    def drop(uid: str) -> None:
        ledger.drop_pod(uid, time.time())

    def put(pod: WirePod) -> None:
        if not pod.finished and (demand := _demand(pod, ledger)):
            ledger.put_pod(pod.to_model(demand))
        else:
            drop(pod.key)

    return Table(path, WirePod, put, drop, ledger.pod_uids, {"fieldSelector": UNFINISHED})


def claims(ledger: Ledger) -> Table[dra.WireClaim]:
    def drop(uid: str) -> None:
        ledger.put_claim(uid, None, time.time())

    def put(found: dra.WireClaim) -> None:
        claim = found.to_model()
        ledger.put_claim(claim.uid, claim if claim.devices else None, time.time())

    return Table(dra.CLAIMS, dra.WireClaim, put, drop, ledger.claims.by_uid.keys)
