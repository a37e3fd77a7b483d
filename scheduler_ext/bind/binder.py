"""Bind: catch up, check again and book, write the Binding, and undo the booking if that fails."""

import logging
from typing import NamedTuple

import msgspec

from gpupin.clock import Clock
from gpupin.errors import ApiError, GpupinError
from gpupin.logs import about
from gpupin.model.allocate.booking import book
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats import keys, stored_assignment
from gpupin.model.state.ledger import Ledger
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.events import record_event
from gpupin.sources.objects.pods import WirePod, pods_in
from gpupin.sources.tables import to_model
from scheduler_ext.bind.catch_up import CatchUp
from scheduler_ext.bind.term import TERM_ANNOTATION

log = logging.getLogger(__name__)

CALL_TIMEOUT_SECONDS = 4
# If the checks before a bind take longer than this, the process may have been frozen halfway, and
# another extender may lead by now.
MAX_CHECK_SECONDS = 10


class Binding(NamedTuple):
    pod: Pod
    node: str
    term: int | None

    def manifest(self, booked: Pod) -> Json:
        """The API server copies a Binding's annotations to the pod."""
        # With the UID, a new pod under the same name is not bound in this one's place.
        metadata: Json = {"name": self.pod.name, "uid": self.pod.uid, "annotations": {}}
        if self.term:
            metadata["annotations"][TERM_ANNOTATION] = str(self.term)
        if booked.assigned:
            metadata["annotations"][stored_assignment.ANNOTATION] = booked.assigned.encode()
        if booked.borrowed_from:
            metadata["annotations"][keys.BORROWED] = ",".join(booked.borrowed_from)
        return {"metadata": metadata, "target": {"name": self.node}}


class Binder:
    def __init__(self, kube: Kube, ledger: Ledger, clock: Clock) -> None:
        self._kube, self._ledger, self._clock = kube, ledger, clock
        self.catch_up = CatchUp(kube, ledger, clock)
        self._unconfirmed: dict[str, Binding] = {}  # sent, with an unknown outcome; by pod

    def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        started = self._clock.monotonic()
        term = self.catch_up.before_bind(node)
        pod = self._pod(namespace, name, uid)
        earlier = self._ledger.placed_pod(uid)
        if earlier and earlier.node != node:
            raise GpupinError(f"the pod may already be bound to {earlier.node}")
        if earlier is None or self._ledger.is_booked(uid):
            self._book_and_write(Binding(pod, node, term), started)

    def resend_unconfirmed(self) -> None:
        """Send again each Binding whose outcome is unknown. Its booking stands meanwhile."""
        for binding in list(self._unconfirmed.values()):
            try:
                self._resend(binding)
            except GpupinError as error:
                log.warning("binding %s to %s: %s", binding.pod.ref, binding.node, error)

    def _resend(self, binding: Binding) -> None:
        started, uid = self._clock.monotonic(), binding.pod.uid
        is_our_term = self.catch_up.before_resend(binding.node, binding.term)
        if self._unconfirmed.get(uid) is not binding:  # the scheduler has asked again meanwhile
            return
        if not self._ledger.is_booked(uid):  # the watch has shown the pod bound or gone
            del self._unconfirmed[uid]
        elif is_our_term:
            self._book_and_write(binding, started)
        else:
            self._abandon(uid)
            raise GpupinError("not sent again, since another term has begun")

    def _book_and_write(self, binding: Binding, checks_started: float) -> None:
        pod, node, _ = binding
        if self._clock.monotonic() - checks_started > MAX_CHECK_SECONDS:
            raise GpupinError("gpupin's ledger is not current: the extender has stalled")
        if refusal := book(self._ledger, pod, node, self._clock.time()):
            self._abandon(pod.uid)
            raise GpupinError(f"node {node} had {refusal.summary}")
        was_unconfirmed = pod.uid in self._unconfirmed
        try:
            self._create(binding)
        except ApiError as error:
            self.catch_up.force_recheck()  # the cause may be that another extender has taken over
            # A refusal of this try, such as a 429, says nothing of an earlier one that was lost.
            if error.outcome_unknown or (was_unconfirmed and error.status not in (404, 409)):
                self._unconfirmed[pod.uid] = binding
            else:
                self._unconfirmed.pop(pod.uid, None)
                self._ledger.unbook(pod.uid)
            raise
        self._unconfirmed.pop(pod.uid, None)
        bound = self._ledger.placed_pod(pod.uid) or pod
        _log_binding(bound, node)
        self._tell_if_borrower(bound)

    def _tell_if_borrower(self, pod: Pod) -> None:
        if not pod.borrowed_from:
            return
        seconds = min(pod.grace_seconds, self._ledger.settings.max_grace_seconds)
        lenders = (
            "a large pod that waits" if name == keys.THE_LINE else f"reservation {name}"
            for name in pod.borrowed_from
        )
        message = (
            f"This pod borrows from {' and '.join(lenders)}. When its GPUs are needed back it is "
            f"evicted, with no notice and {seconds} s to end."
        )
        try:
            record_event(self._kube, pod, "Borrowing", message, subject=None, kind="Normal")
        except ApiError as error:
            log.warning("cannot record an event: %s", error)

    def _abandon(self, uid: str) -> None:
        """Give up the pod's unconfirmed Binding, if it has one, and free its devices."""
        if binding := self._unconfirmed.pop(uid, None):
            self.catch_up.end_term(binding.term)
            self._ledger.unbook(uid)

    def _create(self, binding: Binding) -> None:
        pod, sent_at = binding.pod, self._clock.monotonic()
        path = f"{pods_in(pod.namespace)}/{pod.name}/binding"
        query = {"timeout": f"{CALL_TIMEOUT_SECONDS}s"}  # the API server gives up when we do
        manifest = binding.manifest(self._ledger.placed_pod(pod.uid) or pod)
        try:
            self._kube.create(path, manifest, query, CALL_TIMEOUT_SECONDS)
            self.catch_up.bound(pod.uid, sent_at)
        except ApiError as error:
            if error.status != 409 or not self._is_bound(pod, binding.node):
                raise

    def _is_bound(self, pod: Pod, node: str) -> bool:
        """Whether the pod is on that node already, by an earlier Binding whose reply was lost."""
        try:
            found = self._fetch(pod.namespace, pod.name, pod.uid)
        except ApiError as error:
            raise ApiError(0, str(error)) from error
        return found is not None and found.node == node

    def _pod(self, namespace: str, name: str, uid: str) -> Pod:
        if known := self._ledger.pod(uid):
            return known
        if pod := self._fetch(namespace, name, uid):
            return pod
        raise GpupinError(f"pod {namespace}/{name} has been deleted")

    def _fetch(self, namespace: str, name: str, uid: str) -> Pod | None:
        found = self._kube.find(f"{pods_in(namespace)}/{name}", CALL_TIMEOUT_SECONDS)
        pod = to_model(msgspec.convert(found, WirePod), self._ledger) if found else None
        return pod if pod and pod.uid == uid else None


def _log_binding(pod: Pod, node: str) -> None:
    devices = pod.known_devices
    requested = (f"{amount} {resource}" for resource, amount in pod.demand.requested)
    what = ", ".join(devices if pod.assigned else (*devices, *requested))
    lent = f", borrowed from {', '.join(pod.borrowed_from)}" if pod.borrowed_from else ""
    log.info(
        "bound %s to %s, with %s%s",
        pod.ref,
        node,
        what or "no GPU",
        lent,
        extra=about(pod.ref, node, devices),
    )
