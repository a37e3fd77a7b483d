"""Who holds which device.

A pin names its devices. For every other pod there are three sources, each in its own module and
with the same function, `allocations`: the relay (`known`), DRA (`claims`), and Prometheus
(`inferred`), which is used only where neither of the others has the device.
"""

from collections.abc import Callable, Mapping

from gpupin.model.cluster import dra
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.resources import Resource, Source, offered_resources
from gpupin.model.state.device_state import DeviceAllocation
from gpupin.model.state.facts import NodeFacts
from gpupin.model.state.holders import claims, inferred, known

HolderSource = Callable[[NodeFacts, Resource], Mapping[str, DeviceAllocation]]

_SOURCES: dict[Source, HolderSource] = {
    Source.RELAY: known.allocations,
    Source.CLAIMS: claims.allocations,
    Source.INFERRED: inferred.allocations,
}


def resources_of(facts: NodeFacts, node: Node, devices: Mapping[str, Device]) -> list[Resource]:
    by_claim, others = dra.resources(devices.values())
    listed = {uuid for pod in facts.pods.values() for uuid in pod.demand.plugin_devices}
    return [*by_claim, *offered_resources(node, others, listed)]


def allocations(facts: NodeFacts, resource: Resource) -> Mapping[str, DeviceAllocation]:
    """One for each of the resource's devices, by UUID."""
    return _SOURCES[resource.source](facts, resource)
