"""Every pinned device is on one node, the same for all, and may be used."""

from collections.abc import Iterator

from gpupin.model.nodes import Device, Node
from webhook.case import Case, Objection, container, refuse
from webhook.rules.hints import LIST_THEM, did_you_mean
from webhook.rules.well_formed import MAX_PINS


def the_node_of(case: Case) -> Node | None:
    homes = [case.homes(uuid) for uuid in case.demand.pins]
    names = {node.name for nodes in homes for node in nodes}
    return homes[0][0] if len(names) == 1 and all(homes) else None


def devices_exist(case: Case) -> Iterator[Objection]:
    pinners = {uuid: ask for ask in reversed(case.asks) for uuid in ask.pins}
    first_on: dict[str, str] = {}
    for uuid in case.demand.pins[:MAX_PINS]:
        pins = f"{container(pinners[uuid])} pins {uuid}"
        match case.homes(uuid):
            case []:
                yield refuse(f"{pins}, which no node has.\n{did_you_mean(case, [uuid])}")
            case [node]:
                first_on.setdefault(node.name, uuid)
                device = node.devices[uuid]
                if bar := node.bar_to_pinning(device, case.namespace.name):
                    yield refuse(
                        f"{pins} on {node.name}, which is {bar}.\n{_instead(node, device)}"
                    )
            case nodes:
                names = " and ".join(sorted(node.name for node in nodes))
                yield refuse(
                    f"{pins}, which nodes {names} both claim to have.\n"
                    "Ask an admin to remove the stale node or label; gpupin doctor shows which."
                )
    if len(first_on) > 1:
        places = "; ".join(f"{uuid} is on {name}" for name, uuid in first_on.items())
        yield refuse(
            f"the pod pins devices on different nodes: {places}.\n"
            "A pod runs on one node, so pin devices of one node or split the pod."
        )


def _instead(node: Node, device: Device) -> str:
    slices = [other.uuid for other in node.devices.values() if other.parent == device.uuid]
    if slices and not device.lost:
        return f"Pin one of its slices: {', '.join(slices)}"
    return f"Pin another device, or ask an admin. {LIST_THEM}"
