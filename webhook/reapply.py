"""Lets a second `kubectl apply` of an unchanged bare Pod pass.

Such an apply puts the author's values back where admission had changed them, and Kubernetes
forbids that on a pod that exists. So the same edits are made again.
"""

import msgspec

from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings
from gpupin.sources.kube.client import Json
from webhook import shape
from webhook.admission import Devices, Namespace
from webhook.decide import EDITS, OPTIONAL_EDITS, begin_admission, plan
from webhook.edits import manifest
from webhook.edits.routing import by_name
from webhook.patch import diff
from webhook.result import AdmissionResult
from webhook.rules.within_limits import within_limits

ANNOTATIONS = ("metadata", "annotations")
# Besides images, Kubernetes lets an update change only these.
MUTABLE = ("tolerations", "activeDeadlineSeconds", "schedulingGates")


def decide_reapply(
    new: Json, old: Json, namespace: Namespace, devices: Devices, settings: AdmissionSettings
) -> AdmissionResult:
    """It can only bring back what is stored. Any other update is left to Kubernetes as it is."""
    admission = begin_admission(new, namespace, devices, settings)
    msgspec.convert(old, shape.Pod)
    if not admission.pod.spec.containers or any(within_limits(admission)):
        return AdmissionResult()
    spec, node = admission.spec, old["spec"].get("nodeName")
    is_bound = node and spec.get("nodeName") == node
    if is_bound and not _asked_for(old["spec"], node):
        del spec["nodeName"]  # the scheduler has set it, and not the author
    plan(admission)
    for edit in (*EDITS, *OPTIONAL_EDITS):
        edit(admission)
    if is_bound:
        spec["nodeName"] = node
    if _immutable(spec) != _immutable(old["spec"]):
        return AdmissionResult()

    patch = list(diff(new["spec"], spec, "/spec"))
    applied, edited, stored = map(_nri_annotations, (new, admission.manifest, old))
    if edited == stored:
        patch += diff(applied, edited, "/metadata/annotations")
    return AdmissionResult(patch=patch)


def _asked_for(spec: Json, node: str) -> bool:
    terms = manifest.node_terms(spec) or ()
    return any(by_name(node) in (term.get("matchFields") or ()) for term in terms)


def _immutable(spec: Json) -> Json:
    containers = {
        kind: [each | {"image": None} for each in spec.get(kind) or ()]
        for kind in ("containers", "initContainers")
    }
    return spec | dict.fromkeys(MUTABLE) | containers


def _nri_annotations(pod: Json) -> Json:
    annotations = manifest.read(pod, ANNOTATIONS) or {}
    return {key: value for key, value in annotations.items() if keys.is_nri_annotation(key)}
