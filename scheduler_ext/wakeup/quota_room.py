"""Notices when a namespace with waiting pods gets more room in its GPU quota.

A raised quota is no event to the scheduler, and a pod that ends may be on a node that the waiting
one cannot use.
"""

import math
from collections.abc import Iterable

from gpupin.background import paced
from gpupin.model.cluster.quota import total
from gpupin.model.state.ledger import Ledger

Room = dict[tuple[str, str], int]  # by quota and resource


class QuotaRoom:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._least: dict[str, Room] = {}  # since the last `has_grown`, by namespace

    def note(self, namespace: str) -> None:
        """Call this when a pod of the namespace is refused."""
        least = self._least.setdefault(namespace, {})
        for key, room in self._room(namespace).items():
            least[key] = min(room, least.get(key, room))

    def has_grown(self, namespaces: Iterable[str]) -> bool:
        names, has_grown = set(namespaces), False
        self._least = {name: room for name, room in self._least.items() if name in names}
        for name in paced(names):
            before, now = self._least.get(name, {}), self._room(name)
            self._least[name] = now
            has_grown |= any(now.get(key, math.inf) > room for key, room in before.items())
        return has_grown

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
