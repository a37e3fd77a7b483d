"""Warnings for a workload's template: otherwise its pods' refusals show only in Events."""

from collections.abc import Iterator

import msgspec

from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.meta import Object
from gpupin.sources.objects.manifests import pod_of
from gpupin.sources.objects.pods import WirePod
from webhook import shape
from webhook.admission import Devices, Mode, Namespace, warn
from webhook.decide import decide
from webhook.edits.manifest import read
from webhook.result import AdmissionResult
from webhook.spelling import misplaced

SHARE_IT = f'annotate its pods {keys.SHARE}: "true"'
STUCK_UPDATE = "in an update, the new pod will wait for ever for the old one's GPU"
DAEMON_SURGE = ("updateStrategy", "rollingUpdate", "maxSurge")


def decide_workload(
    workload: Json, namespace: Namespace, devices: Devices, settings: AdmissionSettings
) -> AdmissionResult:
    pod = pod_of(workload)
    if pod is None or _is_device_plugin(workload):
        return AdmissionResult()
    own, inner = (msgspec.convert(each, Object).annotations for each in (workload, pod))
    warnings = map(warn, [*self_blocking_warnings(workload), *misplaced(own, inner)])
    result = decide(pod, namespace, devices, settings, workload)
    return AdmissionResult.of([*result.objections, *warnings], Mode.WARN)


def _is_device_plugin(workload: Json) -> bool:
    template = msgspec.convert(pod_of(workload), WirePod)
    return workload.get("kind") == "DaemonSet" and template.mounts_plugin_folder


def self_blocking_warnings(workload: Json) -> Iterator[str]:
    """The ways in which a workload's pods would wait for each other's exclusive pin."""
    demand = msgspec.convert(pod_of(workload) or {}, WirePod).demand()
    msgspec.convert(workload, shape.Workload)
    kind, spec = workload.get("kind"), workload.get("spec") or {}
    if not demand.pins:
        return
    if kind == "DaemonSet":
        yield "a DaemonSet's pin fits one node, and its pods for all other nodes will be refused"
    if demand.shared:
        return
    job = read(spec, ("jobTemplate", "spec")) or spec
    if (job.get("parallelism") or 0) > 1:
        yield f"its pods pin the same GPU and will run one at a time; or {SHARE_IT}"
    if (spec.get("replicas") or 0) > 1:
        recreate = " with strategy: Recreate" if kind == "Deployment" else ""
        yield f"only one replica can hold the GPU; run one{recreate}, or {SHARE_IT}"
    elif kind == "Deployment" and _starts_before_stopping(spec.get("strategy") or {}):
        yield f"{STUCK_UPDATE}; set strategy: Recreate"
    elif kind == "DaemonSet" and _surges(read(spec, DAEMON_SURGE)):
        yield f"{STUCK_UPDATE}; set maxSurge: 0"


def _starts_before_stopping(strategy: Json) -> bool:
    rolling = strategy.get("rollingUpdate") or {}
    unavailable = rolling.get("maxUnavailable", "25%")
    # Of one replica, any share under 100% rounds down to none.
    may_stop_first = unavailable == "100%" or (isinstance(unavailable, int) and unavailable > 0)
    surges = _surges(rolling.get("maxSurge", "25%"))
    return strategy.get("type") != "Recreate" and surges and not may_stop_first


def _surges(max_surge: object) -> bool:
    return max_surge not in (None, 0, "0%")
