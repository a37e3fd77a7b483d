"""Admission of changes to a pod that exists. None may forge, move or drop a pin or its lock."""

from collections.abc import Iterator, Mapping

import msgspec

from gpupin.model.cluster.selector_annotations import read_selector
from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Injection
from gpupin.sources import dra
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import WirePod
from webhook.admission import Admission, Devices, Namespace, Objection, container, refuse, warn
from webhook.decide import begin_admission
from webhook.edits.injection import CDI_KIND, qualified
from webhook.edits.variable import finalize_variable, set_variable
from webhook.patch import diff
from webhook.result import AdmissionResult
from webhook.rules.may_pin import annotations_name_no_device
from webhook.rules.visibility import sees_only_its_own
from webhook.rules.well_formed import lists_parse

Guarded = Mapping[str, str | None]  # labels and annotations, by how a refusal names them


def decide_update(
    manifest: Json, old_manifest: Json, namespace: Namespace, settings: AdmissionSettings
) -> AdmissionResult:
    new, old = (msgspec.convert(each, WirePod) for each in (manifest, old_manifest))
    objections = [
        *_unchanged("GPU pin", _pin_metadata(new), _pin_metadata(old)),
        *_unchanged("GPU claims", _claim_metadata(new), _claim_metadata(old)),
    ]
    if denied := namespace.why_pins_are_denied(settings.pins):
        changed = dict(new.annotations.items() - old.annotations.items())
        objections += annotations_name_no_device(changed, denied)
    return AdmissionResult.of(objections, namespace.mode)


def _unchanged(part: str, new: Guarded, old: Guarded) -> Iterator[Objection]:
    for key in sorted({*new, *old}):
        if new.get(key) != old.get(key):
            yield refuse(
                f"{key} is part of the pod's {part} and cannot change", "Create a new pod instead."
            )


def _pin_metadata(pod: WirePod) -> Guarded:
    annotations = {keys.CLAIMED_PINS, keys.SHARE} if pod.demand().pins else {keys.CLAIMED_PINS}
    return {
        f"label {key}": value
        for key, value in pod.labels.items()
        if key.startswith(keys.LOCK_LABEL) or key == keys.CLAIMS_LABEL
    } | {
        f"annotation {key}": value
        for key, value in pod.annotations.items()
        if key in annotations or keys.is_nri_annotation(key)
    }


def _claim_metadata(pod: WirePod) -> Guarded:
    """All that the claim controller makes a selector's templates from."""
    annotations = [dra.CLAIMED_LIMITS]
    if dra.CLAIMED_LIMITS in pod.annotations:
        annotations += read_selector(pod.annotations).annotations
    label = {f"label {dra.SELECTOR_LABEL}": pod.labels.get(dra.SELECTOR_LABEL)}
    return label | {f"annotation {key}": pod.annotations.get(key) for key in annotations}


def decide_ephemeral(
    manifest: Json,
    old_manifest: Json,
    namespace: Namespace,
    devices: Devices,
    settings: AdmissionSettings,
) -> AdmissionResult:
    """A debug container may see the devices that its pod pins, and no others."""
    admission = begin_admission(manifest, namespace, devices, settings)
    older = {c.name for c in msgspec.convert(old_manifest, WirePod).spec.ephemeral_containers or ()}
    manifests = admission.spec.get("ephemeralContainers") or ()
    ephemeral = zip(admission.pod.ephemeral_gpus(), manifests, strict=True)
    added = [(gpus, raw) for gpus, raw in ephemeral if gpus.container not in older]
    admission.container_gpus = [gpus for gpus, _ in added]

    objections = [
        *lists_parse(admission),
        *sees_only_its_own(admission),
        *_within_its_pod(admission),
    ]
    for gpus, raw in added:
        if pins := gpus.variable.uuids:
            by_cdi = settings.injection is Injection.CDI
            set_variable(raw, qualified(pins, CDI_KIND) if by_cdi else gpus.variable.text)
        finalize_variable(gpus, raw, admission)
    return AdmissionResult.of(objections, namespace.mode, diff(manifest, admission.manifest))


def _within_its_pod(admission: Admission) -> Iterator[Objection]:
    for gpus in admission.container_gpus:
        for uuid in set(gpus.variable.uuids + gpus.annotation.uuids) - set(admission.demand.pins):
            yield refuse(
                f"ephemeral {container(gpus)} pins {uuid}, which its pod does not",
                "Pin it in a pod of its own.",
            )
        injection = admission.settings.injection
        if gpus.variable.uuids and injection in (Injection.NRI, Injection.DRA):
            yield warn(f"ephemeral {container(gpus)} may get no GPU with {injection} injection")
