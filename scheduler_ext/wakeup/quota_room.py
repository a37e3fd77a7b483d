"""Notices when a namespace with waiting pods gets more room in its GPU quota.

A raised quota is no event to the scheduler, and a pod that ends may be on a node that the waiting
one cannot use.
"""

import math
from collections.abc import Container

from gpupin.background import paced
from gpupin.model.cluster.quota import total
from gpupin.model.state.ledger import Ledger

Room = dict[tuple[str, str], int]  # by quota and resource


class QuotaRoom:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._least: dict[str, Room] = {}  # since the last `grown`, by namespace

    def watch(self, namespace: str) -> None:
        """Call this when the namespace's quota may be what a pod waits for."""
        least = self._least.setdefault(namespace, {})
        for key, room in self._room(namespace).items():
            least[key] = min(room, least.get(key, room))

    def keep_only(self, namespaces: Container[str]) -> None:
        self._least = {name: room for name, room in self._least.items() if name in namespaces}

    def grown(self) -> set[str]:
        """The watched namespaces that have more room than at the last call."""
        found = set()
        for name in paced(list(self._least)):
            before, now = self._least[name], self._room(name)
            self._least[name] = now
            if any(now.get(key, math.inf) > room for key, room in before.items()):
                found.add(name)
        return found

    def _room(self, namespace: str) -> Room:
        """The end of a hold makes room too, so their number counts like a quota that it uses."""
        with self._ledger.lock:
            room = {
                (quota.name, resource): hard
                - total(self._ledger.quota_usage(quota.scope), namespace, resource)
                for quota in self._ledger.quotas.of(namespace)
                for resource, hard in quota.hard.items()
            }
            if room:
                room["", "holds"] = -len(self._ledger.holds_in(namespace))
            return room
