"""What the webhook asks about all devices, in a time that hardly grows with the cluster."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import islice

from gpupin.model.cluster.devices import Device, Kind
from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.dra import has_claimable_devices
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.cluster.resources import Resource, offered_resources

MIN_SIMILARITY = 0.7  # unrelated UUIDs score about 0.4
MIN_PREFIX = 4


class DeviceIndex:
    """A directory that can also correct typos. A typo leaves the start or the end of a UUID
    intact, so the one that was meant is next to it when UUIDs are sorted forward or backward."""

    def __init__(
        self,
        nodes: Iterable[Node] = (),
        resource_names: ResourceNames | None = None,
        *,
        may_lend: bool = True,
    ) -> None:
        self.directory = Directory(self._reindex, resource_names, may_lend=may_lend)
        self._forward: list[tuple[str, str]] = []
        self._backward: list[tuple[str, str]] = []
        self._by_kind: dict[tuple[str | None, int, Kind], dict[str, Device]] = {}
        self._divided: dict[str, Node] = {}
        self._dra_nodes: dict[str, Node] = {}
        self._nvlink_nodes: set[str] = set()
        for node in nodes:
            self.directory.put_node(node)

    def pinnable_on(self, uuid: str) -> list[Node]:
        return self.directory.pinnable_on(uuid)

    def is_gpu_resource(self, name: str) -> bool:
        return self.directory.is_gpu_resource(name)

    def examples(self, uuids: Iterable[str]) -> list[Device]:
        named, nodes = set(uuids), self.directory.nodes
        hosts = {name for uuid in named for name in self.directory.nodes_with(uuid)}
        on_hosts = (d for name in hosts for d in _as_offered(nodes[name], _resources(nodes[name])))
        found = [d for d in on_hosts if not named.isdisjoint((d.uuid, d.parent))]
        for devices in self._by_kind.values():
            found += islice(
                (d for d in devices.values() if named.isdisjoint((d.uuid, d.parent))), 1
            )
        return found

    def has_nvlink(self) -> bool:
        return bool(self._nvlink_nodes)

    def divided_nodes(self) -> Iterable[Node]:
        return self._divided.values()

    def dra_nodes(self) -> Iterable[Node]:
        return self._dra_nodes.values()

    def nodes(self) -> Iterable[Node]:
        return self.directory.nodes.values()

    def node(self, name: str) -> Node | None:
        return self.directory.nodes.get(name)

    def nearest(self, text: str) -> str | None:
        wanted = _digits(text[:100])
        candidates = {
            (digits[::step], uuid)
            for index, step in ((self._forward, 1), (self._backward, -1))
            for at in [bisect_left(index, (wanted[::step],))]
            for digits, uuid in index[max(0, at - 2) : at + 2]
            if self.pinnable_on(uuid)
        }
        completions = [uuid for digits, uuid in candidates if digits.startswith(wanted)]
        if len(completions) == 1 and len(wanted) >= MIN_PREFIX:
            return completions[0]
        scored = ((SequenceMatcher(None, wanted, d).ratio(), uuid) for d, uuid in candidates)
        similarity, best = max(scored, default=(0, None))
        return best if similarity >= MIN_SIMILARITY else None

    def _reindex(self, name: str, old: Node | None, new: Node | None) -> None:
        for device in _as_offered(old, _resources(old)):
            self._by_kind.get(_kind_of(device), {}).pop(device.uuid, None)
        resources = _resources(new)
        for device in _as_offered(new, resources):
            self._by_kind.setdefault(_kind_of(device), {})[device.uuid] = device
        self._divided.pop(name, None)
        if new and any(resource.kind is not Kind.WHOLE for resource in resources):
            self._divided[name] = new
        self._dra_nodes.pop(name, None)
        if new and has_claimable_devices(new):
            self._dra_nodes[name] = new
        self._nvlink_nodes.discard(name)
        if new and new.topology and new.topology.has_nvlink:
            self._nvlink_nodes.add(name)

        before, after = (set(node.devices if node else ()) for node in (old, new))
        for uuid in before ^ after:
            for index, step in ((self._forward, 1), (self._backward, -1)):
                entry = (_digits(uuid)[::step], uuid)
                if uuid in after:
                    insort(index, entry)
                else:
                    del index[bisect_left(index, entry)]


def _resources(node: Node | None) -> list[Resource]:
    return offered_resources(node, list(node.devices.values())) if node else []


def _as_offered(node: Node | None, resources: list[Resource]) -> list[Device]:
    """The devices that a pod can use."""
    offered = {device.uuid: device for resource in resources for device in resource.devices}
    return [
        each for each in ({**node.devices, **offered} if node else {}).values() if not each.split
    ]


def _kind_of(device: Device) -> tuple[str | None, int, Kind]:
    """All that a selector can tell apart, but for the UUID."""
    return device.model, device.pods_memory_mib, device.kind


def _digits(text: str) -> str:
    return text.lower().removeprefix("gpu-").removeprefix("mig-")
