"""Limits on a pod's size, far above what real pods bring.

They are checked before all else, since the other rules and the edits multiply these numbers.
"""

from collections.abc import Iterator

import msgspec

from gpupin.model.formats import keys
from gpupin.model.formats.device_list import MAX_POD_CHARACTERS, TOO_MUCH
from gpupin.sources.objects.pods import MAX_DEVICE_REQUESTS
from webhook.admission import Admission, Objection, refuse
from webhook.edits import manifest

MAX_PINS = 128  # sixteen GPUs of seven slices each fit
MAX_NODE_REQUIREMENTS = 1000
MAX_REFERENCES = 1000
REFERENCE = f"$({keys.VISIBLE_DEVICES})"


def within_limits(admission: Admission) -> Iterator[Objection]:
    demand = admission.demand
    if any(TOO_MUCH in (gpus.variable, gpus.annotation) for gpus in admission.container_gpus):
        yield refuse(
            f"the pod's device lists add up to over {MAX_POD_CHARACTERS:,} characters",
            "Name devices only in the containers that use them.",
        )
    if len(demand.pins) > MAX_PINS:
        yield refuse(
            f"the pod pins over {MAX_PINS} devices, more than one node has", "Split the pod."
        )
    if len(demand.device_requests) > MAX_DEVICE_REQUESTS:
        yield refuse(
            f"the pod's containers make over {MAX_DEVICE_REQUESTS} pins and GPU requests",
            "Split the pod.",
        )

    # A lock names its label twice: as a label, and in the anti-affinity against it.
    labels_and_affinity = (admission.pod.labels, admission.spec.get("affinity"))
    lock_mentions = _occurrences(keys.LOCK_LABEL, labels_and_affinity)
    if lock_mentions > 2 * MAX_PINS:
        yield refuse(
            f"the pod carries locks for over {MAX_PINS} devices",
            f"Remove the labels {keys.LOCK_LABEL}*, and the anti-affinity against them.",
        )
    if (demand.pins or lock_mentions) and _node_requirements(admission) > MAX_NODE_REQUIREMENTS:
        yield refuse(
            f"the pod's required node affinity has over {MAX_NODE_REQUIREMENTS:,} entries",
            "Remove it: a pin chooses the node by itself.",
        )
    if demand.pins and _occurrences(REFERENCE, admission.spec) > MAX_REFERENCES:
        yield refuse(
            f"the pod has {REFERENCE} over {MAX_REFERENCES:,} times",
            "Read the variable inside the container instead.",
        )


def _occurrences(text: str, part: object) -> int:
    return msgspec.json.encode(part).count(text.encode())


def _node_requirements(admission: Admission) -> int:
    """Leaves out those that admission adds, so that a pod passes the second time too."""
    terms = manifest.node_terms(admission.spec) or []
    ours = {keys.UUID_LABEL + uuid for uuid in admission.demand.pins}
    entries = (entry for term in terms for entry in term.get("matchExpressions") or ())
    return len(terms) + sum(entry.get("key") not in ours for entry in entries)
