"""Nodes on the wire, with gpupin's labels and annotations."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model.cluster.devices import Device, series_key
from gpupin.model.cluster.nodes import CordonNote, Node, Offer, Recovery
from gpupin.model.cluster.taints import Taint
from gpupin.model.cluster.topology import topology_of
from gpupin.model.formats import inventory, keys, relay_status, uuids
from gpupin.model.formats.inventory import Gpu, Inventory
from gpupin.model.formats.quantities import Quantity, whole_number
from gpupin.model.formats.relay_status import RelayDevice, RelayStatus
from gpupin.model.formats.signals import NO_SIGNALS
from gpupin.sources.kube.meta import Condition, Object, Wire, condition
from gpupin.sources.kube.nesting import decode

NODES = "/api/v1/nodes"
T = TypeVar("T")
Stored = TypeVar("Stored", Inventory, RelayStatus)
Note = TypeVar("Note", CordonNote, Recovery)

_BARE = Node("")  # all nodes share its empty collections, which saves 3 MB on 5,000


class Spec(Wire):
    unschedulable: bool | None = None
    taints: list[Taint] | None = None


class Status(Wire):
    capacity: dict[str, Quantity] | None = None
    allocatable: dict[str, Quantity] | None = None
    conditions: list[Condition] | None = None


class WireNode(Object):
    spec: Spec = field(default_factory=Spec)
    status: Status = field(default_factory=Status)

    def inventory(self) -> Inventory | None:
        return self._stored(keys.INVENTORY, Inventory, inventory.VERSION)

    def relay_status(self) -> RelayStatus | None:
        """None unless the relay is alive. A dead one cannot take its annotation back, but the
        kubelet takes its resource off the Node."""
        is_alive = whole_number((self.status.allocatable or {}).get(keys.RELAY_RESOURCE))
        return self._last_relay_status() if is_alive else None

    def _last_relay_status(self) -> RelayStatus | None:
        status = self._stored(keys.RELAY_STATUS, RelayStatus, relay_status.VERSION)
        return status and replace(status, devices=tuple(map(_with_shared_names, status.devices)))

    def cordoned(self) -> frozenset[str]:
        return frozenset(uuids.find_all(self.annotations.get(keys.CORDONED, "")))

    def cordon_notes(self) -> dict[str, CordonNote]:
        """An older gpupin, or an edit by hand, ends a cordon and leaves its note."""
        notes = self._notes(keys.CORDON_NOTES, dict[str, CordonNote])
        return {uuid: note for uuid, note in notes.items() if uuid in self.cordoned()}

    def recoveries(self) -> dict[str, Recovery]:
        return self._notes(keys.RECOVERED, dict[str, Recovery])

    def reserved(self) -> dict[str, tuple[str, ...]]:
        text = self.annotations.get(keys.RESERVED) or "{}"
        try:
            found = msgspec.json.decode(text, type=dict[str, tuple[str, ...]])
        except msgspec.DecodeError as error:
            cause = f'{error}; it should read {{"GPU-<uuid>": ["<namespace>"]}}'
            raise GpupinError(self._unreadable(keys.RESERVED, cause)) from error
        return {uuids.canonical(uuid) or uuid: namespaces for uuid, namespaces in found.items()}

    def labelled_uuids(self) -> list[str]:
        prefix = keys.UUID_LABEL
        return [key.removeprefix(prefix) for key in self.labels if key.startswith(prefix)]

    def to_model(self, *, with_labels: bool = False) -> Node:
        problems = []

        def readable(read: Callable[[], T]) -> T | None:
            try:
                return read()
            except GpupinError as error:
                problems.append(str(error))
                return None

        found, relay = readable(self.inventory), readable(self.relay_status)
        last_relay_status = None
        with suppress(GpupinError):  # a dead relay's annotation is not worth an alert
            last_relay_status = None if relay else self._last_relay_status()
        if (reserved := readable(self.reserved)) is None:
            # Reserved for nobody is safer than open to everybody.
            reserved = dict.fromkeys(uuids.find_all(self.annotations[keys.RESERVED]), ())

        devices = {device.uuid: device for device in _devices_in(found)}
        for reported in relay.devices if relay else ():
            devices.setdefault(reported.uuid, Device(reported.uuid))
        for uuid in self.labelled_uuids():
            if uuid in devices or uuids.canonical(uuid) == uuid:
                device = devices.get(uuid) or Device(uuid)
                devices[device.uuid] = replace(device, labelled=True)
            else:
                cause = "it is not GPU- or MIG- and a UUID in lower case"
                problems.append(self._unreadable(keys.UUID_LABEL + uuid, cause))
        gpus = found.gpus if found else ()
        ready = condition(self.status.conditions, "Ready")
        return Node(
            sys.intern(self.metadata.name),
            devices,
            self._offers(),
            has_inventory=found is not None,
            unidentified=(found and found.unidentified) or (),
            empty_mib=_empty_memory(gpus) or _BARE.empty_mib,
            cordoned=self.cordoned() or _BARE.cordoned,
            cordon_notes=readable(self.cordon_notes) or _BARE.cordon_notes,
            reserved=reserved or _BARE.reserved,
            recoveries=readable(self.recoveries) or _BARE.recoveries,
            signals={g.uuid: g.health for g in gpus if g.health != NO_SIGNALS} or _BARE.signals,
            replaced_by={old: g.uuid for g in gpus for old in g.replaces} or _BARE.replaced_by,
            product=_intern(self.labels.get("nvidia.com/gpu.product")),
            mig_strategy=_intern(self.labels.get("nvidia.com/mig.strategy")),
            uses_mps=self.labels.get("nvidia.com/gpu.sharing-strategy") == "mps",
            relay=relay,
            last_relay_status=last_relay_status,
            relay_label=_intern(self.labels.get(keys.RELAY_LABEL)),
            topology=topology_of(found.gpus) if found else None,
            unschedulable=bool(self.spec.unschedulable),
            ready=ready is None or ready.status == "True",
            taints=_shared(tuple(self.spec.taints or ())),
            labels=_interned(self.labels) if with_labels else _BARE.labels,
            problems=tuple(problems),
        )

    def _offers(self) -> dict[str, Offer]:
        """Every extended resource. A directory works out which of them stand for GPUs."""
        allocatable = self.status.allocatable or {}
        offers = {}
        for name, capacity in (self.status.capacity or allocatable).items():
            if "/" in name:
                prefix = name.removesuffix(keys.SHARED_SUFFIX)
                offers[sys.intern(name)] = Offer(
                    whole_number(capacity),
                    whole_number(allocatable.get(name)),
                    replicas=whole_number(self.labels.get(f"{prefix}.replicas")) or None,
                    devices=whole_number(self.labels.get(f"{prefix}.count")) or None,
                )
        return offers

    def _stored(self, key: str, kind: type[Stored], version: int) -> Stored | None:
        if key not in self.annotations:
            return None
        try:
            found = decode(self.annotations[key].encode(), kind)
        except msgspec.DecodeError as error:
            raise GpupinError(self._unreadable(key, error)) from error
        if found.version != version:
            cause = f"it has version {found.version}, from a newer gpupin"
            raise GpupinError(self._unreadable(key, cause))
        return found

    def _notes(self, key: str, kind: type[dict[str, Note]]) -> dict[str, Note]:
        if not self.annotations.get(key):
            return {}
        try:
            return decode(self.annotations[key].encode(), kind)
        except msgspec.DecodeError as error:
            cause = f"{error}; mend or remove that annotation"
            raise GpupinError(self._unreadable(key, cause)) from error

    def _unreadable(self, key: str, cause: object) -> str:
        return f"cannot read {key} on node {self.metadata.name}: {cause}"


def _devices_in(found: Inventory | None) -> Iterator[Device]:
    for position, gpu in enumerate(found.gpus if found else ()):
        model = _intern(gpu.model)
        split = gpu.mig_mode == "enabled"
        yield Device(
            sys.intern(gpu.uuid),
            model,
            _shared(gpu.memory_mib),
            gpu.index,
            split=split,
            lost=gpu.lost,
            numa_node=gpu.numa_node,
            position=position,
            mig_profiles=_shared(gpu.mig_profiles),
        )
        for part in gpu.slices:
            yield Device(
                part.uuid,
                model,
                part.memory_mib,
                gpu.index,
                parent=gpu.uuid,
                gpu_instance=part.gpu_instance,
                profile=_intern(part.profile),
                lost=gpu.lost,
                numa_node=gpu.numa_node,
            )


def _empty_memory(gpus: Sequence[Gpu]) -> dict[str, int]:
    cards = {gpu.uuid: gpu.empty_mib for gpu in gpus if gpu.empty_mib}
    return cards | {
        series_key(gpu.uuid, part.gpu_instance): part.empty_mib
        for gpu in gpus
        for part in gpu.slices
        if part.empty_mib
    }


@lru_cache(maxsize=64)
def _shared(value: T) -> T:
    """All cards of a model, or nodes of a pool, then have one object between them."""
    return value


def _with_shared_names(device: RelayDevice) -> RelayDevice:
    uuid, resource = sys.intern(device.uuid), sys.intern(device.resource)
    holders = tuple(map(sys.intern, device.holders))
    return replace(device, uuid=uuid, resource=resource, holders=holders)


def _intern(text: str | None) -> str | None:
    return text and sys.intern(text)


def _interned(labels: Mapping[str, str]) -> dict[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in labels.items()}
