"""ConfigMap `gpupin-holds`, through which every ledger knows the extender's holds.

Only the leading extender sees why a pod waits, and only it writes here. With its holds published,
the commands and the dashboard give its answers, and a standby or restarted extender keeps the
order. Pods appear by UID, since every user may read this.
"""

from typing import Literal

import msgspec
from msgspec import Struct

from gpupin.model.formats.line import StoredLine
from gpupin.model.state.holds import Hold, Waiter
from gpupin.model.state.ledger import Ledger
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.config_maps import ConfigMap, config_maps_in, one_config_map

NAME = "gpupin-holds"
KEY = "holds"
LINE_KEY = "line"  # an extender of an earlier release leaves it as it is
MAX_HOLDS = 2000  # with the longest node names, this still fits into a ConfigMap


class StoredHolds(Struct):
    version: Literal[1] = 1
    holds: list[Hold] = []


class PublishedHolds:
    """Keeps a ledger's holds equal to the published ones, in one direction or the other."""

    def __init__(self, kube: Kube, ledger: Ledger, namespace: str) -> None:
        self._kube, self._ledger, self._namespace = kube, ledger, namespace
        self._published: list[Hold] = []
        self._published_line = StoredLine()
        self._is_publisher = False

    def table(self) -> Table[ConfigMap]:
        def put(found: ConfigMap) -> None:
            self._published = found.decoded(KEY, StoredHolds).holds
            self._published_line = found.decoded(LINE_KEY, StoredLine)
            if not self._is_publisher:
                self._take_over()

        return one_config_map(self._namespace, NAME, put)

    def publish(self) -> None:
        """For the leading extender: make the ConfigMap say what the ledger does."""
        self._is_publisher, ledger = True, self._ledger
        waiters = [Waiter(pod, h) for h in ledger.holds() if (pod := ledger.waiting_pod(h.pod))]
        waiters.sort(key=lambda waiter: waiter.place_in_line, reverse=True)
        holds = [waiter.hold for waiter in waiters[:MAX_HOLDS]]
        line = StoredLine(turns=ledger.line().turns)
        if (holds, line) != (self._published, self._published_line):
            stored = {KEY: StoredHolds(holds=holds), LINE_KEY: line}
            data = {key: msgspec.json.encode(each).decode() for key, each in stored.items()}
            self._kube.patch(f"{config_maps_in(self._namespace)}/{NAME}", {"data": data})
            self._published, self._published_line = holds, line

    def follow(self) -> None:
        """For an extender that does not lead, or no longer does."""
        if self._is_publisher:
            self._is_publisher = False
            self._take_over()

    def _take_over(self) -> None:
        self._ledger.replace_holds(self._published)
        self._ledger.replace_line(self._published_line.turns)
