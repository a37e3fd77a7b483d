"""The extender protocol. Its envelopes are Go structs without tags, hence the PascalCase."""

from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct, field

from gpupin.sources.kube.meta import Object
from gpupin.sources.objects.pods import WirePod

# These become part of a URL path.
Name = Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.-]{0,252}\Z")]


class NodeList(Struct):
    items: list[Raw] | None = None


class FilterArgs(Struct, rename="pascal"):
    """The arguments of filter and prioritize: names with `nodeCacheCapable`, else whole nodes."""

    pod: WirePod
    nodes: NodeList | None = None
    node_names: list[str] | None = None

    def names(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        if self.nodes is None:
            raise msgspec.ValidationError("one of Nodes and NodeNames must be set")
        return [msgspec.json.decode(raw, type=Object).key for raw in self.nodes.items or ()]


class FilterResult(Struct, rename="pascal"):
    nodes: NodeList | None = None
    node_names: list[str] | None = None
    failed_nodes: dict[str, str] = {}
    # The scheduler's preemption reruns only its own filters, so it cannot help against ours.
    failed_and_unresolvable_nodes: dict[str, str] = {}
    error: str = ""


class HostScore(Struct, rename="pascal"):
    host: str
    score: int


class BindArgs(Struct, rename="pascal"):
    pod_name: Name
    pod_namespace: Name
    node: Name
    pod_uid: str = field(name="PodUID")


class MetaPod(Struct):
    uid: str = field(name="UID")


class MetaVictims(Struct):
    pods: list[MetaPod] | None = field(default=None, name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")

    def uids(self) -> list[str]:
        return [pod.uid for pod in self.pods or ()]


class Victims(Struct):
    pods: list[Object] | None = field(default=None, name="Pods")
    violations: int = field(default=0, name="NumPDBViolations")


class PreemptArgs(Struct, rename="pascal"):
    pod: WirePod
    node_name_to_victims: dict[str, Victims] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims] | None = None

    def candidates(self) -> dict[str, MetaVictims]:
        whole = {
            node: MetaVictims([MetaPod(p.metadata.uid) for p in found.pods or ()], found.violations)
            for node, found in (self.node_name_to_victims or {}).items()
        }
        return self.node_name_to_meta_victims or whole
