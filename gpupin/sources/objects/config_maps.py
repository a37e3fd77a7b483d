"""The ConfigMaps in which the extender keeps JSON."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from gpupin.skipped import report_skipped
from gpupin.sources.kube.meta import Object
from gpupin.sources.kube.nesting import decode
from gpupin.sources.kube.watch import Table

T = TypeVar("T")


class ConfigMap(Object):
    data: dict[str, str] | None = None

    def decoded(self, key: str, kind: type[T]) -> T:
        """What cannot be read is reported, and counts as empty."""
        try:
            return decode((self.data or {}).get(key, "{}").encode(), kind)
        except msgspec.DecodeError as error:
            report_skipped("configmaps", self.key, error)
            return kind()


def config_maps_in(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps"


def one_config_map(namespace: str, name: str, put: Callable[[ConfigMap], None]) -> Table[ConfigMap]:
    """If it is deleted, `put` gets an empty one."""
    path, query = config_maps_in(namespace), {"fieldSelector": f"metadata.name={name}"}
    return Table(path, ConfigMap, put, lambda _: put(ConfigMap()), list, query)
