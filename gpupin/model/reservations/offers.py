"""Which devices a `count` would best be given, of those that no other reservation has."""

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from gpupin.model.allocate.choose import best_in_order
from gpupin.model.allocate.select import positions_of
from gpupin.model.cluster.reasons import Reason
from gpupin.model.cluster.selectors import Selector
from gpupin.model.reservations.devices import countable, trouble_of
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.node_state import NodeState


class Drawback(IntEnum):
    """Of giving a reservation one device. The least comes first."""

    HAS_IT_ALREADY = auto()
    NONE = auto()
    IN_USE = auto()
    WANTED = auto()  # by a waiting pod's hold, or by another reservation at another time
    OUTSIDE_USE = auto()
    TAINTED = auto()  # its node has a taint that owners may not tolerate


class Offer(NamedTuple):
    """Some devices of one node. The lowest is the best."""

    may_be_of_no_use: bool
    pins_only: int  # 1 where a relay would hide them, and 2 where they would close their node
    worst: Drawback
    average: float
    still_missing: int
    links: int  # the score of their links, as a negative number
    left_over: int  # so that whole nodes stay whole
    node: str
    devices: list[str]


def healthy_devices(
    state: NodeState, selector: Selector, has_already: Collection[str] = ()
) -> Iterator[DeviceState]:
    """Those that a `count` may be given. Outside use may end, so that is only a drawback.

    It does not lose what it has while a restarting relay or device plugin offers nothing.
    """
    offered = {each.uuid for found in state.resources.values() for each in found.devices}
    offered.update(has_already)
    for each in (state.devices[device.uuid] for device in countable(state.node, selector)):
        trouble = trouble_of(state.node, each)
        if each.uuid in offered and trouble in (None, Reason.OUTSIDE_USE.meaning.cause):
            yield each


def drawback_of(state: NodeState, each: DeviceState) -> Drawback:
    """As far as the node tells."""
    if state.node.blocking_taint:
        return Drawback.TAINTED
    if each.in_outside_use:
        return Drawback.OUTSIDE_USE
    if any(each.uuid in (*w.pod.demand.pins, *w.hold.devices) for w in state.waiters):
        return Drawback.WANTED
    may_be_held = any(found.not_located for found in state.resources_with(each.uuid))
    is_held = each.pins or each.held_by_request or may_be_held
    return Drawback.IN_USE if is_held else Drawback.NONE


def offer_of(
    state: NodeState,
    selector: Selector,
    candidates: Sequence[DeviceState],
    drawback: Callable[[DeviceState], Drawback],
    amount: int,
    has_already: Collection[str] = (),
    *,
    all_at_once: bool = False,
) -> Offer | None:
    """Up to so many of the candidates. Unless they must be on one node, it leaves the worse ones
    for a later offer, since another node may have better."""
    node, drawbacks = state.node, {each.uuid: drawback(each) for each in candidates}
    if not drawbacks:
        return None
    least = min(drawbacks.values())
    best = {uuid: each for uuid, each in drawbacks.items() if each == least}
    takes_whole_node = (
        len(drawbacks) <= amount
        and not node.serves_requests_from({*has_already, *best})
        and node.serves_requests_from({*has_already, *drawbacks})
    )
    these = drawbacks if all_at_once or takes_whole_node else best
    available, size = dict.fromkeys(these, 1), min(amount, len(these))
    chosen = best_in_order(state, selector, available, size, lambda uuid: (these[uuid],))
    if not chosen:
        return None
    positions = positions_of([state.devices[uuid].device for uuid in chosen])
    worst = max(these[uuid] for uuid in chosen)
    serves_requests = node.serves_requests_from({*has_already, *chosen})
    return Offer(
        may_be_of_no_use=worst >= Drawback.OUTSIDE_USE,
        pins_only=0 if serves_requests else 1 if node.relay_label else 2,
        worst=worst,
        average=sum(these[uuid] for uuid in chosen) / len(chosen),
        still_missing=amount - len(chosen),
        links=-node.topology.score(positions) if node.topology else 0,
        left_over=len(drawbacks) - len(chosen),
        node=node.name,
        devices=chosen,
    )
