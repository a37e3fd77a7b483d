"""Which pod the kubelet has given each device to.

The kubelet's pod-resources API tells most of it, but leaves out UIDs and init containers, and
starts empty after a reboot. So holders are remembered until their pods end, and each Allocate call
is matched to the pod that was being admitted.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec import Struct

from gpupin.model.formats.stored_assignment import StoredAssignment

# How long an Allocate call waits to be matched to a pod: far longer than the watch needs.
MATCH_SECONDS = 30


class Replica(Struct, frozen=True, order=True):
    """What the kubelet calls a device. A time-sliced GPU has several: `<UUID>::<n>`."""

    resource: str
    id: str

    @property
    def uuid(self) -> str:
        return self.id.partition("::")[0]

    @property
    def is_time_sliced(self) -> bool:
        return "::" in self.id


class BoundPod(Struct, frozen=True):
    uid: str
    ref: str  # `namespace/name`, which is how the kubelet lists it
    pins: tuple[str, ...] = ()
    limits: Mapping[str, int] = {}  # the most that its containers hold at once
    limits_are_for_pins: bool = False  # only containers that pin have a limit
    admitted: bool = False
    assigned: StoredAssignment | None = None
    borrowed_from: tuple[str, ...] = ()

    @property
    def namespace(self) -> str:
        return self.ref.partition("/")[0]

    def has_limit_for(self, replica: Replica) -> bool:
        """Whether it pins the device, and its limit is sure to be meant for that."""
        return self.limits_are_for_pins and replica.uuid in self.pins


class Holder(Struct, frozen=True):
    ref: str
    uid: str | None = None  # None until the pod shows up in the API


class _Allocation(Struct):
    """An Allocate call whose pod is not known yet."""

    replicas: set[Replica]
    candidates: set[str]  # the pods that the kubelet had, and was not known to have admitted
    at: float


class Holders:
    def __init__(self) -> None:
        self.pods: dict[str, BoundPod] = {}  # the node's unfinished pods, by UID
        self.known: dict[Replica, Holder] = {}
        self._listing: Mapping[str, Collection[Replica]] = {}
        self._unmatched: list[_Allocation] = []

    def held(self) -> dict[Replica, str | None]:
        """Each held replica, with its pod's UID if that is known."""
        unmatched = {replica: None for call in self._unmatched for replica in call.replicas}
        return {r: by.uid for r, by in self.known.items() if not self._has_ended(by)} | unmatched

    def held_by(self, pod: BoundPod, resource: str) -> list[Replica]:
        return [r for r, by in self.known.items() if by.uid == pod.uid and r.resource == resource]

    def in_use_by_others(self, pod: BoundPod | None) -> set[Replica]:
        """What other pods have for certain: the kubelet still lists devices for them.

        The kubelet can offer these again: a pod-resources call during Allocate, just after some
        pod has ended, makes it forget that the devices of that Allocate call are taken.
        """
        own = pod.ref if pod else None
        listed = {r for ref, replicas in self._listing.items() if ref != own for r in replicas}
        listed -= {replica for replica, holder in self.known.items() if self._has_ended(holder)}
        return listed | {
            replica
            for replica, holder in self.known.items()
            if holder.ref != own and holder.uid in self.pods and self._listing.get(holder.ref)
        }

    def may_be_in_use(self, replica: Replica) -> bool:
        """Whether the replica's last holder is still listed, though with no device. That pod may
        have GPUs in its init container alone. Before 1.34, it may also have ended."""
        holder = self.known.get(replica)
        return bool(holder and holder.uid in self.pods and holder.ref in self._listing)

    def awaited(self, pod: BoundPod, resource: str) -> int:
        """How many replicas the kubelet has yet to give the pod."""
        if resource not in pod.limits:
            return 0
        return max(0, pod.limits[resource] - len(self.held_by(pod, resource)))

    def being_admitted(self, resource: str, replicas: Iterable[Replica] = ()) -> BoundPod | None:
        """The pod that the kubelet is admitting, if that is clear. It admits one pod at a time,
        and lists that pod from the start.

        `replicas` are those that the kubelet picked, which an init container may have had first.
        """
        owners = {self.known[replica].uid for replica in replicas if replica in self.known}
        reusing = (p for p in self.pods.values() if p.uid in owners and not p.admitted)
        return self._only_one_waiting(self._candidates(), resource) or next(reusing, None)

    @property
    def in_flux(self) -> bool:
        """Whether the kubelet's list is about to change."""
        return bool(self._unmatched) or any(by.uid is None for by in self.known.values())

    def allocated(
        self, replicas: Collection[Replica], now: float, pod: BoundPod | None = None
    ) -> None:
        for replica in replicas:
            self.known.pop(replica, None)
        for call in self._unmatched:
            call.replicas.difference_update(replicas)
        if pod:
            self.known |= dict.fromkeys(replicas, Holder(pod.ref, pod.uid))
        else:
            self._unmatched.append(_Allocation(set(replicas), self._candidates(), now))

    def listed(self, listing: Mapping[str, Collection[Replica]], now: float) -> None:
        """Take in the kubelet's list: each of its pods, with the replicas that it holds."""
        self._listing = listing
        by_ref = {pod.ref: pod for pod in self.pods.values()}
        for ref, replicas in listing.items():
            for replica in replicas:
                self._note(replica, ref, by_ref.get(ref))
        in_list = {replica for replicas in listing.values() for replica in replicas}
        self.known = {
            replica: holder
            for replica, holder in self.known.items()
            if holder.uid in self.pods or replica in in_list
        }
        self._match_allocations(in_list, now)

    def _has_ended(self, holder: Holder) -> bool:
        """The API says so, and not the kubelet's list. Before Kubernetes 1.32, that goes on showing
        the devices of the pod that it admitted last until it admits another."""
        return holder.uid is not None and holder.uid not in self.pods

    def _note(self, replica: Replica, ref: str, pod: BoundPod | None) -> None:
        before = self.known.get(replica)
        # A StatefulSet's next pod has the same name, and may be bound before the list changes.
        if before and before.uid and before.ref == ref and not (pod and pod.admitted):
            return
        self.known[replica] = Holder(ref, pod.uid if pod else None)

    def _match_allocations(self, in_list: set[Replica], now: float) -> None:
        for call in self._unmatched:  # oldest first: each match rules a pod out for the next
            call.replicas -= in_list
            for resource in {replica.resource for replica in call.replicas}:
                if pod := self._only_one_waiting(call.candidates, resource):
                    self.known |= dict.fromkeys(call.replicas, Holder(pod.ref, pod.uid))
                    call.replicas = set()
        self._unmatched = [
            call for call in self._unmatched if call.replicas and now - call.at < MATCH_SECONDS
        ]

    def _candidates(self) -> set[str]:
        admitted = {pod.ref for pod in self.pods.values() if pod.admitted}
        # If the kubelet lists an ended pod's devices under a name, the entry is still that pod's,
        # and not that of a new pod with the same name.
        ended = {
            holder.ref
            for replica, holder in self.known.items()
            if self._has_ended(holder) and replica in self._listing.get(holder.ref, ())
        }
        return self._listing.keys() - admitted - ended

    def _only_one_waiting(self, refs: set[str], resource: str) -> BoundPod | None:
        waiting = [p for p in self.pods.values() if p.ref in refs and self.awaited(p, resource)]
        return waiting[0] if len(waiting) == 1 else None
