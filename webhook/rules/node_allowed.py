"""The pod's own constraints must allow the node that has its devices."""

from collections.abc import Iterator

from gpupin.sources.objects.selection import ruled_out_by
from webhook.admission import Admission, Objection, refuse


def node_allowed(admission: Admission) -> Iterator[Objection]:
    if admission.node and (constraint := ruled_out_by(admission.spec, admission.node)):
        yield refuse(
            f"the pod pins {admission.pins[0]}, which is on {admission.node.name}, "
            f"but its {constraint} rules that node out",
            "Remove that constraint: the pin finds the node by itself.",
        )
