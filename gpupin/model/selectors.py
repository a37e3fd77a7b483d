"""Selectors: which devices will do for a pod."""

from typing import TYPE_CHECKING

from msgspec import Struct

from gpupin.model import uuids
from gpupin.model.card_models import is_model
from gpupin.model.text import quoted

if TYPE_CHECKING:
    from gpupin.model.devices import Device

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

    def __str__(self) -> str:
        return f"{self.annotation} {quoted(self.text, 60)}"

    def accepts(self, device: "Device") -> bool:
        model = device.model
        if self.min_bytes:
            return (device.memory_mib or 0) * MIB >= self.min_bytes
        if device.uuid in self.uuids or device.parent in self.uuids:
            return not self.excludes
        if self.uuids and device.parent and not uuids.is_slice(device.uuid):
            return False  # a slice that is known only by its series, and so could be any
        if model is None:
            return self.excludes and not (self.models or self.model_parts)
        has_model = any(is_model(wanted, model) for wanted in self.models)
        return (
            has_model or any(part in model.lower() for part in self.model_parts)
        ) != self.excludes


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
