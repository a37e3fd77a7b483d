"""Taints, of nodes and of DRA devices."""

from collections.abc import Collection

from msgspec import Struct


class Taint(Struct, frozen=True, gc=False):
    key: str = ""
    value: str = ""
    effect: str = ""

    @property
    def name(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key

    @property
    def is_soft(self) -> bool:
        return self.effect == "PreferNoSchedule"

    @property
    def lasts(self) -> bool:
        """Kubernetes' own taints pass, as when a node is cordoned or not ready."""
        return not self.key.startswith("node.kubernetes.io/")

    @property
    def bars_claims(self) -> bool:
        """A device's taint may also have the effect `None`, which only informs."""
        return self.effect in ("NoSchedule", "NoExecute")

    def is_among(self, patterns: Collection[str]) -> bool:
        """A pattern is KEY, for any value, or KEY=VALUE."""
        return self.key in patterns or f"{self.key}={self.value}" in patterns


class TaintRule(Struct, frozen=True, gc=False):
    """A DeviceTaintRule that may select NVIDIA's devices. A field that is None selects all."""

    name: str
    taint: Taint
    pool: str | None = None
    device: str | None = None
    device_class: str | None = None
