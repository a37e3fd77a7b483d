"""Checks of the pods that exist already."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from gpupin.model.device_list import Kind
from gpupin.model.devices import Device
from gpupin.model.findings import Trouble, findings_of_waiting_pods, findings_on
from gpupin.model.nodes import Node
from gpupin.model.text import quoted
from gpupin.settings import AdmissionSettings
from gpupin.sources.kube import Json
from gpupin.sources.nesting import decode
from gpupin.sources.pods import PODS, UNFINISHED, WirePod
from gpupin.sources.watch import Outline
from gpupin_cli.checks.result import Result, fail, ok, some_of, warn
from gpupin_cli.options import settings
from gpupin_cli.snapshot import Snapshot
from webhook.decide import decide
from webhook.nearest import DeviceIndex
from webhook.rules.node_allowed import ruled_out_by

REMEDIES = {
    Trouble.COLLISION: "Delete all but one of them; or, if they are meant to share, annotate them.",
    Trouble.GONE: "Delete them, and pin a device that the node has.",
    Trouble.WRONG_GPU: "See why with: gpupin relay status. Then create the pod again.",
    Trouble.MUST_BE_RECREATED: "A workload replaces its pod by itself, once that is deleted.",
}


def collisions(snapshot: Snapshot) -> Iterator[Result]:
    ledger = snapshot.ledger
    findings = [found for node in ledger.facts for found in findings_on(ledger, node)]
    findings += findings_of_waiting_pods(ledger)
    for found in findings:
        pods = some_of([pod.ref for pod in found.pods])
        yield fail(f"{found.summary}: {pods}", REMEDIES[found.trouble])
    if not findings:
        yield ok("no pinned device has two holders or is gone")


def refusable(snapshot: Snapshot) -> Iterator[Result]:
    admission = settings(AdmissionSettings, snapshot.flags)
    directory = snapshot.ledger.directory
    nodes = directory.nodes.values()
    index = DeviceIndex(nodes, directory.resource_names)
    unlabelled = [node for node in nodes if node.offers and not node.has_inventory]

    def judge(raw: msgspec.Raw) -> Iterator[Result]:
        pod = decode(raw, WirePod)
        lists = [each for c in pod.container_gpus() for each in (c.variable, c.annotation)]
        if pod.demand() or any(each.kind is not Kind.UNSET for each in lists):
            manifest, name = decode(raw, Json), pod.to_model().ref
            devices = _WithAssumedDevices(index, unlabelled, manifest["spec"], pod.demand().pins)
            namespace = snapshot.installation.policy_of(pod.metadata.namespace)
            verdict = decide(manifest, namespace, devices, admission)
            for cause, remedy, _ in verdict.reasons_to_refuse:
                yield warn(f"pod {name} would be refused if created now: {cause}", remedy)

    results: list[Result] = []
    for page in snapshot.kube.pages(PODS, {"fieldSelector": UNFINISHED}):
        for raw in page.items or ():
            try:
                results += judge(raw)
            except Exception as error:  # it must not hide the findings on other pods
                finding = f"pod {decode(raw, Outline).ref} cannot be read: {quoted(str(error))}"
                results.append(warn(finding, "Delete it if its node takes no GPU pods."))
    yield from results or [ok("no existing pod would be refused")]


class _WithAssumedDevices:
    """Until the agent has labelled a node, a pod's pins are taken to be where the pod is."""

    def __init__(
        self, index: DeviceIndex, unlabelled: list[Node], spec: Json, pins: tuple[str, ...]
    ) -> None:
        self.nearest, self.is_gpu_resource = index.nearest, index.is_gpu_resource
        self.examples, self.has_nvlink, self.nodes = index.examples, index.has_nvlink, index.nodes
        self._index = index
        host = next((node for node in unlabelled if not ruled_out_by(spec, node)), None)
        assumed = {uuid: Device(uuid, labelled=True) for uuid in pins}
        self._hosts = [replace(host, devices=assumed)] if host else []

    def pinnable_on(self, uuid: str) -> list[Node]:
        return self._index.pinnable_on(uuid) or [h for h in self._hosts if uuid in h.devices]
