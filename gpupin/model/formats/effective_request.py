"""How the amounts of a pod's containers add up to the pod's effective request.

Init containers run one at a time, and what each had is free again for the next container.
Sidecars and app containers keep what they get.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto


class Role(Enum):
    INIT = auto()
    SIDECAR = auto()
    APP = auto()


# Each container's role and amounts, in the order in which the containers start. The amounts may be
# by resource or by device.
Containers = Iterable[tuple[Role, Mapping[str, int]]]


def held_as_each_starts(containers: Containers) -> Iterator[Counter[str]]:
    """What the pod holds once each container has started, that container's own amounts included."""
    running: Counter[str] = Counter()
    for role, amounts in containers:
        held = running + Counter(amounts)
        yield held
        if role is not Role.INIT:
            running = held


def effective_request(containers: Containers) -> Counter[str]:
    """The most that the pod holds at any one time."""
    peak: Counter[str] = Counter()
    for held in held_as_each_starts(containers):
        peak |= held
    return peak
