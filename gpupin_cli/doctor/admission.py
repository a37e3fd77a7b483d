"""What the webhook would say of the workloads and pods that exist already."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.nodes import Node
from gpupin.model.formats.device_list import Kind
from gpupin.settings import AdmissionSettings
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.nesting import decode
from gpupin.sources.kube.watch import Outline
from gpupin.sources.objects.pods import PODS, UNFINISHED, WirePod
from gpupin.sources.objects.selection import ruled_out_by
from gpupin.text import quoted
from gpupin_cli.doctor.pins import owner_of
from gpupin_cli.doctor.result import Result, ok, warn
from gpupin_cli.options import settings
from gpupin_cli.snapshot import Snapshot
from webhook.admission import Objection
from webhook.decide import decide
from webhook.nearest import DeviceIndex

DEVICE_ANNOTATIONS = ("gpupin.io/", "nvidia.com/", "cdi.k8s.io/")


def refusable(snapshot: Snapshot) -> Iterator[Result]:
    """A workload that is reported stands for its pods."""
    judge, results, reported = Judge(snapshot), list[Result](), set[str]()
    for workload in snapshot.workloads:
        if not workload.is_device_plugin:
            for cause, remedy, _ in judge.refusals(workload.template, workload.namespace):
                finding = f"new pods of {workload.ref} would be refused: {cause}"
                results.append(warn(finding, remedy))
                reported.add(workload.ref)

    def judge_pod(raw: msgspec.Raw) -> Iterator[Result]:
        wire = decode(raw, WirePod)
        if _concerns_gpus(wire) and owner_of(pod := wire.to_model()) not in reported:
            for cause, remedy, _ in judge.refusals(decode(raw, Json), pod.namespace):
                yield warn(f"pod {pod.ref} would be refused if created now: {cause}", remedy)

    for page in snapshot.kube.pages(PODS, {"fieldSelector": UNFINISHED}):
        for raw in page.items or ():
            try:
                results += judge_pod(raw)
            except Exception as error:  # it must not hide the findings on other pods
                finding = f"pod {decode(raw, Outline).ref} cannot be read: {quoted(str(error))}"
                results.append(warn(finding, "Delete it if its node takes no GPU pods."))
    yield from results or [ok("no existing pod or workload would be refused")]


def _concerns_gpus(pod: WirePod) -> bool:
    lists = (each for gpus in pod.container_gpus() for each in (gpus.variable, gpus.annotation))
    is_annotated = any(key.startswith(DEVICE_ANNOTATIONS) for key in pod.annotations)
    return is_annotated or bool(pod.demand()) or any(each.kind is not Kind.UNSET for each in lists)


class Judge:
    def __init__(self, snapshot: Snapshot) -> None:
        directory = snapshot.ledger.directory
        nodes = directory.nodes.values()
        self._settings = settings(AdmissionSettings, snapshot.flags)
        self._policy_of = snapshot.installation.policy_of
        self._index = DeviceIndex(nodes, directory.resource_names)
        self._unlabelled = [node for node in nodes if node.offers and not node.has_inventory]

    def refusals(self, manifest: Json, namespace: str) -> list[Objection]:
        pod = msgspec.convert(manifest, WirePod)
        if not _concerns_gpus(pod):
            return []
        spec, pins = manifest["spec"], pod.demand().pins
        devices = _WithAssumedDevices(self._index, self._unlabelled, spec, pins)
        verdict = decide(manifest, self._policy_of(namespace), devices, self._settings)
        return verdict.reasons_to_refuse


class _WithAssumedDevices:
    """Until the agent has labelled a node, a pod's pins are taken to be where the pod is."""

    def __init__(
        self, index: DeviceIndex, unlabelled: list[Node], spec: Json, pins: tuple[str, ...]
    ) -> None:
        self.nearest, self.is_gpu_resource = index.nearest, index.is_gpu_resource
        self.examples, self.has_nvlink, self.nodes = index.examples, index.has_nvlink, index.nodes
        self.divided_nodes, self.node, self._index = index.divided_nodes, index.node, index
        self.dra_nodes = index.dra_nodes
        host = next((node for node in unlabelled if not ruled_out_by(spec, node)), None)
        assumed = {uuid: Device(uuid, labelled=True) for uuid in pins}
        self._hosts = [replace(host, devices=assumed)] if host else []

    def pinnable_on(self, uuid: str) -> list[Node]:
        return self._index.pinnable_on(uuid) or [h for h in self._hosts if uuid in h.devices]
