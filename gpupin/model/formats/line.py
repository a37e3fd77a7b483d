"""The line of large pods, as the key `line` of ConfigMap `gpupin-holds` stores it.

Fields are only ever added. Pods appear by UID, since every user may read this.
"""

from enum import StrEnum
from typing import Literal

from msgspec import Struct

MAX_TURNS = 200  # they share the ConfigMap with the holds


class PassedOver(StrEnum):
    """Why a pod can have no hold, even when it is first in line."""

    QUOTA = "quota"
    NO_NODE = "no-node"
    TIME_IS_UP = "time-is-up"


class LineHold(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """It covers all of the node's devices that its pod could use."""

    node: str
    since: float  # a move to another node does not change it
    starts_by: float | None = None  # where the deadlines of the pods in the way prove that


class Turn(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    pod: str
    hold: LineHold | None = None
    held_before: float = 0  # the seconds of its holds that have ended
    passed_over: str | None = None  # a PassedOver, or a cause that a later release adds

    def seconds_held(self, now: float) -> float:
        return self.held_before + (now - self.hold.since if self.hold else 0)


class StoredLine(Struct, frozen=True):
    version: Literal[1] = 1
    turns: tuple[Turn, ...] = ()  # the first in line first
