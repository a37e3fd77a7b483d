"""What a cordon or a reservation does beyond its device, or fails to do."""

from collections.abc import Collection, Iterator

from gpupin.model.allocate.claims import taint_reason
from gpupin.model.allocate.kubelet import could_collide, is_closed
from gpupin.model.cluster.resources import Source
from gpupin.model.state.node_state import NodeState


def side_effects(
    state: NodeState, uuids: Collection[str], *, has_taint_rules: bool = False
) -> Iterator[str]:
    """Sentences for the admin who has just restricted these devices of the node."""
    node = state.node.name
    for uuid in uuids:
        if slices := state.node.slices_of(uuid):
            yield f"that includes the MIG slices of {uuid}: {', '.join(slices)}"

    for name, found in state.resources.items():
        if not any(d.uuid in uuids or d.device.card in uuids for d in found.devices):
            continue
        others = sum(not (each.restricted or each.device.lost) for each in found.devices)
        way_out = f"gpupin relay enable {node}"
        if found.resource.source is Source.CLAIMS:
            named = [d for d in found.devices if d.uuid in uuids or d.device.card in uuids]
            if not all(map(taint_reason, named)):
                yield f"a reservation keeps no ResourceClaim off a device on {node}"
            elif not has_taint_rules:
                yield (
                    f"the ResourceClaims of pods can still get a cordoned device on {node}. "
                    "To stop that, set the chart's dra.taintRules"
                )
        elif is_closed(state, found):
            if others:
                yield (
                    f"{node} now takes no {name} requests, since its kubelet could pick any "
                    f"device. That leaves {others} more to pins only. To open them: {way_out}"
                )
        elif found.resource.source is Source.INFERRED and could_collide(found):
            yield (
                f"with mixing: allow, the kubelet of {node} may still hand the device to a "
                f"{name} request. To stop that: {way_out}"
            )
