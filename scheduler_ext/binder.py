"""Bind: check again, book, write the Binding, and undo the booking only if it surely failed."""

import logging
import time

import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.model.pods import Pod
from gpupin.sources.kube import Kube
from gpupin.sources.pods import WirePod, pods_in
from scheduler_ext.placement import Placement

log = logging.getLogger(__name__)

CALL_TIMEOUT_SECONDS = 4  # three calls fit into the time that the scheduler gives us


class Binder:
    def __init__(self, kube: Kube, placement: Placement) -> None:
        self._kube, self._placement, self._ledger = kube, placement, placement.ledger
        self._unsettled: dict[str, tuple[Pod, str]] = {}

    def bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        pod = self._pod(namespace, name, uid)
        earlier = self._ledger.placed.get(uid)
        if earlier and earlier.node != node:
            raise GpupinError(f"the pod may already be bound to {earlier.node}")
        if not earlier and (refusal := self._placement.book(pod, node, time.time())):
            raise GpupinError(f"node {node} {refusal.reason}")
        self._write(pod, node)

    def settle(self) -> None:
        """Send again each Binding whose outcome is unknown. Its booking stands meanwhile."""
        for uid, (pod, node) in list(self._unsettled.items()):
            if uid not in self._ledger.booked:  # the watch has shown the pod bound or gone
                self._unsettled.pop(uid, None)
                continue
            try:
                self._write(pod, node)
            except ApiError as error:
                log.warning("binding %s to %s: %s", pod.ref, node, error)

    def _pod(self, namespace: str, name: str, uid: str) -> Pod:
        if known := self._ledger.pending.get(uid) or self._ledger.placed.get(uid):
            return known
        if pod := self._fetch(namespace, name, uid):
            return pod
        raise GpupinError(f"pod {namespace}/{name} has been deleted")

    def _fetch(self, namespace: str, name: str, uid: str) -> Pod | None:
        found = self._kube.find(f"{pods_in(namespace)}/{name}", CALL_TIMEOUT_SECONDS)
        pod = msgspec.convert(found, WirePod).to_model() if found else None
        return pod if pod and pod.uid == uid else None

    def _write(self, pod: Pod, node: str) -> None:
        in_doubt = pod.uid in self._unsettled
        try:
            self._create_binding(pod, node)
        except ApiError as error:
            # A refusal of this try, such as a 429, says nothing of an earlier one that was lost.
            if error.outcome_unknown or (in_doubt and error.status not in (404, 409)):
                self._unsettled[pod.uid] = (pod, node)
            else:
                self._unsettled.pop(pod.uid, None)
                self._ledger.unbook(pod.uid)
            raise
        self._unsettled.pop(pod.uid, None)

    def _create_binding(self, pod: Pod, node: str) -> None:
        # With the UID, a new pod under the same name is not bound in this one's place.
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"name": node}}
        path = f"{pods_in(pod.namespace)}/{pod.name}/binding"
        try:
            self._kube.create(path, binding, timeout=CALL_TIMEOUT_SECONDS)
        except ApiError as error:
            if error.status != 409 or not self._is_bound(pod, node):
                raise

    def _is_bound(self, pod: Pod, node: str) -> bool:
        """A conflict may be with our own earlier Binding, whose reply was lost."""
        try:
            found = self._fetch(pod.namespace, pod.name, pod.uid)
        except ApiError as error:
            raise ApiError(0, str(error)) from error
        return found is not None and found.node == node
