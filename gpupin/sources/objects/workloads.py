"""The built-in workloads, and what the pods that they would create ask for."""

from typing import NamedTuple

import msgspec

from gpupin.model.cluster.requests import Demand
from gpupin.skipped import skipping
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.meta import Object
from gpupin.sources.kube.nesting import decode
from gpupin.sources.kube.watch import Outline
from gpupin.sources.objects.manifests import pod_of
from gpupin.sources.objects.pods import IsGpuResource, WirePod


class Kind(NamedTuple):
    name: str
    api: str
    short_name: str | None = None

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def creates_pods(self) -> bool:
        """By itself, and not through another workload."""
        return self.name not in ("Deployment", "CronJob")


KINDS = (
    Kind("Deployment", "/apis/apps/v1", "deploy"),
    Kind("StatefulSet", "/apis/apps/v1", "sts"),
    Kind("DaemonSet", "/apis/apps/v1", "ds"),
    Kind("ReplicaSet", "/apis/apps/v1", "rs"),
    Kind("ReplicationController", "/api/v1", "rc"),
    Kind("CronJob", "/apis/batch/v1", "cj"),
    Kind("Job", "/apis/batch/v1"),
)


class Workload(NamedTuple):
    kind: str
    namespace: str
    name: str
    manifest: Json
    template: Json  # of its pods, with `metadata` and `spec`
    demand: Demand  # of each of its pods
    is_device_plugin: bool  # its UUIDs limit what it offers to the kubelet, and pin nothing

    @property
    def ref(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def list_workloads(kube: Kube, is_gpu: IsGpuResource) -> list[Workload]:
    """Those that may yet create a pod. A Deployment stands for its ReplicaSets, and a CronJob
    for its Jobs."""
    found: list[Workload] = []
    for kind in KINDS:
        pages = kube.pages(f"{kind.api}/{kind.plural}")
        for raw in (raw for page in pages for raw in page.items or ()):
            with skipping(kind.plural, decode(raw, Outline).ref):
                if _is_part_of_another(decode(raw, Object)):
                    continue
                manifest = decode(raw, Json) | {"kind": kind.name}
                if not _has_ended(manifest):
                    found.append(_to_workload(manifest, is_gpu))
    return found


def lacks_pods(manifest: Json) -> bool:
    """Whether its controller is trying to create one."""
    spec, status = manifest["spec"], manifest.get("status") or {}
    if manifest["kind"] == "DaemonSet":
        return bool(
            status.get("desiredNumberScheduled", 0) > status.get("currentNumberScheduled", 0)
        )
    if manifest["kind"] != "Job":
        return bool(spec.get("replicas", 1) > status.get("replicas", 0))
    wanted = spec.get("parallelism", 1)
    wanted = min(wanted, spec.get("completions", wanted) - status.get("succeeded", 0))
    return not (spec.get("suspend") or _has_ended(manifest)) and status.get("active", 0) < wanted


def _to_workload(manifest: Json, is_gpu: IsGpuResource) -> Workload:
    metadata, template = msgspec.convert(manifest, Object).metadata, pod_of(manifest) or {}
    pod = msgspec.convert(template, WirePod)
    is_device_plugin = manifest["kind"] == "DaemonSet" and pod.mounts_plugin_folder
    demand = Demand() if is_device_plugin else pod.demand(is_gpu)
    return Workload(
        manifest["kind"],
        metadata.namespace,
        metadata.name,
        manifest,
        template,
        demand,
        is_device_plugin,
    )


def _is_part_of_another(found: Object) -> bool:
    owners = found.metadata.owner_references or ()
    return any(owner.controller and owner.kind in ("Deployment", "CronJob") for owner in owners)


def _has_ended(manifest: Json) -> bool:
    conditions = (manifest.get("status") or {}).get("conditions") or ()
    return manifest["kind"] == "Job" and any(
        each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions
    )
