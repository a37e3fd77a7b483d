"""A GPU pod may not name a node that is wholly reserved for others."""

from collections.abc import Iterator

from gpupin.model.allocate.refusals import TO_BORROW
from gpupin.model.cluster.reservations import Access
from webhook.admission import Admission, Objection, refuse


def node_is_not_reserved(admission: Admission) -> Iterator[Objection]:
    node = admission.devices.node(admission.pod.spec.node_name or "")
    if not (node and node.reservations and admission.demand.requested):
        return
    closed = [each for each in node.reservations if each.access(admission.at_best) is Access.NONE]
    usable = {uuid for uuid, each in node.devices.items() if not (each.lost or each.split)}
    if usable <= {uuid for each in closed for uuid in each.devices} and closed:
        borrow = f" {TO_BORROW}" if closed[0].lends and admission.can_reach_extender else ""
        yield refuse(
            f"its nodeName is {node.name}, whose GPUs are reserved for other namespaces "
            f"(reservation {closed[0].name})",
            f"Remove nodeName, so that the scheduler finds it a node.{borrow}",
        )
