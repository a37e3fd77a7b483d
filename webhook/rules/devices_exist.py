"""Every pinned device is on one node, the same for all, and may be used."""

from collections.abc import Iterator

from gpupin.model.allocate.availability import why_not_pinnable
from gpupin.model.cluster.nodes import Node
from webhook.admission import Admission, Objection, container, refuse
from webhook.rules.hints import did_you_mean


def node_with_all_pins(admission: Admission) -> Node | None:
    found = [admission.nodes_with(uuid) for uuid in admission.demand.pins]
    names = {node.name for nodes in found for node in nodes}
    return found[0][0] if len(names) == 1 and all(found) else None


def devices_exist(admission: Admission) -> Iterator[Objection]:
    pinned_by = {uuid: gpus for gpus in reversed(admission.container_gpus) for uuid in gpus.pins}
    first_on: dict[str, str] = {}
    for uuid in admission.demand.pins:
        pins = f"{container(pinned_by[uuid])} pins {uuid}"
        match admission.nodes_with(uuid):
            case []:
                yield refuse(f"{pins}, which no node has", did_you_mean(admission, [uuid]))
            case [node]:
                first_on.setdefault(node.name, uuid)
                if refusal := why_not_pinnable(node, node.devices[uuid], admission.at_best):
                    yield refuse(f"{pins} on {node.name}, which is {refusal.cause}", refusal.remedy)
            case nodes:
                names = " and ".join(sorted(node.name for node in nodes))
                yield refuse(
                    f"{pins}, which nodes {names} both claim to have",
                    "Ask an admin to remove the stale node or label; gpupin doctor shows which.",
                )
    if len(first_on) > 1:
        places = "; ".join(f"{uuid} is on {name}" for name, uuid in first_on.items())
        yield refuse(
            f"the pod pins devices on different nodes: {places}",
            "A pod runs on one node, so pin devices of one node or split the pod.",
        )
