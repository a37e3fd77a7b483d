"""Has the scheduler try waiting pods again. A change in Prometheus is no event to it."""

from collections.abc import Iterable
from typing import NamedTuple

from gpupin.background import paced
from gpupin.model.pods import Pod
from gpupin.sources.kube import Kube
from scheduler_ext.placement import Placement
from scheduler_ext.turns import HOLD_SECONDS

BELL = "gpupin-wakeup"


def ring(kube: Kube, now: float) -> None:
    """One write that makes the scheduler retry every pod that an extender has refused.

    Any change to an object that it watches does that. This one describes no storage, lives in
    our own namespace, and unlike a node's, its changes reach pods that wait for any node.
    """
    kube.apply(
        f"/apis/storage.k8s.io/v1/namespaces/{kube.namespace}/csistoragecapacities/{BELL}",
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "CSIStorageCapacity",
            "metadata": {"name": BELL, "annotations": {"gpupin.io/rung-at": f"{now:.3f}"}},
            "storageClassName": BELL,
        },
    )


class Waiter(NamedTuple):
    pod: Pod
    nodes: frozenset[str]  # those that were refused
    since: float


class Waiting:
    """The pods that filter left without a node."""

    def __init__(self, placement: Placement) -> None:
        self.pods: dict[str, Waiter] = {}
        self._placement = placement
        self._changed: set[str] = set()
        self._node_sets: dict[frozenset[str], frozenset[str]] = {}
        self._woken_at = 0.0
        self._owed = True  # whoever waited before a restart is not known
        placement.ledger.listeners.append(self._changed.add)

    def refused(self, pod: Pod, nodes: Iterable[str], now: float) -> None:
        names = frozenset(nodes)  # one copy serves all the pods that were offered the same
        self.pods[pod.uid] = Waiter(pod, self._node_sets.setdefault(names, names), now)

    def due(self, now: float) -> bool:
        """Whether to wake the scheduler now. It stays so until `woken` is called."""
        ledger, turns = self._placement.ledger, self._placement.turns
        changed = self._changed | turns.review(now)
        self._changed.clear()
        self.pods = {u: w for u, w in self.pods.items() if not ledger.has_left(u, w.since, now)}
        self._node_sets = {waiter.nodes: waiter.nodes for waiter in self.pods.values()}
        renew = turns.need_renewal(now) and now - self._woken_at > HOLD_SECONDS / 3
        self._owed = self._owed or renew or self._any_fits(changed, now)
        return self._owed

    def woken(self, now: float) -> None:
        """All who waited at `now` are tried again, and filter tells us of those that still wait."""
        self._owed, self._woken_at = False, now
        self.pods = {uid: waiter for uid, waiter in self.pods.items() if waiter.since > now}

    def _any_fits(self, changed: set[str], now: float) -> bool:
        # Among pods that ask for the same, the one with the best claim to a turn speaks for all.
        last_first = sorted(self.pods.values(), key=lambda waiter: waiter.pod.precedence)
        speakers = {
            (pod.demand, pod.demand.pins and pod.namespace, nodes): pod
            for pod, nodes, _ in last_first
        }
        tries = ((pod, node) for (*_, nodes), pod in speakers.items() for node in changed & nodes)
        return any(not self._placement.refusal(pod, node, now) for pod, node in paced(tries))
