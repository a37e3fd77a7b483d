"""What the webhook asks about all devices, in a time that hardly grows with the cluster."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from difflib import SequenceMatcher
from itertools import islice

from gpupin.model.devices import Device
from gpupin.model.directory import Directory
from gpupin.model.nodes import Node
from gpupin.model.resource_names import ResourceNames

MIN_SIMILARITY = 0.7  # unrelated UUIDs score about 0.4
MIN_PREFIX = 4


class DeviceIndex:
    """A directory that can also correct typos. A typo leaves the start or the end of a UUID
    intact, so the one that was meant is next to it when UUIDs are sorted forward or backward."""

    def __init__(
        self, nodes: Iterable[Node] = (), resource_names: ResourceNames | None = None
    ) -> None:
        self.directory = Directory(self._reindex, resource_names)
        self._forward: list[tuple[str, str]] = []
        self._backward: list[tuple[str, str]] = []
        self._by_kind: dict[tuple[str | None, int | None], dict[str, Device]] = {}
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
        on_hosts = (device for name in hosts for device in nodes[name].devices.values())
        found = [d for d in on_hosts if not (d.split or named.isdisjoint((d.uuid, d.parent)))]
        for devices in self._by_kind.values():
            found += islice(
                (d for d in devices.values() if named.isdisjoint((d.uuid, d.parent))), 1
            )
        return found

    def has_nvlink(self) -> bool:
        return bool(self._nvlink_nodes)

    def nodes(self) -> Iterable[Node]:
        return self.directory.nodes.values()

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
        for device in old.devices.values() if old else ():
            self._by_kind.get((device.model, device.memory_mib), {}).pop(device.uuid, None)
        for device in new.devices.values() if new else ():
            if not device.split:
                self._by_kind.setdefault((device.model, device.memory_mib), {})[device.uuid] = (
                    device
                )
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


def _digits(text: str) -> str:
    return text.lower().removeprefix("gpu-").removeprefix("mig-")
