"""On DRA nodes, a pod's GPU limits become claims, with its selector if it has one."""

import msgspec

from gpupin.model.cluster.requests import ContainerGpus
from gpupin.sources import dra
from gpupin.sources.dra import selector_claims
from gpupin.sources.dra.selector_claims import NAME_PREFIX
from gpupin.sources.kube.client import Json
from webhook.admission import Admission
from webhook.edits import manifest
from webhook.edits.pin_limits import set_limits
from webhook.edits.variable import remove_variable

RECORD = ("metadata", "annotations", dra.CLAIMED_LIMITS)
LABEL = ("metadata", "labels", dra.SELECTOR_LABEL)


def claim_limits(admission: Admission) -> None:
    containers = admission.container_gpus if admission.limits_by_claim else []
    wanted = selector_claims.claims_for(containers, admission.demand.selector.rules)
    claims = {f"{NAME_PREFIX}{number}": claim for number, claim in enumerate(wanted)}
    entries = (
        {"name": name, "resourceClaimTemplateName": claim.template.name}
        for name, claim in claims.items()
    )
    manifest.reconcile(admission.spec, ["resourceClaims"], entries, _ours)

    before, record = selector_claims.recorded_limits(admission.pod.annotations), {}
    for gpus, container in admission.containers():
        own = [{"name": name} for name, c in claims.items() if gpus.container in c.containers]
        manifest.reconcile(container, ("resources", "claims"), own, _ours)
        if own:
            record[gpus.container] = gpus.limits
            set_limits(container, {}, remove=list(gpus.limits))
        elif gpus.container in before and not gpus.pins:
            _restore_limits(gpus, container)

    if record:
        text = msgspec.json.encode(record, order="sorted").decode()
        manifest.write(admission.manifest, RECORD, text)
        manifest.write(admission.manifest, LABEL, "true")
    else:
        manifest.erase(admission.manifest, RECORD)
        manifest.erase(admission.manifest, LABEL)


def _restore_limits(gpus: ContainerGpus, container: Json) -> None:
    """For a copy of a pod that had claims."""
    set_limits(container, gpus.limits, remove=[])
    if gpus.variable.text == "void":  # set in an isolated namespace; it would hide a plugin's GPUs
        remove_variable(container)


def _ours(entry: Json) -> bool:
    return bool(entry.get("name", "").startswith(NAME_PREFIX))
