"""The spec and status of a GPUReservation. The chart's CRD has a description of each field.

What the API server cannot check stays text here, so that a mistake in it costs no other field.
"""

from datetime import datetime
from enum import StrEnum

from msgspec import Struct

API_VERSION = "gpupin.io/v1alpha1"
KIND = "GPUReservation"
DEFAULT_NOTICE = "1h"
SATISFIED, SERVES_REQUESTS = "Satisfied", "ServesRequests"  # the types of its conditions


class _Part(Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class CountSelector(_Part, frozen=True):
    model: str = ""
    min_memory: str = ""
    nvlink: bool = False


class Repeat(_Part, frozen=True):
    schedule: str
    duration: str
    time_zone: str = ""  # UTC


class Spec(_Part, frozen=True):
    namespaces: tuple[str, ...]
    count: int = 0
    nodes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    selector: CountSelector = CountSelector()
    same_node: bool = False
    start: datetime | None = None
    end: datetime | None = None
    repeat: Repeat | None = None
    notice: str = DEFAULT_NOTICE
    lend: bool = False
    reason: str = ""

    @property
    def needs_one_node(self) -> bool:
        return self.same_node or self.selector.nvlink


class Phase(StrEnum):
    SCHEDULED = "Scheduled"
    PREPARING = "Preparing"
    ACTIVE = "Active"
    ENDED = "Ended"


class Condition(_Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Status(Struct, frozen=True, rename="camel"):
    """No field is left out, so that a merge patch replaces all of it."""

    phase: str | None = None  # a Phase, or one that a later release adds
    devices: tuple[str, ...] = ()
    gpus: int | None = None
    start: datetime | None = None  # of the period that is running, or else of the next
    end: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    observed_generation: int | None = None

    @property
    def is_in_force(self) -> bool:
        return self.phase in (Phase.PREPARING, Phase.ACTIVE)

    def shortfall(self, condition: str = SATISFIED) -> Condition | None:
        """The condition, if it is false."""
        found = (each for each in self.conditions if each.type == condition)
        return next((each for each in found if each.status == "False"), None)
