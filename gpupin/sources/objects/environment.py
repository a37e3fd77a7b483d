"""The value that the kubelet will give NVIDIA_VISIBLE_DEVICES, as far as the pod alone tells."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from gpupin.model.formats import device_list, keys
from gpupin.model.formats.device_list import DeviceList, Kind
from gpupin.sources.kube.meta import Metadata, Wire

MAX_PREFIXES = 64  # with more, any variable is taken to be one that an envFrom could set

_REFERENCE = re.compile(r"\$\$|\$\(([^)]{0,253}+)\)")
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


def import_prefixes(sources: list[EnvFrom] | None) -> tuple[str, ...]:
    """An envFrom could set any variable whose name starts with one of these."""
    prefixes = {source.prefix or "" for source in sources or ()}
    return tuple(prefixes) if len(prefixes) <= MAX_PREFIXES else ("",)


class ListReader:
    """Reads the device lists of one pod, up to the limit for all of them together."""

    def __init__(self, pod: Metadata) -> None:
        self._pod = pod
        self._characters_left = device_list.MAX_POD_CHARACTERS

    def parse(self, text: str) -> DeviceList:
        return device_list.parse(text) if self._afford(text) else device_list.TOO_MUCH

    def visible_devices(self, env: list[EnvVar], prefixes: tuple[str, ...]) -> DeviceList:
        if not any(variable.name == keys.VISIBLE_DEVICES for variable in env):
            return device_list.UNSET
        *referred_to, last = _variables_that_matter(env)
        values: dict[str, str | _Unknown] = {}
        for variable in referred_to:
            value = values[variable.name] = self._value_of(variable, values, prefixes)
            if isinstance(value, str) and not self._afford(value):
                return device_list.TOO_MUCH
        value = self._value_of(last, values, prefixes)
        if isinstance(value, _Unknown):
            return DeviceList(Kind.UNCHECKED, cause=f"comes from {value.source}")
        return self.parse(value)

    def _value_of(
        self, variable: EnvVar, earlier: Mapping[str, str | _Unknown], prefixes: tuple[str, ...]
    ) -> str | _Unknown:
        if variable.value_from:
            return _read(variable.value_from, self._pod)
        return _expand(variable.value or "", earlier, prefixes)

    def _afford(self, text: str) -> bool:
        self._characters_left -= min(len(text), device_list.MAX_CHARACTERS)
        return self._characters_left >= 0


def _variables_that_matter(env: list[EnvVar]) -> list[EnvVar]:
    """The variable, after those that it refers to. Of two with one name, the last counts."""
    wanted, found = {keys.VISIBLE_DEVICES}, []
    for variable in reversed(env):
        if variable.name in wanted:
            wanted.remove(variable.name)
            wanted.update(filter(None, _REFERENCE.findall(variable.value or "")))
            found.append(variable)
    return found[::-1]


def _expand(
    text: str, earlier: Mapping[str, str | _Unknown], prefixes: tuple[str, ...]
) -> str | _Unknown:
    # Cut just past the limit, or references to references could double a value for ever.
    limit = device_list.MAX_CHARACTERS + 1
    expanded, position = "", 0
    for reference in _REFERENCE.finditer(text):
        name = reference[1]
        if name is None:
            value: str | _Unknown = "$"
        elif name not in earlier and name.startswith(prefixes):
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
