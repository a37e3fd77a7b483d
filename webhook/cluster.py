"""The webhook's view of nodes, namespaces and quotas."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from gpupin.errors import ApiError
from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.dra import can_claim
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.quota import Quotas
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Injection, Pins
from gpupin.sources import dra, tables
from gpupin.sources.kube.client import Kube, Query
from gpupin.sources.kube.meta import Object
from gpupin.sources.kube.nesting import decode
from gpupin.sources.kube.watch import Table, Watch
from gpupin.sources.objects import quotas, reservations
from gpupin.sources.objects.nodes import NODES, WireNode
from gpupin.sources.objects.reservations import NAMESPACES, WireReservation
from webhook.admission import Devices, Namespace
from webhook.nearest import DeviceIndex

MAX_AGE_SECONDS = 60
LOOKUP_TIMEOUT_SECONDS = 3  # well inside the API server's wait for our answer
MAX_LOOKUPS = 4


class Cluster:
    def __init__(self, kube: Kube, settings: AdmissionSettings) -> None:
        names = ResourceNames(settings.gpu_resource)
        self.index = DeviceIndex(resource_names=names, may_lend=settings.preemption)
        self._kube = kube
        self._namespaces: dict[str, Object] = {}
        directory = self.index.directory
        self._watches: list[Watch[Any]] = [
            Watch(kube, tables.nodes(directory, with_labels=True)),
            Watch(kube, Table.of_dict(NAMESPACES, Object, self._namespaces)),
        ]
        # Not among those: during an upgrade, a new replica may not have the right to these yet.
        # The extender still holds a pod that is admitted meanwhile.
        self._quotas = Quotas()
        self._further_watches: list[Watch[Any]] = [
            Watch(kube, quotas.table(self._quotas)),
            Watch(kube, reservations.table(directory), optional=True),
            Watch(kube, tables.device_classes(directory), optional=True),
        ]
        self._needs_dra = settings.injection is Injection.DRA
        (self._watches if self._needs_dra else self._further_watches).append(
            Watch(kube, tables.slices(directory), optional=True)
        )

    def start(self) -> None:
        for watch in (*self._watches, *self._further_watches):
            watch.start()

    def problem(self) -> str | None:
        """Why no pod can be judged now."""
        for watch in self._watches:
            if watch.absent:
                return f"--injection dra cannot work: {dra.NO_API}"
            if problem := watch.problem(MAX_AGE_SECONDS):
                return problem
        if self._needs_dra and not self.index.directory.slices:
            return f"--injection dra cannot work: no node has a {keys.DRA_DRIVER} ResourceSlice"
        return None

    def namespace(self, name: str) -> Namespace:
        found = self._namespaces.get(name) or self._fetch_namespace(name)  # it may be brand new
        return Namespace.labelled(name, found.labels)._replace(quotas=self._quotas.of(name))

    def refreshed_namespace(self, known: Namespace, default: Pins) -> Namespace:
        """An admin may have just allowed pins there, or raised its quota."""
        name = known.name
        with suppress(ApiError):  # what is known will do
            if known.why_pins_are_denied(default):
                fresh = Namespace.labelled(name, self._fetch_namespace(name).labels)
                known = fresh._replace(quotas=known.quotas)
            if known.quotas:
                fresh_quotas = quotas.quotas_in(self._kube, name, LOOKUP_TIMEOUT_SECONDS)
                known = known._replace(quotas=fresh_quotas)
        return known

    def refreshed(self, uuids: Iterable[str]) -> Devices:
        return _Refreshed(self._kube, self.index, uuids)

    def list_reservations(self) -> list[Reservation]:
        """From the API server, since one file can create several within a moment."""
        rows: dict[str, WireReservation] = {}
        table = Table.of_dict(reservations.RESERVATIONS, WireReservation, rows)
        table.load(self._kube, LOOKUP_TIMEOUT_SECONDS)
        return [each.to_model() for each in rows.values()]

    def _fetch_namespace(self, name: str) -> Object:
        fetched = self._kube.find(f"{NAMESPACES}/{name}", LOOKUP_TIMEOUT_SECONDS)
        return msgspec.convert(fetched or {}, Object)


class _Refreshed:
    """The index, with some devices' nodes read anew. It is not written back, since the
    watch may have delivered something newer meanwhile."""

    def __init__(self, kube: Kube, index: DeviceIndex, uuids: Iterable[str]) -> None:
        self.nearest, self.is_gpu_resource = index.nearest, index.is_gpu_resource
        self.examples, self.has_nvlink, self.nodes = index.examples, index.has_nvlink, index.nodes
        self.divided_nodes, self.dra_nodes = index.divided_nodes, index.dra_nodes
        self.node = index.node
        self._index, self._fresh = index, Directory()
        self._fresh.reservations = index.directory.reservations
        self._asked: list[str] = []
        for uuid in uuids:
            if not self._fresh.nodes_with(uuid) and len(self._asked) < MAX_LOOKUPS:
                self._fetch(kube, uuid)

    def pinnable_on(self, uuid: str) -> list[Node]:
        known = self._index.pinnable_on(uuid)
        if uuid in self._asked:  # it has no label any more, but a DRA driver may offer it
            known = [node for node in known if can_claim(node.devices[uuid])]
        return self._fresh.pinnable_on(uuid) or known

    def _fetch(self, kube: Kube, uuid: str) -> None:
        self._asked.append(uuid)
        query: Query = {"labelSelector": keys.UUID_LABEL + uuid, "limit": 0}
        for page in kube.pages(NODES, query, LOOKUP_TIMEOUT_SECONDS):
            for raw in page.items or ():
                node = decode(raw, WireNode).to_model(with_labels=True)
                self._fresh.put_node(node)
                for resource_slice in self._index.directory.slices_on(node.name):
                    self._fresh.put_slice(resource_slice)
