"""ConfigMap `gpupin-holds`, through which every ledger knows the extender's holds.

Only the extender sees why a pod waits. With its holds published, the commands and the dashboard
give its answers, and a standby or restarted extender keeps the order. Pods appear by UID, since
every user may read this.
"""

from typing import Literal

import msgspec
from msgspec import Struct

from gpupin.model.holds import Hold
from gpupin.model.ledger import Ledger
from gpupin.skipped import report_skipped
from gpupin.sources.kube import Kube
from gpupin.sources.meta import Object
from gpupin.sources.nesting import decode
from gpupin.sources.watch import Table

NAME = "gpupin-holds"
KEY = "holds"
MAX_HOLDS = 2500  # with the longest node names, this still fits into a ConfigMap


class StoredHolds(Struct):
    version: Literal[1] = 1
    holds: list[Hold] = []


class WireConfigMap(Object):
    data: dict[str, str] | None = None

    def holds(self) -> list[Hold]:
        """A hold only orders waiting pods, so an unreadable list is simply written anew."""
        try:
            return decode((self.data or {}).get(KEY, "{}").encode(), StoredHolds).holds
        except msgspec.DecodeError as error:
            report_skipped("configmaps", NAME, error)
            return []


class PublishedHolds:
    def __init__(self, kube: Kube, ledger: Ledger, namespace: str) -> None:
        self._kube, self._ledger = kube, ledger
        self._path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._published: list[Hold] = []

    def table(self) -> Table[WireConfigMap]:
        def put(found: WireConfigMap) -> None:
            self._published = found.holds()
            for hold in self._published:
                self._ledger.hold(hold)

        def drop(name: str) -> None:
            self._published = []

        query = {"fieldSelector": f"metadata.name={NAME}"}
        return Table(self._path, WireConfigMap, put, drop, list, query)

    def publish(self) -> None:
        """Write if the ledger has a hold that is not there. An ended hold needs no write: readers
        ignore those that have expired, or whose pod no longer waits."""
        pending = self._ledger.pending
        live = [hold for hold in self._ledger.holds if hold.pod in pending]
        live.sort(key=lambda hold: pending[hold.pod].precedence, reverse=True)
        del live[MAX_HOLDS:]
        published = {(hold.pod, hold.node): hold for hold in self._published}
        if any(hold.outlasts(published.get((hold.pod, hold.node))) for hold in live):
            data = {KEY: msgspec.json.encode(StoredHolds(holds=live)).decode()}
            self._kube.patch(f"{self._path}/{NAME}", {"data": data})
            self._published = live
