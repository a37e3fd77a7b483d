"""On a DRA node, a pin becomes a claim for that very device."""

import msgspec

from gpupin.model import keys
from gpupin.settings import Injection
from gpupin.sources import dra
from gpupin.sources.kube import Json
from webhook.case import Case
from webhook.edits import manifest

RECORD = ("metadata", "annotations", keys.CLAIMED_PINS)
LABEL = ("metadata", "labels", keys.CLAIMS_LABEL)


def claim(case: Case) -> None:
    by_claim = case.injection is Injection.DRA
    source = "resourceClaimName" if case.demand.shared else "resourceClaimTemplateName"
    names = map(dra.claim_name, case.pins if by_claim else ())
    manifest.reconcile(
        case.spec, ["resourceClaims"], ({"name": n, source: n} for n in names), _ours
    )

    record = {}
    for ask, container in case.containers():
        pins = ask.pins if by_claim else ()
        wanted = ({"name": dra.claim_name(uuid)} for uuid in pins)
        manifest.reconcile(container, ("resources", "claims"), wanted, _ours)
        if pins:
            record[ask.container] = ",".join(pins)
            for resource in ask.limits:
                manifest.erase(container, ("resources", "limits", resource))
                manifest.erase(container, ("resources", "requests", resource))

    if record:
        manifest.write(case.manifest, RECORD, msgspec.json.encode(record).decode())
        manifest.write(case.manifest, LABEL, "true")
    else:
        manifest.erase(case.manifest, RECORD)
        manifest.erase(case.manifest, LABEL)


def _ours(entry: Json) -> bool:
    return dra.pinned_by(entry.get("name")) is not None
