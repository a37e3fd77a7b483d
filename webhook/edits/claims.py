"""On a DRA node, a pin becomes a claim for that very device."""

import msgspec

from gpupin.model.formats import keys
from gpupin.settings import Injection
from gpupin.sources import dra
from gpupin.sources.kube.client import Json
from webhook.admission import Admission
from webhook.edits import manifest

RECORD = ("metadata", "annotations", keys.CLAIMED_PINS)
LABEL = ("metadata", "labels", keys.CLAIMS_LABEL)


def claim(admission: Admission) -> None:
    by_claim = admission.injection is Injection.DRA
    source = "resourceClaimName" if admission.demand.shared else "resourceClaimTemplateName"
    names = map(dra.claim_name, admission.pins if by_claim else ())
    manifest.reconcile(
        admission.spec, ["resourceClaims"], ({"name": n, source: n} for n in names), _ours
    )

    record = {}
    for gpus, container in admission.containers():
        pins = gpus.pins if by_claim else ()
        wanted = ({"name": dra.claim_name(uuid)} for uuid in pins)
        manifest.reconcile(container, ("resources", "claims"), wanted, _ours)
        if pins:
            record[gpus.container] = ",".join(pins)
            for resource in gpus.limits:
                manifest.erase(container, ("resources", "limits", resource))
                manifest.erase(container, ("resources", "requests", resource))

    if record:
        manifest.write(admission.manifest, RECORD, msgspec.json.encode(record).decode())
        manifest.write(admission.manifest, LABEL, "true")
    else:
        manifest.erase(admission.manifest, RECORD)
        manifest.erase(admission.manifest, LABEL)


def _ours(entry: Json) -> bool:
    return dra.pinned_by(entry.get("name")) is not None
