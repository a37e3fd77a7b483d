"""Writes each pin in the form that the cluster's runtime hands over."""

from collections.abc import Iterable

from gpupin.model import keys
from gpupin.model.pods import Ask
from gpupin.settings import Injection
from gpupin.sources.kube import Json
from webhook.case import Case
from webhook.edits import manifest
from webhook.edits.variable import inline_references, remove_variable, set_variable

# The toolkit makes specs of this kind on demand, and refuses it beside any other kind.
CDI_KIND = "runtime.nvidia.com/gpu="
# The device plugin writes specs of this kind, and NVIDIA's NRI plugin allows it in any namespace.
NRI_KIND = "k8s.device-plugin.nvidia.com/gpu="
CDI_RUNTIME_CLASS = "nvidia"


def inject(case: Case) -> None:
    if not case.pins:
        return
    injection = case.injection
    for ask, container in case.containers():
        if ask.pins:
            if ask.variable.uuids and injection is not Injection.ENV:
                inline_references(container, ",".join(ask.pins))
            _inject(case, ask, container)

    runtime_class = case.settings.runtime_class
    if injection is Injection.CDI:
        runtime_class = runtime_class or CDI_RUNTIME_CLASS
    if runtime_class and injection in (Injection.ENV, Injection.CDI):
        case.spec["runtimeClassName"] = case.spec.get("runtimeClassName") or runtime_class


def _inject(case: Case, ask: Ask, container: Json) -> None:
    if ask.annotation_key and ask.annotation.uuids:
        key = ("metadata", "annotations", ask.annotation_key)
        if case.injection is Injection.DRA:
            manifest.erase(case.manifest, key)
        else:
            manifest.write(case.manifest, key, qualified(ask.annotation.text.split(","), NRI_KIND))

    match case.injection:
        case Injection.ENV:
            set_variable(container, ask.variable.text if ask.variable.uuids else ",".join(ask.pins))
        case Injection.CDI:
            set_variable(container, qualified(ask.pins, CDI_KIND))
        case Injection.NRI:
            if not ask.annotation.uuids:
                name = f"{keys.NRI_ANNOTATION}/container.{ask.container}"
                value = qualified(ask.pins, NRI_KIND)
                manifest.write(case.manifest, ("metadata", "annotations", name), value)
            set_variable(container, "void")  # unset, it would leave an image's `all` in force
        case Injection.DRA:
            remove_variable(container)


def qualified(names: Iterable[str], kind: str) -> str:
    return ",".join(name if "=" in name else kind + name for name in names)
