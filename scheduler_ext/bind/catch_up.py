"""Makes sure, before a bind or an eviction, that the ledger has the pods of every extender.

While binds follow each other closely, our scheduler leads and the ledger has them all. After any
pause it may not have led: this process is new, was the standby, or was frozen. The extender then
claims the term, and checks each node against the API until its watch has proved to be current.
"""

import threading
from dataclasses import replace

from gpupin.clock import Clock
from gpupin.errors import GpupinError
from gpupin.model.state.ledger import Ledger
from gpupin.sources import tables
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.pods import UNFINISHED
from scheduler_ext.bind.term import Term

PAUSE_SECONDS = 3  # a standby waits 15 s for the scheduler's lease, by default
WATCH_WAIT_SECONDS = 2


class CatchUp:
    def __init__(self, kube: Kube, ledger: Ledger, clock: Clock) -> None:
        self._kube, self._ledger, self._clock = kube, ledger, clock
        self._term = Term(kube, clock)
        self._lock, self._listing = threading.Lock(), threading.Lock()
        self._last_bind_at = self._paused_until = float("-inf")
        # A pod that we have bound since the pause. Once the watch shows it, it has shown all
        # that was bound before.
        self._marker: str | None = None

    def before_bind(self, node: str) -> int | None:
        """Gives the term to bind in. Raises if the ledger is behind on that node."""
        with self._lock:
            if self._clock.monotonic() - self._last_bind_at > PAUSE_SECONDS:
                self._term.claim()
                self._paused_until, self._marker = self._clock.monotonic(), None
            self._last_bind_at, term = self._clock.monotonic(), self._term.number
        # One at a time, or every bind of a burst would make a list before the first has its marker.
        with self._listing:
            if self._marker is None or self._ledger.is_booked(self._marker):
                self._wait_for_pods_on(node)
        return term

    def before_resend(self, node: str, term: int | None) -> bool:
        """Whether a Binding of that term may be sent again. This starts no new term, since no
        scheduler has asked for the resend."""
        if not self.is_running(term):
            return False
        self._wait_for_pods_on(node)
        return True

    def is_running(self, term: int | None) -> bool:
        return self._term.is_running(term)

    def bound(self, uid: str, sent_at: float) -> None:
        """Note that a Binding has succeeded."""
        if self._marker is None and sent_at > self._paused_until and self._ledger.placed_pod(uid):
            self._marker = uid

    def force_recheck(self) -> None:
        """Treat the next bind as the first after a pause."""
        self._last_bind_at = float("-inf")

    def end_term(self, term: int | None) -> None:
        """Have the next bind start a new term, so that no Binding of this one can succeed late."""
        self._term.end(term)
        self.force_recheck()

    def _wait_for_pods_on(self, node: str) -> None:
        # The list goes into a ledger of its own. In ours, a late watch would undo it.
        actual = Ledger(self._ledger.settings)
        query = {"fieldSelector": f"{UNFINISHED},spec.nodeName={node}"}
        replace(tables.pods(actual), query=query).load(self._kube)
        deadline = self._clock.monotonic() + WATCH_WAIT_SECONDS
        while not all(self._has(pod.uid, node) for pod in actual.pods_on(node)):
            if self._clock.monotonic() > deadline:
                raise GpupinError(f"gpupin's ledger is not current: it lacks a pod on node {node}")
            self._clock.sleep(0.02)

    def _has(self, uid: str, node: str) -> bool:
        pod = self._ledger.placed_pod(uid)
        return pod is not None and pod.node == node
