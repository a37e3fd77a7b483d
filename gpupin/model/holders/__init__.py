"""Who holds which device.

A pin names its devices. For every other pod there are three sources, each in its own module and
with the same function, `holdings`: the relay (`known`), DRA (`claims`), and Prometheus
(`inferred`), which is used only where neither of the others has the device.
"""

from collections.abc import Callable, Mapping

from gpupin.model.devices import Device, Holding
from gpupin.model.holders import claims, inferred, known
from gpupin.model.holders.facts import NodeFacts
from gpupin.model.nodes import Node
from gpupin.model.resources import Resource, Source, plugin_resources

HolderSource = Callable[[NodeFacts, Resource], Mapping[str, Holding]]

_SOURCES: dict[Source, HolderSource] = {
    Source.RELAY: known.holdings,
    Source.CLAIMS: claims.holdings,
    Source.INFERRED: inferred.holdings,
}


def resources_of(facts: NodeFacts, node: Node, devices: Mapping[str, Device]) -> list[Resource]:
    by_claim, others = claims.resources(devices.values())
    if node.relay:
        return [*by_claim, *known.resources(node)]
    listed = {uuid for pod in facts.pods.values() for uuid in pod.demand.plugin_devices}
    return [*by_claim, *plugin_resources(node, others, listed)]


def holdings(facts: NodeFacts, resource: Resource) -> Mapping[str, Holding]:
    """One for each of the resource's devices, by UUID."""
    return _SOURCES[resource.source](facts, resource)
