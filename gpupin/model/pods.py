"""A pod as gpupin sees it: what each container asks for, and what that adds up to."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto

from msgspec import Struct

from gpupin.model.selection import Selection
from gpupin.settings import Strategy

Counts = tuple[tuple[str, int], ...]


class Role(Enum):
    INIT = auto()
    SIDECAR = auto()
    APP = auto()


class Ask(Struct, frozen=True):
    """One container's requests, by every channel."""

    container: str
    role: Role
    variable: Selection
    annotation: Selection  # NVIDIA's NRI annotation
    annotation_key: str | None
    claimed: tuple[str, ...]  # pins that the webhook has turned into DRA claims
    limits: Mapping[str, int]
    imports_variable: bool  # an envFrom could set the variable

    @property
    def pins(self) -> tuple[str, ...]:
        return self.variable.uuids or self.annotation.uuids or self.claimed


class Demand(Struct, frozen=True, gc=False):
    pins: tuple[str, ...] = ()
    shared: bool = False
    counts: Counts = ()  # from containers with no pin: devices that the kubelet picks
    booked: Counts = ()  # all limits: one beside a pin is booked by the kubelet, but never used
    has_claims: bool = False

    def __bool__(self) -> bool:
        return bool(self.pins or self.booked or self.has_claims)


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    demand: Demand
    node: str | None = None
    priority: int = 0
    created_at: float = 0
    bound_at: float = 0
    owner: str | None = None
    strategy: Strategy | None = None
    has_preferences: bool = False  # soft affinity or spreading, which only the scheduler can weigh
    locked_out: bool = False  # anti-affinity stopped it, so the extender was never asked
    pin_refused: bool = False  # the extender stopped it, because of a pinned device
    nominated: str | None = None  # the node from which pods are being evicted for it

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def precedence(self) -> tuple[int, float]:
        """Of two waiting pods, the greater goes first."""
        return self.priority, -self.created_at


def demand_of(asks: Sequence[Ask], *, shared: bool, has_claims: bool = False) -> Demand:
    pins = tuple(dict.fromkeys(uuid for ask in asks for uuid in ask.pins))
    booked = _effective(asks)
    counts = _effective(ask for ask in asks if not ask.pins) if pins else booked
    return Demand(pins, shared and bool(pins), counts, booked, has_claims)


def _effective(asks: Iterable[Ask]) -> Counts:
    """The most that the containers hold at once. Init containers run in turn, sidecars stay."""
    running: Counter[str] = Counter()
    peak: dict[str, int] = {}
    for ask in asks:
        for resource, amount in ask.limits.items():
            peak[resource] = max(peak.get(resource, 0), running[resource] + amount)
            if ask.role is not Role.INIT:
                running[resource] += amount
    return tuple(sorted(peak.items()))
