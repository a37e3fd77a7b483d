"""What all Kubernetes objects have in common. Any list or map may arrive as null."""

from datetime import datetime
from decimal import Decimal, InvalidOperation

from kubernetes.utils import parse_quantity
from msgspec import Struct, field

Quantity = str | int | float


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
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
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


def whole_number(quantity: Quantity | None) -> int:
    """A Quantity such as `2`, `"1k"` or `"40Gi"`. Nonsense, which the API refuses later, is 0."""
    if isinstance(quantity, str) and quantity.isdecimal() and len(quantity) < 19:
        return int(quantity)
    try:
        amount: Decimal = parse_quantity(quantity or 0)
        return max(0, int(min(amount, Decimal(2**63))))
    except (ValueError, InvalidOperation, OverflowError):
        return 0
