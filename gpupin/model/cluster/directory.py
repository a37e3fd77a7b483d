"""Which node has which device, which GPU resource and which reservation."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from gpupin.model.cluster import dra
from gpupin.model.cluster.dra import ResourceSlice
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.readings import Reading
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.cluster.reservations_in_force import Reservations
from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.cluster.taints import TaintRule
from gpupin.model.formats import keys

OnChange = Callable[[str, Node | None, Node | None], None]


class Directory:
    def __init__(
        self,
        on_change: OnChange = lambda name, old, new: None,
        resource_names: ResourceNames | None = None,
        gpu_taints: Collection[str] = (),
        *,
        may_lend: bool = True,
    ) -> None:
        self.reservations = Reservations(may_lend=may_lend)
        self.reserved_nodes: dict[str, Node] = {}  # those with a reservation of either kind
        self._favouring: dict[tuple[str, bool | None, bool], list[Node]] = {}
        self.nodes: dict[str, Node] = {}
        self.slices: dict[str, ResourceSlice] = {}
        self.taint_rules: dict[str, TaintRule] = {}
        self.mapped_resources: dict[str, str] = {}  # the limit that each DeviceClass serves
        self.resource_names = resource_names or ResourceNames()
        self._on_change = on_change
        self._gpu_taints = (keys.GPU_TAINT, *gpu_taints)  # the webhook tolerates that one for pins
        self._without_slices: dict[str, Node] = {}
        self._slices_on: dict[str, dict[str, ResourceSlice]] = {}
        self._nodes_with: dict[str, tuple[str, ...]] = {}

    def nodes_with(self, uuid: str) -> tuple[str, ...]:
        """The names of the nodes that have this device. More than one is a fault."""
        names = self._nodes_with.get(uuid, ())
        if len(names) < 2:
            return names
        # A card that was moved stays behind as lost on its old node.
        return tuple(name for name in names if not self.nodes[name].devices[uuid].lost) or names

    def node_with_pins(self, pod: Pod) -> Node | None:
        """The node that has the pod's first pinned device, and so the only one that it can use."""
        names = self.nodes_with(pod.demand.pins[0]) if pod.demand.pins else ()
        return self.nodes[names[0]] if names else None

    def nodes_showing(self, reading: Reading) -> tuple[str, ...]:
        """The nodes that a reading belongs to, found by its UUID. Its host label is the last
        resort, since that is often the name of the exporter's pod."""
        if nodes := self.nodes_with(reading.gpu_uuid):
            return nodes
        node = self.nodes.get(reading.host or "")
        return (node.name,) if node and not node.has_inventory else ()

    def pinnable_on(self, uuid: str) -> list[Node]:
        """The nodes to which a label or a claim can lead a pod that pins this device."""
        nodes = (self.nodes[name] for name in self.nodes_with(uuid))
        return [n for n in nodes if n.devices[uuid].labelled or dra.can_claim(n.devices[uuid])]

    def duplicates(self) -> dict[str, tuple[str, ...]]:
        """The devices that more than one node has, with those nodes."""
        listed_twice = (uuid for uuid, names in self._nodes_with.items() if len(names) > 1)
        return {uuid: names for uuid in listed_twice if len(names := self.nodes_with(uuid)) > 1}

    def owners(self) -> set[str]:
        """The namespaces for which a GPUReservation is in force."""
        reservations = (r for node in list(self.reserved_nodes.values()) for r in node.reservations)
        return {namespace for each in reservations for namespace in each.namespaces}

    def nodes_that_may_favour(self, pod: Pod) -> list[Node]:
        """Remembered by all that `Node.may_favour` reads of a pod. Do not change the list."""
        if not self.reserved_nodes:
            return []
        key = pod.namespace, pod.may_borrow, pod.runs_at_most is None
        if key not in self._favouring:
            self._favouring[key] = [n for n in self.reserved_nodes.values() if n.may_favour(pod)]
        return self._favouring[key]

    def nodes_reserved_for(self, namespace: str) -> set[str]:
        """By GPUReservations."""
        nodes = list(self.reserved_nodes.values())
        return {n.name for n in nodes if any(each.is_for(namespace) for each in n.reservations)}

    def is_gpu_resource(self, name: str) -> bool:
        return self.resource_names.is_gpu(name)

    def slices_on(self, node: str) -> Collection[ResourceSlice]:
        return self._slices_on.get(node, {}).values()

    def put_node(self, node: Node) -> None:
        node = replace(node, gpu_taints=self._gpu_taints)
        self._without_slices[node.name] = self.resource_names.with_gpu_offers_only(node)
        self._rebuild(node.name)

    def drop_node(self, name: str) -> None:
        self._without_slices.pop(name, None)
        self._rebuild(name)

    def put_slice(self, found: ResourceSlice) -> None:
        self.slices[found.name] = found
        self._slices_on.setdefault(found.node, {})[found.name] = found
        self._rebuild(found.node)

    def drop_slice(self, name: str) -> None:
        if gone := self.slices.pop(name, None):
            del self._slices_on[gone.node][name]
            if not self._slices_on[gone.node]:
                del self._slices_on[gone.node]
            self._rebuild(gone.node)

    def put_taint_rule(self, name: str, rule: TaintRule | None) -> None:
        """Pass None for one that is gone."""
        old = self.taint_rules.pop(name, None)
        self.taint_rules |= {name: rule} if rule else {}
        pools = {each.pool for each in (old, rule) if each and old != rule}
        for node in {s.node for s in self.slices.values() if pools & {None, s.pool}}:
            self._rebuild(node)

    def put_device_class(self, name: str, resource: str | None) -> None:
        """`resource` is the limit that the class serves, if it exists and serves any."""
        old = self.mapped_resources.pop(name, None)
        self.mapped_resources |= {name: resource} if resource else {}
        for node in list(self._slices_on) if resource != old else ():
            self._rebuild(node)

    def put_reservation(self, name: str, found: Reservation | None) -> None:
        """Pass None for one that is gone."""
        uuids = self.reservations.replace(name, found)
        for node in {node for uuid in uuids for node in self._nodes_with.get(uuid, ())}:
            self._rebuild(node)

    def set_borrowing(self, namespace: str, *, consents: bool) -> None:
        others = self.reservations.borrowing_namespaces - {namespace}
        self.reservations.borrowing_namespaces = others | {namespace} if consents else others
        for node in list(self.reserved_nodes):
            self._rebuild(node)

    def _rebuild(self, name: str) -> None:
        old = self.nodes.get(name)
        plain = self._without_slices.get(name)
        rules, mapped = self.taint_rules.values(), self.mapped_resources.values()
        new = plain and dra.with_slices(plain, self.slices_on(name), rules, mapped)
        if new and (reservations := self.reservations.on(new)):
            new = replace(new, reservations=reservations)
        if new == old:
            return
        was_reserved = self.reserved_nodes.pop(name, None)
        if new and (new.reservations or new.reserved):
            self.reserved_nodes[name] = new
        if was_reserved or name in self.reserved_nodes:
            self._favouring.clear()
        if old:
            for uuid in old.devices:
                if others := tuple(node for node in self._nodes_with.pop(uuid) if node != name):
                    self._nodes_with[uuid] = others
        if new:
            self.nodes[name] = new
            only_this = (name,)  # one tuple for all of its devices
            for uuid in new.devices:
                self._nodes_with[uuid] = self._nodes_with.get(uuid, ()) + only_this
        else:
            del self.nodes[name]
        self.resource_names.node_changed(old, new)
        self._on_change(name, old, new)
