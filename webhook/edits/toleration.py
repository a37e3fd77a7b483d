"""Lets a pin onto a tainted GPU node. Clusters do that by themselves only for GPU limits."""

from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json
from webhook.admission import Admission
from webhook.edits import manifest

TOLERATION = {"key": keys.GPU_TAINT, "operator": "Exists", "effect": "NoSchedule"}


def tolerate(admission: Admission) -> None:
    is_tolerated = any(map(_covers_the_taint, admission.spec.get("tolerations") or ()))
    if (admission.pins or admission.limits_by_claim) and not is_tolerated:
        manifest.extend(admission.spec, ["tolerations"], [dict(TOLERATION)])


def _covers_the_taint(toleration: Json) -> bool:
    defaults = {"key": keys.GPU_TAINT, "operator": "Equal", "effect": "NoSchedule"}
    return all((toleration.get(k) or defaults[k]) == value for k, value in TOLERATION.items())
