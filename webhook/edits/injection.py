"""Writes each pin in the form that the cluster's runtime hands over."""

from collections.abc import Iterable

from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.formats import keys
from gpupin.settings import Injection
from gpupin.sources.kube.client import Json
from webhook.admission import Admission
from webhook.edits import manifest
from webhook.edits.variable import inline_references, remove_variable, set_variable

# The toolkit makes specs of this kind on demand, and refuses it beside any other kind.
CDI_KIND = "runtime.nvidia.com/gpu="
# The device plugin writes specs of this kind, and NVIDIA's NRI plugin allows it in any namespace.
NRI_KIND = "k8s.device-plugin.nvidia.com/gpu="
CDI_RUNTIME_CLASS = "nvidia"


def inject(admission: Admission) -> None:
    if not admission.pins:
        return
    injection = admission.injection
    for gpus, container in admission.containers():
        if gpus.pins:
            if gpus.variable.uuids and injection is not Injection.ENV:
                inline_references(container, ",".join(gpus.pins))
            _inject(admission, gpus, container)

    runtime_class = admission.settings.runtime_class
    if injection is Injection.CDI:
        runtime_class = runtime_class or CDI_RUNTIME_CLASS
    if runtime_class and injection in (Injection.ENV, Injection.CDI):
        admission.spec["runtimeClassName"] = admission.spec.get("runtimeClassName") or runtime_class


def _inject(admission: Admission, gpus: ContainerGpus, container: Json) -> None:
    if gpus.annotation_key and gpus.annotation.uuids:
        key = ("metadata", "annotations", gpus.annotation_key)
        if admission.injection is Injection.DRA:
            manifest.erase(admission.manifest, key)
        else:
            manifest.write(
                admission.manifest, key, qualified(gpus.annotation.text.split(","), NRI_KIND)
            )

    match admission.injection:
        case Injection.ENV:
            set_variable(
                container, gpus.variable.text if gpus.variable.uuids else ",".join(gpus.pins)
            )
        case Injection.CDI:
            set_variable(container, qualified(gpus.pins, CDI_KIND))
        case Injection.NRI:
            if not gpus.annotation.uuids:
                name = f"{keys.NRI_ANNOTATION}/container.{gpus.container}"
                value = qualified(gpus.pins, NRI_KIND)
                manifest.write(admission.manifest, ("metadata", "annotations", name), value)
            set_variable(container, "void")  # unset, it would leave an image's `all` in force
        case Injection.DRA:
            remove_variable(container)


def qualified(names: Iterable[str], kind: str) -> str:
    return ",".join(name if "=" in name else kind + name for name in names)
