"""Node affinity leads the pod to its devices, and the lock keeps other pins off them."""

from collections.abc import Collection

from gpupin.model import keys
from gpupin.settings import Injection
from gpupin.sources.kube import Json
from webhook.case import Case
from webhook.edits import manifest
from webhook.edits.manifest import NODE_TERMS, POD_ANTI_TERMS

EXCLUSIVE, SHARED = "exclusive", "shared"


def lock(case: Case) -> None:
    pins = () if case.injection is Injection.DRA else case.pins  # a claim does both jobs
    if pins != case.demand.pins:  # `decide` has forgotten all but those already
        forget(case, keep=pins)
    shared = case.demand.shared
    for uuid in pins:
        label = ("metadata", "labels", keys.LOCK_LABEL + uuid)
        manifest.write(case.manifest, label, SHARED if shared else EXCLUSIVE)
    if pins:
        manifest.require_of_node(case.spec, "matchExpressions", [_on_node(uuid) for uuid in pins])
        manifest.reconcile(case.spec, POD_ANTI_TERMS, (_repel(u, shared) for u in pins), _repelled)


def forget(case: Case, keep: Collection[str]) -> None:
    """Drop what an earlier admission added for other devices, which a copied pod carries along.

    Only a lock shows that an affinity is ours: anyone may require a UUID label by hand.
    """
    labels = manifest.read(case.manifest, ("metadata", "labels")) or {}
    locked = {k.removeprefix(keys.LOCK_LABEL) for k in labels if k.startswith(keys.LOCK_LABEL)}
    locked.update(filter(None, map(_repelled, manifest.read(case.spec, POD_ANTI_TERMS) or ())))
    stale = locked.difference(keep)
    if not stale:
        return
    for uuid in stale:
        manifest.erase(case.manifest, ("metadata", "labels", keys.LOCK_LABEL + uuid))
    manifest.reconcile(case.spec, POD_ANTI_TERMS, [], lambda term: _repelled(term) in stale)
    requirements = [_on_node(uuid) for uuid in stale]
    for term in manifest.node_terms(case.spec) or ():
        constrained = any(term.values())
        manifest.reconcile(term, ["matchExpressions"], [], requirements.__contains__)
        if constrained and not any(term.values()):  # the term was all ours
            manifest.erase(case.spec, NODE_TERMS)


def _on_node(uuid: str) -> Json:
    return {"key": keys.UUID_LABEL + uuid, "operator": "Exists"}


def _repel(uuid: str, shared: bool) -> Json:
    test = {"operator": "In", "values": [EXCLUSIVE]} if shared else {"operator": "Exists"}
    return {
        "labelSelector": {"matchExpressions": [{"key": keys.LOCK_LABEL + uuid, **test}]},
        "namespaceSelector": {},
        "topologyKey": keys.HOSTNAME_LABEL,
    }


def _repelled(term: Json) -> str | None:
    """The device that this anti-affinity term locks, if it is one of ours."""
    expressions = manifest.read(term, ("labelSelector", "matchExpressions")) or [{}]
    uuid: str = expressions[0].get("key", "").removeprefix(keys.LOCK_LABEL)
    return uuid if term in (_repel(uuid, True), _repel(uuid, False)) else None
