"""Manifests as people save them, and the pod inside a workload."""

import codecs
import json
import math
from collections.abc import Iterator
from typing import Any

import yaml

from gpupin.errors import GpupinError
from gpupin.sources.kube.client import Json

MAX_BYTES = 16 * 2**20
MAX_VALUES = 1_000_000
MAX_DEPTH = 100

_TEMPLATE = ("spec", "template")
_POD_PATHS = {
    "Pod": (),
    "PodTemplate": ("template",),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    **dict.fromkeys(
        ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job"),
        _TEMPLATE,
    ),
}


def pod_of(manifest: Json) -> Json | None:
    """The pod that this object is or would create."""
    path = _POD_PATHS.get(str(manifest.get("kind")))
    found: Any = manifest
    for key in path or ():
        found = found.get(key) if isinstance(found, dict) else None
    return found if path is not None and isinstance(found, dict) else None


def pods_in_manifest(manifest: Json) -> list[tuple[str | None, Json]]:
    """Every pod that the object is or would create. In a custom resource, each with its path."""
    if str(manifest.get("kind")) in _POD_PATHS or kind_meant(str(manifest.get("kind"))):
        return [(None, found) for found in filter(None, [pod_of(manifest)])]
    return list(_templates_in({key: manifest[key] for key in manifest.keys() - {"status"}}, ""))


def _templates_in(value: object, path: str) -> Iterator[tuple[str | None, Json]]:
    if isinstance(value, list):
        for at, item in enumerate(value):
            yield from _templates_in(item, f"{path}[{at}]")
    elif isinstance(value, dict):
        if path and _is_pod_spec(value.get("spec")):
            yield path, value
        elif path and _is_pod_spec(value):  # some kinds have no template around it
            yield path, {"spec": value}
        else:
            for key in sorted(value):
                yield from _templates_in(value[key], f"{path}.{key}".removeprefix("."))


def _is_pod_spec(value: object) -> bool:
    containers = value.get("containers") if isinstance(value, dict) else None
    is_list = isinstance(containers, list) and bool(containers)
    return is_list and all(isinstance(each, dict) and "name" in each for each in containers or ())


def kind_meant(kind: str) -> str | None:
    """The kind with a pod that this one differs from only in case, spaces or punctuation."""
    letters = "".join(filter(str.isalpha, kind)).lower()
    return next((each for each in _POD_PATHS if each.lower() == letters and each != kind), None)


class _Loader(yaml.SafeLoader):
    """Reads as kubectl does, where PyYAML alone would not."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """An anchor may be defined again, as happens where Helm repeats a template."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(event.anchor, None)
        return super().compose_node(parent, index)


for _tag in ("timestamp", "value", "merge"):  # a date, `=` and `<<` are text
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def read_manifests(data: bytes, name: str) -> list[Json]:
    """The objects in YAML or JSON: one or several documents, with Lists opened."""
    if len(data) > MAX_BYTES:
        raise GpupinError(f"{name} is over the limit of {MAX_BYTES // 2**20} MiB; split it")
    try:
        documents = _plain(_parse(_decode(data)), iter(range(MAX_VALUES)))
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).replace('in "<unicode string>", ', "at ")
        raise GpupinError(f"{name} is not valid YAML or JSON: {cause}") from error
    except RecursionError as error:
        raise GpupinError(f"{name} is nested too deeply to be a manifest") from error
    return list(_objects(documents, name))


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `>`
        return data.decode("utf-16")
    # A byte of another encoding can only be in a comment or in text that no rule reads.
    # Files that were joined with `cat` have their byte order marks in the middle.
    return data.decode(errors="replace").replace("\ufeff", "")


def _parse(text: str) -> list[object]:
    # JSON is nearly YAML, but may be indented with tabs, and `jq` writes one object after another.
    documents: list[object] = []
    decoder, position = json.JSONDecoder(), 0
    try:
        while (position := _skip_space(text, position)) < len(text):
            document, position = decoder.raw_decode(text, position)
            documents.append(document)
    except json.JSONDecodeError:
        return list(yaml.load_all(text, _Loader))
    return documents


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def _plain(value: object, budget: Iterator[int], depth: int = 0) -> Any:
    """Copy as JSON, with aliases written out, of which a small file can hold billions."""
    if next(budget, None) is None or depth > MAX_DEPTH:
        raise ValueError(f"it expands to over {MAX_VALUES} values or {MAX_DEPTH} levels")
    if isinstance(value, dict):
        pairs = ((str(key), item) for key, item in value.items() if item is not None)
        return {key: _plain(item, budget, depth + 1) for key, item in pairs}
    if isinstance(value, list):
        return [_plain(item, budget, depth + 1) for item in value]
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"Kubernetes takes no number such as {value}")
        return int(value) if value.is_integer() else value  # as kubectl sends it
    return value if value is None or isinstance(value, str | int) else str(value)


def _objects(documents: list[Any], name: str, kind: str | None = None) -> Iterator[Json]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document, name)
        elif isinstance(document, dict) and (found := document.get("kind") or kind):
            if str(found).endswith("List") and isinstance(document.get("items"), list):
                # The API leaves the kind out of a PodList's items.
                yield from _objects(document["items"], name, str(found).removesuffix("List"))
            else:
                yield document | {"kind": str(found)}
        elif document is not None:
            raise GpupinError(f"{name} has a document with no `kind`, so it is not a manifest")
