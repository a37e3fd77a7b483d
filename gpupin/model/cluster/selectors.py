"""Selectors: which devices will do for a pod."""

from msgspec import Struct

from gpupin.model.cluster.card_models import is_hami_type, is_model
from gpupin.model.cluster.devices import Device, Kind
from gpupin.model.formats import uuids
from gpupin.text import quoted

MIB = 2**20


class Rule(Struct, frozen=True, gc=False):
    """One annotation's test of a device. What is not known of a device never passes."""

    annotation: str
    text: str
    uuids: frozenset[str] = frozenset()  # a GPU's UUID stands for its slices too
    models: tuple[str, ...] = ()  # whole words
    model_parts: tuple[str, ...] = ()  # any part of the name, in lower case, as HAMi has it
    min_bytes: int = 0
    excludes: bool = False
    kinds: frozenset[Kind] = frozenset()

    def __str__(self) -> str:
        return f"{self.annotation} {quoted(self.text, 60)}"

    def accepts(self, device: Device) -> bool:
        model = device.model
        if self.kinds:
            return device.kind in self.kinds
        if self.min_bytes:
            return device.pods_memory_mib * MIB >= self.min_bytes
        if device.uuid in self.uuids or device.parent in self.uuids:
            return not self.excludes
        if self.uuids and device.parent and not uuids.is_slice(device.uuid):
            return False  # a slice that is known only by its series, and so could be any
        if model is None:
            return self.excludes and not self.model_items
        return any(self.names(item, model) for item in self.model_items) != self.excludes

    @property
    def model_items(self) -> tuple[str, ...]:
        return self.models or self.model_parts

    def names(self, item: str, model: str) -> bool:
        return is_model(item, model) if self.models else is_hami_type(item, model)


class Problem(Struct, frozen=True, gc=False):
    """Why an annotation cannot be read."""

    annotation: str
    cause: str
    remedy: str


class Selector(Struct, frozen=True, gc=False):
    """An empty one takes any device. A pin is a selector with UUIDs."""

    uuids: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()  # a device must pass them all
    nvlink: bool = False  # every two of a container's devices are joined by NVLink
    one_numa_node: bool = False  # for each container
    problems: tuple[Problem, ...] = ()
    annotations: tuple[str, ...] = ()  # the keys that it was read from


ANY_DEVICE = Selector()
