"""The fence, in either mode: which devices the kubelet is shown, and what to publish.

Tell it what has changed, call `decide`, and read the outcome. Time is an argument, in seconds.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.reasons import Reason, Reasons, main_reason, reasons_for
from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import (
    GRACE_SECONDS,
    MAX_REPLICAS,
    RESTARTING,
    UNKNOWN_HOLDER,
    RelayDevice,
    RelayStatus,
    too_many_replicas,
)
from node_agent.relay.assignments import PendingAssignments, is_assigned
from node_agent.relay.faults import Faults
from node_agent.relay.holders import BoundPod, Holder, Holders, Replica
from node_agent.relay.outside_use import OutsideUse

# A device stays offered for GRACE_SECONDS once its reason is published, for the Bindings that the
# extender has sent already. If that cannot be published, it is hidden after this long all the same.
MAX_GRACE_SECONDS = 4
# Outside use is noticed within 4 s, so no pod gets a device that has been in it for 10 s.
OUTSIDE_USE_SECONDS = 6


class Memory(Struct, frozen=True):
    """What a restarted relay cannot find out again in time."""

    holders: tuple[tuple[Replica, Holder], ...] = ()
    faulty: frozenset[str] = frozenset()
    outside_use: frozenset[str] = frozenset()


class _Closed(Struct):
    """A device that ordinary pods may not have, and that is hidden or soon will be."""

    reasons: Reasons
    since: float
    hide_at: float
    # The pods that were bound before `hide_at` and are not admitted yet. The extender may have
    # counted this device for them, so they get it if there is no other.
    owed_to: Set[str] = frozenset()

    @property
    def reason(self) -> Reason | None:
        return main_reason(self.reasons)


class _Users(Struct, frozen=True):
    """The pods on one device, by UID."""

    holders: tuple[str, ...] = ()
    pinned_by: tuple[str, ...] = ()


class Fence:
    def __init__(self) -> None:
        self.holders = Holders()
        self.assignments = PendingAssignments(self.holders)
        self.faults = Faults()
        self.outside_use = OutsideUse()
        self.wanted_mode = keys.FENCE_MODE
        self.paused = True  # pods that are bound now could not be admitted
        self.healthy: set[Replica] = set()  # what the kubelet is to be told
        self.kubelet_healthy: Set[Replica] = set()  # what the kubelet has confirmed
        # True in mode `exact`, and for a moment after it, while assigned pods are on their way.
        self.expects_assignments = False
        # The resources last sent with NUMA hints, by which the kubelet could overrule the relay.
        self.kubelet_has_numa: set[str] = set()
        self._last_shown_exact = float("-inf")
        self._offered: dict[str, list[Replica]] = {}
        self._node = Node("")
        self._closed: dict[str, _Closed] = {}
        self._published = RelayStatus()
        self._last_shown_in_use: dict[str, float] = {}
        self._faulty: Set[str] = set()
        # A pod that has ended stays here while its device winds down, so that the status goes on
        # naming it, and the extender gives the device to nobody else.
        self._users: dict[str, _Users] = {}

    @property
    def mode(self) -> str:
        """The mode in force, which stays `fence` until the kubelet has dropped its NUMA hints."""
        return keys.FENCE_MODE if self.kubelet_has_numa else self.wanted_mode

    @property
    def has_too_many_replicas(self) -> bool:
        """The relay then only passes the plugin's devices on, as if it were not there."""
        return sum(map(len, self._offered.values())) > MAX_REPLICAS

    def offer(self, resource: str, health: Mapping[str, bool]) -> None:
        """Take in the plugin's devices, by ID."""
        self._offered[resource] = replicas = [Replica(resource, id) for id in health]
        unhealthy = {replica.uuid for replica in replicas if not health[replica.id]}
        is_everything = len(health) > 1 and not any(health.values())
        self.faults.reported(resource, unhealthy, is_everything=is_everything)

    def withdraw(self, resource: str) -> None:
        self._offered.pop(resource, None)
        self.kubelet_has_numa.discard(resource)
        self.faults.plugin_stopped(resource)

    def put_node(self, node: Node) -> None:
        # To recover or uncordon a device is how an admin says that it has been repaired.
        self.faults.clear({uuid for uuid, _ in _recoveries(node) - _recoveries(self._node)})
        self.faults.clear(_cordoned(self._node) - _cordoned(node))
        self._node = replace(node, relay=None)  # our own status would only echo what we know
        devices = self._node.devices.values()
        self.faults.confirmed = {d.uuid for d in devices if self._node.health_of(d).is_sick}

    def published(self, status: RelayStatus, now: float) -> None:
        self._published = status
        for device in status.devices:
            closed = self._closed.get(device.uuid)
            if closed and device.reason:
                closed.hide_at = min(closed.hide_at, now + GRACE_SECONDS)

    def decide(self, now: float) -> None:
        held = self.holders.held()
        self._faulty = self._with_whole_cards(self.faults.uuids)
        if self.has_too_many_replicas:
            offered = (replica for replicas in self._offered.values() for replica in replicas)
            self.healthy = {replica for replica in offered if replica.uuid not in self._faulty}
            self.expects_assignments = False
            return
        self._note_users(held, now)
        for device in self._published.devices:
            if device.holders or device.pinned_by:
                self._last_shown_in_use[device.uuid] = now
        if keys.EXACT_MODE in (self.wanted_mode, self._published.mode):
            self._last_shown_exact = now
        was_exact = now - self._last_shown_exact < GRACE_SECONDS
        self.expects_assignments = was_exact or bool(self.assignments.waiting_pods())
        self._close_devices(held, now)
        self.healthy = {
            replica for resource in self._offered for replica in self._shown(resource, held, now)
        }

    def is_closed(self, replica: Replica) -> bool:
        return replica.uuid in self._closed

    def is_reserved_against(self, replica: Replica, pod: BoundPod | None) -> bool:
        """Whether it is reserved for others. A pod that is not known may be anybody's."""
        reserved = self._node.reservation_of(
            self._node.devices.get(replica.uuid) or Device(replica.uuid)
        )
        if reserved is None or reserved.pins_only:  # those are hidden
            return False
        return not pod or not (reserved.is_for(pod.namespace) or reserved.name in pod.borrowed_from)

    def is_winding_down(self, replica: Replica) -> bool:
        """Whether its last pod's processes may still be on it. Replicas are shared in any case."""
        return not replica.is_time_sliced and replica.uuid in self.outside_use.winding_down

    def just_released(self, replicas: Iterable[Replica], now: float) -> set[Replica]:
        """Those that the extender may still think taken. A pin may be waiting for one, so other
        pods get it only if there is no other."""
        held, shown = self.holders.held(), self._last_shown_in_use
        recent = {uuid for uuid, at in shown.items() if now - at < GRACE_SECONDS}
        recent -= {replica.uuid for replica in held}
        return {replica for replica in replicas if replica in held or replica.uuid in recent}

    def why_closed_to(self, replica: Replica, pod: BoundPod | None, now: float) -> str | None:
        """Why the device is closed to the pod, if it is."""
        closed = self._closed.get(replica.uuid)
        if replica.uuid in self._faulty:
            return Reason.FAULTY
        if closed is None or (pod and self._is_meant_for(replica, pod)):
            return None
        held = self.holders.held()
        if pod and held.get(replica) == pod.uid:  # its init container has had it already
            return None
        # If the relay cannot tell which pod this is, it may be the pin that this is kept for.
        if pod is None and replica in self._kept_for_pins(replica.resource, held):
            return None
        is_in_time = now < closed.hide_at or (pod.uid in closed.owed_to if pod else closed.owed_to)
        busy_too_long = (
            Reason.OUTSIDE_USE in closed.reasons and now - closed.since >= OUTSIDE_USE_SECONDS
        )
        allowed = is_in_time and replica in self.healthy and not busy_too_long
        return None if allowed else closed.reason

    def status(self) -> RelayStatus:
        if self.has_too_many_replicas:
            return RelayStatus(problem=too_many_replicas(sum(map(len, self._offered.values()))))
        held, devices = self.holders.held(), defaultdict(list)
        for resource in sorted(self._offered):
            for replica in self._offered[resource]:
                devices[replica.uuid].append(replica)

        def describe(uuid: str, replicas: list[Replica]) -> RelayDevice:
            unheld = {replica for replica in replicas if replica not in held}
            faulty, users = uuid in self._faulty, self._users.get(uuid, _Users())
            reason = self._closed[uuid].reason if uuid in self._closed else None
            return RelayDevice(
                uuid=uuid,
                resource=replicas[0].resource,
                replicas=len(replicas),
                holders=users.holders,
                pinned_by=users.pinned_by,
                reason=reason or (RESTARTING if self.paused else None),
                hidden=bool(unheld and (reason or not faulty))
                and unheld.isdisjoint(self.kubelet_healthy),
                faulty=faulty,
            )

        described = tuple(describe(*device) for device in sorted(devices.items()))
        return RelayStatus(mode=self.mode, devices=described, reservations=True)

    def memory(self) -> Memory:
        return Memory(
            tuple(self.holders.known.items()),
            frozenset(self.faults.lasting),
            frozenset(self.outside_use.uuids),
        )

    def recall(self, memory: Memory, now: float) -> None:
        self.holders.known = dict(memory.holders)
        self.faults.remembered = set(memory.faulty)
        self.outside_use.read(memory.outside_use, now)

    def _pins(self) -> dict[str, list[str]]:
        pins = defaultdict(list)
        for pod in self.holders.pods.values():
            for uuid in pod.pins:
                pins[uuid].append(pod.uid)
        return pins

    def _with_whole_cards(self, uuids: Set[str]) -> set[str]:
        """For a fault of a card in MIG mode, the plugin reports one slice of each resource."""
        devices = self._node.devices.values() if uuids else ()
        cards = {device.card for device in devices if device.uuid in uuids}
        return {*uuids, *(device.uuid for device in devices if device.card in cards)}

    def _note_users(self, held: Mapping[Replica, str | None], now: float) -> None:
        holders, pins = defaultdict(list), self._pins()
        for replica, uid in held.items():
            holders[replica.uuid].append(uid or UNKNOWN_HOLDER)
        users = {
            uuid: _Users(tuple(sorted(holders.get(uuid, ()))), tuple(sorted(pins.get(uuid, ()))))
            for uuid in holders.keys() | pins.keys()
        }
        self.outside_use.update(set(users), now)
        self._users = users | {uuid: self._users[uuid] for uuid in self.outside_use.winding_down}

    def _close_devices(self, held: Collection[Replica], now: float) -> None:
        unadmitted = {pod.uid for pod in self._unadmitted()}
        offered = {replica for replicas in self._offered.values() for replica in replicas}
        # A change of the time-slicing renames the replicas, and the kubelet takes those for free.
        renamed = {replica.uuid for replica in held if replica not in offered}
        whole = {replica.uuid for replica in offered if not replica.is_time_sliced}
        before, self._closed, pinned = self._closed, {}, self._pinned()
        for uuid in {replica.uuid for replica in offered}:
            reasons = self._reasons_to_hide(uuid, pinned=uuid in pinned)
            if not (reasons := reasons + (Reason.IN_USE,) * (uuid in renamed)):
                continue
            closed = before.get(uuid) or _Closed(reasons, now, hide_at=now + MAX_GRACE_SECONDS)
            closed.reasons = reasons
            closed.owed_to = unadmitted if now < closed.hide_at else closed.owed_to & unadmitted
            # The extender has counted none of these for a pod that is on its way here.
            is_left_behind = uuid in whole and uuid in self.outside_use.left_behind
            if uuid in pinned or uuid in renamed or is_left_behind:
                closed.hide_at, closed.owed_to = now, frozenset()
            self._closed[uuid] = closed

    def _pinned(self) -> set[str]:
        """A device that was hidden for a pin stays so while it winds down."""
        ended = (uuid for uuid in self.outside_use.winding_down if not self._users[uuid].holders)
        return {*self._pins(), *ended}

    def _reasons_to_hide(self, uuid: str, *, pinned: bool) -> Reasons:
        device = self._node.devices.get(uuid) or Device(uuid)
        outside_use = uuid in self.outside_use.uuids
        reasons = reasons_for(self._node, device, pinned=pinned, outside_use=outside_use)
        return tuple(reason for reason in reasons if reason.meaning.relay_hides)

    def _shown(self, resource: str, held: Collection[Replica], now: float) -> list[Replica]:
        """The replicas to report Healthy."""
        needed = {*self._kept_for_pins(resource, held), *self._kept_for_assigned(resource, held)}
        taken, free, owed = [], [], []
        for replica in self._offered[resource]:
            closed = self._closed.get(replica.uuid)
            if replica.uuid in self._faulty:
                continue
            if replica in held:  # if Unhealthy, it would count twice, and fail its pod at a reboot
                taken.append(replica)
            elif closed is None or replica in needed:
                free.append(replica)
            elif replica not in self.healthy:  # once hidden, it stays so
                continue
            elif now < closed.hide_at:
                free.append(replica)
            elif closed.owed_to:
                owed.append(replica)
        awaited = sum(self.holders.awaited(pod, resource) for pod in self._unadmitted())
        certain = sum(not self.is_winding_down(replica) for replica in free)
        return taken + free + owed[: max(0, awaited - certain)]

    def _kept_for_pins(self, resource: str, held: Collection[Replica]) -> list[Replica]:
        """The pinned replicas to leave Healthy. A pin with a GPU limit is admitted only if the
        kubelet has a device for that limit."""
        kept: list[Replica] = []
        for pod in self._unadmitted():
            own = [r for r in self._offered.get(resource, ()) if pod.has_limit_for(r)]
            unclaimed = [r for r in own if r not in held and r not in kept]
            kept += unclaimed[: self.holders.awaited(pod, resource)]
        return kept

    def _kept_for_assigned(self, resource: str, held: Collection[Replica]) -> list[Replica]:
        kept = self.assignments.kept(r for r in self._offered[resource] if r not in held)
        waiting = self.assignments.waiting_pods()
        return [r for r in kept if any(self._is_meant_for(r, pod) for pod in waiting)]

    def _is_meant_for(self, replica: Replica, pod: BoundPod) -> bool:
        """Whether the pod may have the replica although its device is closed. An assignment stands
        if its device closes afterwards, unless another pod pins that device."""
        if pod.has_limit_for(replica):
            return True
        return is_assigned(replica, pod) and set(self._pins().get(replica.uuid, ())) <= {pod.uid}

    def _unadmitted(self) -> list[BoundPod]:
        return [pod for pod in self.holders.pods.values() if pod.limits and not pod.admitted]


def _cordoned(node: Node) -> set[str]:
    return {*node.cordoned, *(part for uuid in node.cordoned for part in node.slices_of(uuid))}


def _recoveries(node: Node) -> set[tuple[str, datetime]]:
    """Each device that `gpupin recover` was run for, and when."""
    recovered = (device for device in node.devices.values() if device.card in node.recoveries)
    return {(device.uuid, node.recoveries[device.card].at) for device in recovered}
