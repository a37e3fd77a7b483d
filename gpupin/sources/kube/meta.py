"""What all Kubernetes objects have in common. Any list or map may arrive as null."""

from datetime import datetime

from msgspec import Struct, field


class Wire(Struct, rename="camel"):
    """The few fields of an object that gpupin reads; the decoder skips all others."""


class OwnerReference(Wire):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class Metadata(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None


class Object(Wire):
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def key(self) -> str:
        return self.metadata.name

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels or {}

    @property
    def annotations(self) -> dict[str, str]:
        return self.metadata.annotations or {}


class NamespacedObject(Object):
    @property
    def key(self) -> str:
        # A name can be used again, and a list after a lost watch would not show the change.
        return self.metadata.uid


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str | None = None
    message: str | None = None
    last_transition_time: datetime | None = None


def condition(conditions: list[Condition] | None, kind: str) -> Condition | None:
    return next((found for found in conditions or () if found.type == kind), None)
