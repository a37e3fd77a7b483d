"""Which node has which device, from node labels, inventories and DRA slices."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from gpupin.model.nodes import DraSlice, Node

OnChange = Callable[[str, Node | None, Node | None], None]


class Directory:
    def __init__(self, on_change: OnChange = lambda name, old, new: None) -> None:
        self.nodes: dict[str, Node] = {}
        self.slices: dict[str, DraSlice] = {}
        self._on_change = on_change
        self._without_dra: dict[str, Node] = {}
        self._slices_on: dict[str, dict[str, DraSlice]] = {}
        self._homes: dict[str, tuple[str, ...]] = {}

    def homes(self, uuid: str) -> tuple[str, ...]:
        """The names of the nodes that have this device: more than one is a fault."""
        return self._homes.get(uuid, ())

    def pinnable_on(self, uuid: str) -> list[Node]:
        """The nodes to which a label or a claim can lead a pod that pins this device."""
        nodes = (self.nodes[name] for name in self.homes(uuid))
        return [n for n in nodes if n.devices[uuid].labelled or n.devices[uuid].dra_name]

    def doubles(self) -> dict[str, tuple[str, ...]]:
        return {uuid: names for uuid, names in self._homes.items() if len(names) > 1}

    def slices_on(self, node: str) -> Iterable[DraSlice]:
        return self._slices_on.get(node, {}).values()

    def put_node(self, node: Node) -> None:
        self._without_dra[node.name] = node
        self._rebuild(node.name)

    def drop_node(self, name: str) -> None:
        self._without_dra.pop(name, None)
        self._rebuild(name)

    def put_slice(self, dra_slice: DraSlice) -> None:
        self.slices[dra_slice.name] = dra_slice
        self._slices_on.setdefault(dra_slice.node, {})[dra_slice.name] = dra_slice
        self._rebuild(dra_slice.node)

    def drop_slice(self, name: str) -> None:
        if gone := self.slices.pop(name, None):
            del self._slices_on[gone.node][name]
            if not self._slices_on[gone.node]:
                del self._slices_on[gone.node]
            self._rebuild(gone.node)

    def _rebuild(self, name: str) -> None:
        old = self.nodes.get(name)
        plain = self._without_dra.get(name)
        new = plain and _with_dra(plain, list(self.slices_on(name)))
        if new == old:
            return
        for uuid in old.devices if old else ():
            if others := tuple(home for home in self._homes.pop(uuid) if home != name):
                self._homes[uuid] = others
        if new:
            self.nodes[name] = new
            for uuid in new.devices:
                self._homes[uuid] = (*self.homes(uuid), name)
        else:
            del self.nodes[name]
        self._on_change(name, old, new)


def _with_dra(node: Node, slices: list[DraSlice]) -> Node:
    if not slices:
        return node
    devices = dict(node.devices)
    for dra_slice in slices:
        if dra_slice.generation == max(s.generation for s in slices if s.pool == dra_slice.pool):
            for offered in dra_slice.devices:
                known = devices.get(offered.uuid, offered)
                # The agent's record is the fuller one; a label set by hand has no model.
                fuller = known if known.model else offered
                devices[offered.uuid] = replace(
                    fuller, dra_name=offered.dra_name, labelled=known.labelled
                )
    return replace(node, devices=devices, has_inventory=True)
