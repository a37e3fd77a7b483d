"""Tells the extender that a pod is to wait for a card for each GPU that it requests."""

from gpupin.model.formats import keys
from gpupin.settings import Routing
from webhook.admission import Admission
from webhook.edits import manifest


def mark_separate_cards(admission: Admission) -> None:
    annotation = ("metadata", "annotations", keys.SEPARATE_CARDS)
    if admission.separate_cards and admission.routing is not Routing.NONE:
        manifest.write(admission.manifest, annotation, "true")
    else:
        manifest.erase(admission.manifest, annotation)
