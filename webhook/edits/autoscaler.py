"""Keeps Cluster Autoscaler from adding a node for a pod that waits for particular devices.

It copies an existing node's labels, UUIDs and all, into its picture of a new one.
"""

from gpupin.model.formats import keys
from webhook.admission import Admission
from webhook.edits import manifest

NEVER = "876000h"  # a hundred years, as a Go duration


def prevent_scale_up(admission: Admission) -> None:
    annotation = ("metadata", "annotations", keys.SCALE_UP_DELAY)
    present = manifest.read(admission.manifest, annotation)
    rules = admission.demand.selector.rules
    if admission.pins or any(rule.uuids and not rule.excludes for rule in rules):
        manifest.write(admission.manifest, annotation, present or NEVER)
    elif present == NEVER:  # a copy of a pod that had a pin
        manifest.erase(admission.manifest, annotation)
