"""The value that the kubelet will give NVIDIA_VISIBLE_DEVICES, as far as the pod alone tells."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from gpupin.model import device_list, keys
from gpupin.model.device_list import DeviceList, Kind
from gpupin.sources.meta import Metadata, Wire

_REFERENCE = re.compile(r"\$\$|\$\(([^)]{0,253})\)")
_KEYED_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.+)'\]")
_SOURCES = {"configMapKeyRef": "a ConfigMap", "secretKeyRef": "a Secret", "fileKeyRef": "a file"}


class EnvVar(Wire):
    name: str = ""
    value: str | None = None
    value_from: dict[str, dict[str, Any] | None] | None = None


class EnvFrom(Wire):
    prefix: str | None = None


class _Unknown(Struct):
    source: str


def may_import(sources: list[EnvFrom], name: str) -> bool:
    return any(name.startswith(source.prefix or "") for source in sources)


def visible_devices(env: list[EnvVar], sources: list[EnvFrom], pod: Metadata) -> DeviceList:
    if not any(variable.name == keys.VISIBLE_DEVICES for variable in env):
        return device_list.UNSET
    values: dict[str, str | _Unknown] = {}
    for variable in env:  # of two with one name, the last counts
        values[variable.name] = (
            _read(variable.value_from, pod)
            if variable.value_from
            else _expand(variable.value or "", values, sources)
        )
    value = values[keys.VISIBLE_DEVICES]
    if isinstance(value, _Unknown):
        return DeviceList(Kind.UNCHECKED, cause=f"comes from {value.source}")
    return device_list.parse(value)


def _expand(
    text: str, earlier: Mapping[str, str | _Unknown], sources: list[EnvFrom]
) -> str | _Unknown:
    # Cut just past the limit, or references to references could double a value for ever.
    limit = device_list.MAX_CHARACTERS + 1
    expanded, position = "", 0
    for reference in _REFERENCE.finditer(text):
        name = reference[1]
        if name is None:
            value: str | _Unknown = "$"
        elif name not in earlier and may_import(sources, name):
            value = _Unknown("envFrom")
        else:
            value = earlier.get(name, reference[0])
        if isinstance(value, _Unknown):
            return value
        expanded += text[position : reference.start()] + value
        position = reference.end()
        if len(expanded) >= limit:
            break
    return (expanded + text[position:])[:limit]


def _read(source: Mapping[str, Mapping[str, Any] | None], pod: Metadata) -> str | _Unknown:
    path = str((source.get("fieldRef") or {}).get("fieldPath", ""))
    if keyed := _KEYED_FIELD.fullmatch(path):
        values = pod.labels if keyed[1] == "labels" else pod.annotations
        # Some schedulers fill such an annotation in when they bind the pod.
        return (values or {}).get(keyed[2], _Unknown(f"one of its {keyed[1]} that is not set"))
    if known := {"metadata.name": pod.name, "metadata.namespace": pod.namespace}.get(path):
        return known
    named = (name for key, name in _SOURCES.items() if source.get(key))
    return _Unknown(next(named, "a field that is not known yet"))
