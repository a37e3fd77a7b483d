"""Writing NVIDIA_VISIBLE_DEVICES."""

import re

from msgspec.structs import replace

from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.formats import keys
from gpupin.model.formats.device_list import Kind
from gpupin.sources.kube.client import Json
from webhook.admission import Admission, Mode
from webhook.edits import manifest

_REFERENCE = re.compile(rf"\$\$|\$\({keys.VISIBLE_DEVICES}\)")


def finalize_variables(admission: Admission) -> None:
    for gpus, container in admission.containers():
        left = replace(gpus, limits={}) if admission.limits_by_claim else gpus
        finalize_variable(left, container, admission)


def finalize_variable(gpus: ContainerGpus, container: Json, admission: Admission) -> None:
    """Write the value out, so that no image or edited annotation can change it later."""
    is_set = any(map(_is_the_variable, container.get("env") or ()))
    has_request = gpus.limits and not gpus.pins  # the device plugin sets its variable
    text = gpus.variable.text
    is_known = gpus.variable.kind is Kind.NOTHING or (text and "$" not in text)
    is_denied = admission.why_pins_are_denied and admission.namespace.mode is Mode.ENFORCE
    could_import_a_pin = is_denied and gpus.imports_variable
    if (admission.namespace.isolated or could_import_a_pin) and not is_set and not has_request:
        set_variable(container, "void")
    elif is_known and not gpus.pins:
        set_variable(container, text)


def set_variable(container: Json, value: str) -> None:
    env = container["env"] = container.get("env") or []
    entry = {"name": keys.VISIBLE_DEVICES, "value": value}
    last = _last_position(env)
    if last is None:
        env.append(entry)
    elif env[last].get("valueFrom") or (env[last].get("value") or "") != value:
        env[last] = entry


def remove_variable(container: Json) -> None:
    manifest.reconcile(container, ["env"], [], _is_the_variable)


def inline_references(container: Json, value: str) -> None:
    """Keep `CUDA_VISIBLE_DEVICES=$(NVIDIA_VISIBLE_DEVICES)` right when the variable changes."""

    def inline(text: str) -> str:
        return _REFERENCE.sub(lambda match: match[0] if match[0] == "$$" else value, text)

    env = container.get("env") or []
    for later in env[(_last_position(env) or 0) + 1 :]:
        if later.get("value"):
            later["value"] = inline(later["value"])
    for key in ("command", "args"):
        if container.get(key):
            container[key] = [inline(word) for word in container[key]]


def _is_the_variable(entry: Json) -> bool:
    return bool(entry.get("name") == keys.VISIBLE_DEVICES)


def _last_position(env: list[Json]) -> int | None:
    return max((at for at, entry in enumerate(env) if _is_the_variable(entry)), default=None)
