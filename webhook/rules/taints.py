"""A pin can run on one node only, so a taint there keeps it waiting."""

from collections.abc import Iterator

from gpupin.sources.objects.selection import is_tolerated
from gpupin.text import printable
from webhook.admission import Admission, Objection, warn
from webhook.edits.toleration import TOLERATION
from webhook.rules.kueue import is_queued


def taints_tolerated(admission: Admission) -> Iterator[Objection]:
    if not admission.node or is_queued(admission):  # Kueue adds the tolerations of its flavor later
        return
    tolerations = [*(admission.spec.get("tolerations") or ()), TOLERATION]
    for taint in admission.node.taints:
        if not is_tolerated(taint, tolerations):
            yield warn(
                f"node {admission.node.name} has the pinned GPU, but also the taint "
                f"{printable(taint.name)}:{taint.effect}, so the pod waits until it tolerates that"
            )
