"""The collections that feed a directory or a ledger."""

import time

from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import ContainerGpus, Demand
from gpupin.model.cluster.suspects import Suspect, is_node_tooling, unaccounted_list
from gpupin.model.formats.device_list import MAX_POD_CHARACTERS, TOO_MUCH
from gpupin.model.state.ledger import Ledger
from gpupin.skipped import report_skipped
from gpupin.sources import dra
from gpupin.sources.kube.watch import Outline, Table
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.pods import PODS, UNFINISHED, WirePod


def nodes(directory: Directory, *, with_labels: bool = False) -> Table[WireNode]:
    def put(found: WireNode) -> None:
        node = found.to_model(with_labels=with_labels)
        for problem in node.problems:
            report_skipped("nodes", "a label or annotation", problem)
        directory.put_node(node)

    return Table(NODES, WireNode, put, directory.drop_node, directory.nodes.keys)


def slices(directory: Directory) -> Table[dra.WireSlice]:
    def put(found: dra.WireSlice) -> None:
        directory.put_slice(found.to_model())

    drop, keys = directory.drop_slice, directory.slices.keys
    return Table(dra.SLICES, dra.WireSlice, put, drop, keys, dra.OF_NVIDIA)


def device_classes(directory: Directory) -> Table[dra.WireDeviceClass]:
    def put(found: dra.WireDeviceClass) -> None:
        directory.put_device_class(found.key, found.spec.extended_resource_name)

    def drop(name: str) -> None:
        directory.put_device_class(name, None)

    names = directory.mapped_resources.keys
    return Table(dra.DEVICE_CLASSES, dra.WireDeviceClass, put, drop, names)


def to_model(pod: WirePod, ledger: Ledger) -> Pod:
    return pod.to_model(_container_gpus(pod, ledger), ledger.settings.user_label)


def _container_gpus(pod: WirePod, ledger: Ledger) -> list[ContainerGpus]:
    """With every limit that may be for GPUs: the node that tells may be seen after the pod."""
    containers = pod.container_gpus(ledger.directory.resource_names.may_be_gpu)
    # Such a pod has bypassed the webhook, and may pin devices in the lists that were not read.
    if any(TOO_MUCH in (each.variable, each.annotation) for each in containers):
        raise GpupinError(
            f"the pod's device lists add up to over {MAX_POD_CHARACTERS:,} characters"
        )
    return containers


def pods(ledger: Ledger, path: str = PODS) -> Table[WirePod]:
    def drop(uid: str) -> None:
        ledger.drop_pod(uid, time.time())

    def put(pod: WirePod) -> None:
        containers = [] if pod.finished else _container_gpus(pod, ledger)
        has_claims = pod.spec.resource_claims and not pod.finished
        if has_claims or any(each.pins or each.limits for each in containers):
            ledger.put_pod(pod.to_model(containers, ledger.settings.user_label))
        else:
            drop(pod.key)
        if pod.spec.node_name and (sees := unaccounted_list(containers)):
            suspect = Suspect(pod.to_model(containers), sees)
            if not is_node_tooling(suspect.pod):
                ledger.put_suspect(suspect)

    def put_unreadable(outline: Outline) -> None:
        """A bound pod counts as it was last seen. One that was not seen closes its node."""
        if outline.node:
            metadata, uid = outline.metadata, outline.metadata.uid
            last_seen = ledger.pod(uid)
            pod = last_seen or Pod(
                uid, metadata.namespace, metadata.name, Demand(), unreadable=True
            )
            ledger.put_pod(replace(pod, node=outline.node, bound_at=pod.bound_at or time.time()))

    query = {"fieldSelector": UNFINISHED}
    return Table(path, WirePod, put, drop, ledger.pod_uids, query, put_unreadable)


def claims(ledger: Ledger) -> Table[dra.WireClaim]:
    def drop(uid: str) -> None:
        ledger.put_claim(uid, None, time.time())

    def put(found: dra.WireClaim) -> None:
        ledger.put_claim(found.key, found.to_model(), time.time())

    return Table(dra.CLAIMS, dra.WireClaim, put, drop, ledger.claims)
