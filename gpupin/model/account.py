"""One node's account: who holds each device, and how many are free. See docs/scheduling.md."""

from collections.abc import Collection, Mapping
from enum import StrEnum

from msgspec import Struct

from gpupin.model.history import History
from gpupin.model.nodes import Claim, Device, Node
from gpupin.model.pods import Pod
from gpupin.model.pools import Pool, pools_of
from gpupin.settings import Mixing


class Load(StrEnum):
    """What readings say of a device, once its known holders are taken into account."""

    UNKNOWN = "unknown"
    IDLE = "idle"
    HOLDER = "holder"  # busy, and a pod is known to hold it
    ECHO = "echo"  # busy in a reading that may be older than its last holder's end
    COUNT = "count"  # busy, and a count that no series names may be the cause
    FOREIGN = "foreign"


class Use(Struct, frozen=True, gc=False):
    device: Device
    pins: tuple[Pod, ...]
    counts: tuple[Pod, ...]  # named by a series or by a claim
    counted: bool  # also when a claim holds it for a pod that is not bound yet
    withheld: bool  # cordoned or reserved
    load: Load


class Tally(Struct, frozen=True, gc=False):
    """The figures for one resource on one node."""

    pool: Pool
    uses: tuple[Use, ...]
    requested: int
    unlocated: tuple[tuple[Pod, int], ...]  # counts whose devices are not known, oldest first
    spare: int  # by plain arithmetic
    mixed: bool  # the kubelet could hand a count a pinned, reserved or cordoned device
    closed: bool  # and so none is offered
    foreign: int
    measured: bool

    @property
    def free(self) -> int:
        return 0 if self.closed else self.spare


class Account(Struct, frozen=True, gc=False):
    node: Node
    tallies: Mapping[str, Tally]

    def find(self, uuid: str) -> tuple[Tally, Use] | None:
        for tally in self.tallies.values():
            for use in tally.uses:
                if use.device.uuid == uuid:
                    return tally, use
        return None

    def uses(self) -> list[Use]:
        uses = (use for tally in self.tallies.values() for use in tally.uses)
        return list({use.device.uuid: use for use in uses}.values())


def settle(
    node: Node, pods: Collection[Pod], claims: Mapping[str, Claim], history: History
) -> Account:
    pools = pools_of(node, history.readings)
    return Account(node, {p.resource: _tally(node, p, pods, claims, history) for p in pools})


def _tally(
    node: Node, pool: Pool, pods: Collection[Pod], claims: Mapping[str, Claim], history: History
) -> Tally:
    pins: dict[str, tuple[Pod, ...]] = {}
    wanted: dict[Pod, int] = {}
    requested = 0
    for pod in pods:
        for uuid in pod.demand.pins:
            pins[uuid] = (*pins.get(uuid, ()), pod)
        requested += dict(pod.demand.booked).get(pool.resource, 0)
        if amount := dict(pod.demand.counts).get(pool.resource):
            wanted[pod] = amount

    if pool.by_claim:
        counts = _located_by_claims(pool, pods, claims)
        requested = sum(not device.lost for device in pool.devices if device.uuid in counts)
    else:
        counts = _located_by_series(pool, wanted, history)
    unlocated = _unlocated(wanted, counts)
    held = {d.series for d in pool.devices if d.uuid in pins or d.uuid in counts}
    loads = _loads(pool, held, unlocated, history)
    uses = tuple(
        Use(
            device,
            pins.get(device.uuid, ()),
            counts.get(device.uuid, ()),
            counted=device.uuid in counts,
            withheld=node.is_cordoned(device) or node.reserved_for(device) is not None,
            load=loads[device.series],
        )
        for device in pool.devices
    )

    present = [use for use in uses if not use.device.lost]
    blocked = sum(_is_blocked(use, pool) for use in present)
    mixed = not pool.by_claim and any(use.pins or use.withheld for use in present)
    unread = sum(use.load is Load.UNKNOWN for use in present)
    return Tally(
        pool,
        uses,
        requested,
        unlocated,
        spare=max(0, pool.usable - blocked * pool.replicas - requested),
        mixed=mixed,
        closed=mixed and history.settings.mixing is Mixing.FORBID,
        foreign=sum(use.load is Load.FOREIGN for use in present),
        measured=bool(uses) and not unread and (pool.time_shared or len(uses) >= pool.size),
    )


def _is_blocked(use: Use, pool: Pool) -> bool:
    if pool.time_shared:  # replicas are shared by design, so use costs none of them
        return bool(use.pins) or use.withheld
    return not use.counted and (bool(use.pins) or use.withheld or use.load is Load.FOREIGN)


def _located_by_series(
    pool: Pool, wanted: Collection[Pod], history: History
) -> dict[str, tuple[Pod, ...]]:
    by_name = {pod.ref: pod for pod in wanted}
    located = {}
    for device in pool.devices if by_name else ():
        if reading := history.readings.get(device.series):
            # A younger pod may only share the name of the one that the series means.
            not_before = reading.not_before(history.settings)
            named = (by_name[ref] for ref in reading.pods if ref in by_name)
            if holders := tuple(pod for pod in named if pod.bound_at <= not_before):
                located[device.uuid] = holders
    return located


def _located_by_claims(
    pool: Pool, pods: Collection[Pod], claims: Mapping[str, Claim]
) -> dict[str, tuple[Pod, ...]]:
    located = {}
    for device in pool.devices:
        if claim := claims.get(device.dra_name or ""):
            holders = tuple(pod for pod in pods if pod.uid in claim.pods)
            if not any(device.uuid in pod.demand.pins for pod in holders):
                located[device.uuid] = holders
    return located


def _unlocated(
    wanted: Mapping[Pod, int], located: Mapping[str, tuple[Pod, ...]]
) -> tuple[tuple[Pod, int], ...]:
    missing = dict(wanted)
    for holders in located.values():
        for pod in holders:
            missing[pod] = missing.get(pod, 0) - 1
    oldest_first = sorted(missing.items(), key=lambda item: item[0].bound_at)
    return tuple(item for item in oldest_first if item[1] > 0)


def _loads(
    pool: Pool, held: Collection[str], unlocated: tuple[tuple[Pod, int], ...], history: History
) -> dict[str, Load]:
    loads, unexplained = {}, set()
    for device in pool.devices:
        series = device.series
        if series not in history.busy:
            loads[series] = Load.IDLE if series in history.readings else Load.UNKNOWN
        elif series in held or device.lost:
            loads[series] = Load.HOLDER
        else:
            unexplained.add(series)
    for series in history.echoes(unexplained):
        loads[series] = Load.ECHO
        unexplained.remove(series)

    # The oldest load goes to the oldest count, which explains as many devices as can be.
    bind_times = [p.bound_at for p, amount in unlocated for _ in range(min(amount, pool.size))]
    for bound_by, series in sorted((history.bound_by(series), series) for series in unexplained):
        if bind_times and bind_times[0] <= bound_by:
            del bind_times[0]
            loads[series] = Load.COUNT
        else:
            loads[series] = Load.FOREIGN
    return loads
