"""Why a device is unavailable, and what each reason means. No other module decides either.

`reasons_for` lists a device's reasons. `allocate`, holds, the webhook, the relay and the reports
all look them up in `MEANINGS`. To add a reason, give it a row there and a source in `reasons_for`.
"""

from collections.abc import Iterable, Iterator
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.health import Health
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reservations import Access


class Reason(StrEnum):
    """The values appear in the relay's status and in the JSON of waiting pods."""

    LOST = "lost"
    SPLIT = "split"
    FAULTY = "faulty"
    SICK = "sick"  # a lost or faulty device is sick too
    CORDONED = "cordoned"
    RESERVED = "reserved"  # for pins only
    KEPT_FOR_OWNERS = "kept-for-owners"  # reserved, for their requests too
    PINNED = "pinned"
    IN_USE = "in-use"
    OUTSIDE_USE = "outside-use"
    # A pod has just ended, and more devices are busy than it had. Readings will show which it had.
    MAYBE_OUTSIDE_USE = "maybe-outside-use"
    # The relay hides it from the kubelet, or is about to. That can outlast the cause by seconds.
    HIDDEN = "hidden"
    TAINTED = "device-tainted"  # under DRA, by the driver or an admin

    @property
    def meaning(self) -> "Meaning":
        return MEANINGS[self]


class State(StrEnum):
    """A device's `state` in `gpupin gpus` and the dashboard's API."""

    FREE = "free"
    PINNED = "pinned"
    COUNTED = "counted"  # held by an ordinary pod
    MAYBE_COUNTED = "maybe-counted"  # some ordinary pod has it, or has just had it, perhaps
    FOREIGN = "foreign"  # in outside use
    CORDONED = "cordoned"
    RESERVED = "reserved"
    LOST = "lost"
    SPLIT = "split"
    FAULTY = "faulty"
    SICK = "sick"
    TAINTED = "device-tainted"


class Bars(Enum):
    """Which pins, or which requests, a reason keeps off the device."""

    NONE = auto()
    ALL = auto()
    OTHER_NAMESPACES = auto()  # all but those that the device's reservation admits
    UNLESS_ALL_SHARE = auto()  # all, unless the new pin and every other pin are shared
    UNLESS_TIME_SLICED = auto()  # replicas are shared by design, so load costs none of them


class Ends(Enum):
    BY_ITSELF = auto()  # when a pod ends, or within seconds
    PERHAPS_NEVER = auto()  # so a pin waits, but nothing is kept idle for it meanwhile
    BY_AN_ADMIN = auto()  # so the webhook refuses a pin


class Meaning(NamedTuple):
    cause: str  # completes "the device is ..."
    state: State
    pins: Bars
    requests: Bars
    ends: Ends
    relay_hides: bool = False
    gets_taint_rule: bool = False  # under DRA, with the setting `dra_taint_rules`
    # A node takes no requests while its kubelet could pick the device. For the other reasons that
    # bar requests, it is enough that the node has other devices free.
    closes_node: bool = False
    # An admin has set it, and reports show it in a column of its own. So it is a device's main
    # reason only if nothing else is known of the device.
    is_restriction: bool = False


MEANINGS = {
    Reason.LOST: Meaning(
        "lost", State.LOST, Bars.ALL, Bars.ALL, Ends.BY_AN_ADMIN, relay_hides=True
    ),
    Reason.SPLIT: Meaning(
        "split into MIG slices", State.SPLIT, Bars.ALL, Bars.ALL, Ends.BY_AN_ADMIN
    ),
    # The relay need not hide it: it passes the plugin's own report on.
    Reason.FAULTY: Meaning(
        "reported unhealthy by the device plugin",
        State.FAULTY,
        pins=Bars.ALL,
        requests=Bars.ALL,
        ends=Ends.BY_AN_ADMIN,
    ),
    Reason.SICK: Meaning(
        "sick",
        State.SICK,
        Bars.ALL,
        Bars.ALL,
        Ends.BY_AN_ADMIN,
        relay_hides=True,
        gets_taint_rule=True,
    ),
    Reason.CORDONED: Meaning(
        "cordoned",
        State.CORDONED,
        pins=Bars.ALL,
        requests=Bars.ALL,
        ends=Ends.BY_AN_ADMIN,
        relay_hides=True,
        gets_taint_rule=True,
        closes_node=True,
        is_restriction=True,
    ),
    Reason.RESERVED: Meaning(
        "reserved for other namespaces",
        State.RESERVED,
        pins=Bars.OTHER_NAMESPACES,
        requests=Bars.ALL,
        ends=Ends.BY_AN_ADMIN,
        relay_hides=True,
        closes_node=True,
        is_restriction=True,
    ),
    # The relay cannot hide it, since the kubelet must be able to give it to an owner.
    Reason.KEPT_FOR_OWNERS: Meaning(
        "reserved for other namespaces",
        State.RESERVED,
        pins=Bars.OTHER_NAMESPACES,
        requests=Bars.OTHER_NAMESPACES,
        ends=Ends.BY_AN_ADMIN,
        is_restriction=True,
    ),
    Reason.PINNED: Meaning(
        "pinned by another pod",
        State.PINNED,
        pins=Bars.UNLESS_ALL_SHARE,
        requests=Bars.ALL,
        ends=Ends.BY_ITSELF,
        relay_hides=True,
        closes_node=True,
    ),
    # Requests are counted by the replica, so they need no rule here.
    Reason.IN_USE: Meaning(
        "in use by a pod that asked for any GPU",
        State.COUNTED,
        pins=Bars.ALL,
        requests=Bars.NONE,
        ends=Ends.BY_ITSELF,
    ),
    Reason.OUTSIDE_USE: Meaning(
        "busy outside Kubernetes",
        State.FOREIGN,
        pins=Bars.ALL,
        requests=Bars.UNLESS_TIME_SLICED,
        ends=Ends.PERHAPS_NEVER,
        relay_hides=True,
        gets_taint_rule=True,
    ),
    Reason.MAYBE_OUTSIDE_USE: Meaning(
        "busy outside Kubernetes, or still shows the load of a pod that has just ended",
        State.MAYBE_COUNTED,
        pins=Bars.ALL,
        requests=Bars.NONE,
        ends=Ends.PERHAPS_NEVER,
    ),
    Reason.HIDDEN: Meaning(
        "hidden from the kubelet",
        State.FREE,
        pins=Bars.NONE,
        requests=Bars.ALL,
        ends=Ends.BY_ITSELF,
        closes_node=True,
    ),
    Reason.TAINTED: Meaning(
        "tainted",
        State.TAINTED,
        pins=Bars.ALL,
        requests=Bars.ALL,
        ends=Ends.PERHAPS_NEVER,
        is_restriction=True,
    ),
}

Reasons = tuple[Reason, ...]


def reasons_for(
    node: Node,
    device: Device,
    health: Health | None = None,
    *,
    pinned: bool = False,
    in_use: bool = False,
    outside_use: bool = False,
    maybe_outside_use: bool = False,
    hidden: bool = False,
) -> Reasons:
    """All that apply to the device, the gravest first.

    The Node tells of its faults and restrictions. The caller adds what it knows of its use.
    """
    is_sick = (health or node.health_of(device)).is_sick
    reserved = node.reservation_of(device)
    applies = {
        Reason.LOST: device.lost,
        Reason.SPLIT: device.split,
        Reason.FAULTY: is_sick and node.is_faulty(device),
        Reason.SICK: is_sick,
        Reason.CORDONED: node.is_cordoned(device),
        Reason.RESERVED: reserved is not None and reserved.pins_only,
        Reason.KEPT_FOR_OWNERS: reserved is not None and not reserved.pins_only,
        Reason.PINNED: pinned,
        Reason.IN_USE: in_use,
        Reason.OUTSIDE_USE: outside_use,
        Reason.MAYBE_OUTSIDE_USE: maybe_outside_use,
        Reason.HIDDEN: hidden,
        Reason.TAINTED: bool(device.taints and device.others_taints),
    }
    return _shared(tuple(filter(applies.__getitem__, applies)))


def barring_pin(
    reasons: Reasons, node: Node, device: Device, pod: Pod, *, all_share: bool = False
) -> Iterator[Reason]:
    """Those of the device's reasons that keep off this pod's pin."""
    for reason in reasons:
        match reason.meaning.pins:
            case Bars.ALL:
                yield reason
            case Bars.OTHER_NAMESPACES if node.access(device, pod) is Access.NONE:
                yield reason
            case Bars.UNLESS_ALL_SHARE if not all_share:
                yield reason


@lru_cache(maxsize=256)
def barring_requests(reasons: Reasons, *, time_sliced: bool) -> Reasons:
    """Those of the device's reasons that keep off every request."""
    barred = (Bars.ALL,) if time_sliced else (Bars.ALL, Bars.UNLESS_TIME_SLICED)
    return tuple(reason for reason in reasons if reason.meaning.requests in barred)


def main_reason(reasons: Iterable[Reason]) -> Reason | None:
    """The one to show where there is room for only one."""
    shown = (reason for reason in reasons if reason.meaning.state is not State.FREE)
    return min(shown, key=lambda reason: reason.meaning.is_restriction, default=None)


@lru_cache(maxsize=256)
def _shared(reasons: Reasons) -> Reasons:
    """Returns one tuple for all equal ones, since a large cluster has 40,000 devices."""
    return reasons
