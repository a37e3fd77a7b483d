"""An exclusive pin or a limit needs a claim template, and a shared pin a claim.

Kubernetes does the rest: it makes each pod a claim from the template, and frees the device.
"""

import logging
from typing import Any, NamedTuple

from flask import Flask
from prometheus_client import CollectorRegistry

from gpupin.background import repeat
from gpupin.errors import ApiError
from gpupin.model.cluster.selector_annotations import read_selector
from gpupin.model.formats import keys
from gpupin.sources import dra
from gpupin.sources.dra import selector_claims
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.meta import NamespacedObject
from gpupin.sources.kube.watch import Table, Watch
from gpupin.sources.objects.pods import PODS, UNFINISHED, WirePod
from gpupin.web import base_app

log = logging.getLogger(__name__)

TEMPLATES, CLAIMS = "resourceclaimtemplates", "resourceclaims"
RETRY_SECONDS = 5


class Need(NamedTuple):
    collection: str
    namespace: str
    name: str

    @property
    def path(self) -> str:
        return f"{dra.API}/namespaces/{self.namespace}/{self.collection}"

    def manifest(self, spec: Json) -> Json:
        return {
            "metadata": {"name": self.name, "labels": {keys.CLAIMS_LABEL: "true"}},
            "spec": {"spec": spec} if self.collection == TEMPLATES else spec,
        }


Needs = dict[Need, Json]  # with the spec of the claim


def needs_of(pod: WirePod) -> Needs:
    """Each name stands for one spec, so no pod can decide what another pod's claim selects."""
    containers = selector_claims.with_recorded_limits(pod.container_gpus(), pod.annotations)
    claims = selector_claims.claims_for(containers, read_selector(pod.annotations).rules)
    templates = {claim.template.name: claim.template for claim in claims}
    needs, namespace = {}, pod.metadata.namespace
    for entry in pod.spec.resource_claims or ():
        collection = CLAIMS if entry.resource_claim_name else TEMPLATES
        name = entry.resource_claim_name or entry.resource_claim_template_name or ""
        if uuid := dra.pinned_by(name):
            needs[Need(collection, namespace, dra.claim_name(uuid))] = dra.claim_spec(uuid)
        elif collection == TEMPLATES and name in templates:
            needs[Need(collection, namespace, name)] = templates[name].claim_spec()
    return needs


def _is_ours(name: str) -> bool:
    return bool(dra.pinned_by(name)) or name.startswith(selector_claims.NAME_PREFIX)


class Controller:
    def __init__(self, kube: Kube) -> None:
        self._kube = kube
        # By label, since one watch cannot select either of two, and then by pod.
        self._needs: dict[str, dict[str, Needs]] = {keys.CLAIMS_LABEL: {}, dra.SELECTOR_LABEL: {}}
        self._made: dict[str, dict[str, NamespacedObject]] = {TEMPLATES: {}, CLAIMS: {}}
        self._watches: list[Watch[Any]] = []

    def start(self) -> None:
        due = repeat(self.reconcile, RETRY_SECONDS)
        ours = {"labelSelector": keys.CLAIMS_LABEL}
        tables: list[Table[Any]] = [
            Table.of_dict(f"{dra.API}/{collection}", NamespacedObject, rows, ours)
            for collection, rows in self._made.items()
        ]
        tables += map(self._pods, self._needs)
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
        of_pods = (needs for by_pod in self._needs.values() for needs in by_pod.values())
        needed = {need: spec for needs in of_pods for need, spec in needs.items()}
        made = {
            Need(collection, found.metadata.namespace, found.metadata.name): found.metadata
            for collection, rows in self._made.items()
            for found in rows.values()
            if _is_ours(found.metadata.name)
        }
        for need in needed.keys() ^ made.keys():
            try:
                if need in needed:
                    self._kube.create(need.path, need.manifest(needed[need]))
                elif not made[need].deletion_timestamp:
                    same_one = {"preconditions": {"uid": made[need].uid}}
                    self._kube.delete(f"{need.path}/{need.name}", same_one)
            except ApiError as error:  # one namespace's quota must not hold up the others
                if error.status != 409:
                    log.warning("%s/%s: %s", need.path, need.name, error)

    def _pods(self, label: str) -> Table[WirePod]:
        """Keeps only what each pod needs, since the pod itself can take a megabyte."""
        needs, query = self._needs[label], {"labelSelector": label, "fieldSelector": UNFINISHED}

        def put(pod: WirePod) -> None:
            needs[pod.key] = needs_of(pod)

        return Table(PODS, WirePod, put, lambda uid: needs.pop(uid, None), needs.keys, query)


def start(kube: Kube) -> Flask:
    controller = Controller(kube)
    controller.start()
    return base_app(__name__, CollectorRegistry(), controller.problem)
