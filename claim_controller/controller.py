"""An exclusive pin needs a claim template in its namespace, and a shared pin a claim.

Kubernetes does the rest: it makes each pod a claim from the template, and frees the device.
"""

import logging
from typing import Any, NamedTuple

from flask import Flask
from prometheus_client import CollectorRegistry

from gpupin.background import repeat
from gpupin.errors import ApiError
from gpupin.model import keys
from gpupin.sources import dra
from gpupin.sources.kube import Json, Kube, Query
from gpupin.sources.meta import NamespacedObject
from gpupin.sources.pods import PODS, UNFINISHED, WirePod
from gpupin.sources.watch import Table, Watch
from gpupin.web import base_app

log = logging.getLogger(__name__)

TEMPLATES, CLAIMS = "resourceclaimtemplates", "resourceclaims"
RETRY_SECONDS = 5


class Need(NamedTuple):
    collection: str
    namespace: str
    uuid: str

    @property
    def path(self) -> str:
        return f"{dra.API}/namespaces/{self.namespace}/{self.collection}"

    def manifest(self) -> Json:
        spec = dra.claim_spec(self.uuid)
        return {
            "metadata": {"name": dra.claim_name(self.uuid), "labels": {keys.CLAIMS_LABEL: "true"}},
            "spec": {"spec": spec} if self.collection == TEMPLATES else spec,
        }


def needs_of(pod: WirePod) -> set[Need]:
    return {
        Need(collection, pod.metadata.namespace, uuid)
        for claim in pod.spec.resource_claims or ()
        for collection, name in (
            (TEMPLATES, claim.resource_claim_template_name),
            (CLAIMS, claim.resource_claim_name),
        )
        if (uuid := dra.pinned_by(name))
    }


class Controller:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        self._needs: dict[str, set[Need]] = {}  # by pod
        self._made: dict[str, dict[str, NamespacedObject]] = {TEMPLATES: {}, CLAIMS: {}}
        self._watches: list[Watch[Any]] = []

    def start(self) -> None:
        due = repeat(self.reconcile, RETRY_SECONDS)
        ours = {"labelSelector": keys.CLAIMS_LABEL}
        tables: list[Table[Any]] = [
            Table.of_dict(f"{dra.API}/{collection}", NamespacedObject, rows, ours)
            for collection, rows in self._made.items()
        ]
        tables.append(self._pods(ours | {"fieldSelector": UNFINISHED}))
        self._watches = [Watch(self._kube, t, optional=True, on_event=due.set) for t in tables]
        for watch in self._watches:
            watch.start()

    def problem(self) -> str | None:
        if not self._watches or any(watch.absent for watch in self._watches):
            return dra.NO_API
        return next(filter(None, (watch.problem() for watch in self._watches)), None)

    def reconcile(self) -> None:
        if self.problem():
            return
        needed = set[Need]().union(*self._needs.values())
        made = {
            Need(collection, found.metadata.namespace, uuid): found.metadata
            for collection, rows in self._made.items()
            for found in rows.values()
            if (uuid := dra.pinned_by(found.metadata.name))
        }
        for need in needed ^ made.keys():
            try:
                if need in needed:
                    self._kube.create(need.path, need.manifest())
                elif not made[need].deletion_timestamp:
                    same_one = {"preconditions": {"uid": made[need].uid}}
                    self._kube.delete(f"{need.path}/{made[need].name}", same_one)
            except ApiError as error:  # one namespace's quota must not hold up the others
                if error.status != 409:
                    log.warning("%s for %s: %s", need.path, need.uuid, error)

    def _pods(self, query: Query) -> Table[WirePod]:
        """Keeps only what each pod needs, since the pod itself can take a megabyte."""
        needs = self._needs

        def put(pod: WirePod) -> None:
            needs[pod.key] = needs_of(pod)

        return Table(PODS, WirePod, put, lambda uid: needs.pop(uid, None), needs.keys, query)


def start(kube: Kube) -> Flask:
    controller = Controller(kube)
    controller.start()
    return base_app(__name__, CollectorRegistry(), controller.problem)
