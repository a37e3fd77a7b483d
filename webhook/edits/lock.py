"""Node affinity leads the pod to its devices, and the lock keeps other pins off them.

The lock is a pod label for each device, and a required pod anti-affinity against that label.
"""

from collections.abc import Collection

from gpupin.model.formats import keys
from gpupin.settings import Injection
from gpupin.sources.kube.client import Json
from webhook.admission import Admission
from webhook.edits import manifest
from webhook.edits.manifest import NODE_TERMS, POD_ANTI_TERMS

EXCLUSIVE, SHARED = "exclusive", "shared"


def lock(admission: Admission) -> None:
    pins = () if admission.injection is Injection.DRA else admission.pins  # a claim does both jobs
    if pins != admission.demand.pins:  # `decide` has already removed all others
        remove_stale_locks(admission, keep=pins)
    shared = admission.demand.shared
    for uuid in pins:
        label = ("metadata", "labels", keys.LOCK_LABEL + uuid)
        manifest.write(admission.manifest, label, SHARED if shared else EXCLUSIVE)
    if pins:
        manifest.require_of_node(
            admission.spec, "matchExpressions", [_on_node(uuid) for uuid in pins]
        )
        manifest.reconcile(
            admission.spec,
            POD_ANTI_TERMS,
            (_anti_affinity(u, shared) for u in pins),
            _device_locked_by,
        )


def remove_stale_locks(admission: Admission, keep: Collection[str]) -> None:
    """Drop what an earlier admission added for other devices, which a copied pod carries along.

    Only a lock shows that an affinity is ours: anyone may require a UUID label by hand.
    """
    labels = manifest.read(admission.manifest, ("metadata", "labels")) or {}
    locked = {k.removeprefix(keys.LOCK_LABEL) for k in labels if k.startswith(keys.LOCK_LABEL)}
    locked.update(
        filter(None, map(_device_locked_by, manifest.read(admission.spec, POD_ANTI_TERMS) or ()))
    )
    stale = locked.difference(keep)
    if not stale:
        return
    for uuid in stale:
        manifest.erase(admission.manifest, ("metadata", "labels", keys.LOCK_LABEL + uuid))
    manifest.reconcile(
        admission.spec, POD_ANTI_TERMS, [], lambda term: _device_locked_by(term) in stale
    )
    requirements = [_on_node(uuid) for uuid in stale]
    for term in manifest.node_terms(admission.spec) or ():
        constrained = any(term.values())
        manifest.reconcile(term, ["matchExpressions"], [], requirements.__contains__)
        if constrained and not any(term.values()):  # the term was all ours
            manifest.erase(admission.spec, NODE_TERMS)


def _on_node(uuid: str) -> Json:
    return {"key": keys.UUID_LABEL + uuid, "operator": "Exists"}


def _anti_affinity(uuid: str, shared: bool) -> Json:
    test = {"operator": "In", "values": [EXCLUSIVE]} if shared else {"operator": "Exists"}
    return {
        "labelSelector": {"matchExpressions": [{"key": keys.LOCK_LABEL + uuid, **test}]},
        "namespaceSelector": {},
        "topologyKey": keys.HOSTNAME_LABEL,
    }


def _device_locked_by(term: Json) -> str | None:
    """The device that this anti-affinity term locks, if it is one of ours."""
    expressions = manifest.read(term, ("labelSelector", "matchExpressions")) or [{}]
    uuid: str = expressions[0].get("key", "").removeprefix(keys.LOCK_LABEL)
    return uuid if term in (_anti_affinity(uuid, True), _anti_affinity(uuid, False)) else None
