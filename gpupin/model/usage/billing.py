"""What each namespace is billed for at one moment. The unit is one whole GPU."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from functools import lru_cache
from statistics import fmean

from msgspec import Struct

from gpupin.model.cluster.card_models import is_model
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.readings import Reading
from gpupin.model.formats import keys
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.node_state import NodeState, ResourceState

# The compute units that MIG divides a card into. All other cards have seven.
MIG_UNITS = {"A30": 4, "RTX PRO 6000": 4, "RTX PRO 5000": 2, "RTX PRO 4500": 2}
DEFAULT_MIG_UNITS = 7
# `3g.40gb` has three units, and `1c.3g.40gb` has one of those three.
_PROFILE = re.compile(r"([1-9])[cg]\.")


class BillItem(Struct, frozen=True, gc=False):
    uuid: str | None  # None where it is not known which devices the pods have
    node: str
    model: str | None
    namespace: str | None  # None for outside use
    user: str | None  # by the setting `user_label`
    gpus: float
    percent: float | None  # the device's use; None without a reading
    borrowed: float = 0  # the part of `gpus` that is lent

    @property
    def used(self) -> float | None:
        return None if self.percent is None else self.gpus * self.percent / 100


Payer = tuple[str | None, str | None]  # a namespace and a user


def bill_for(state: NodeState, readings: Mapping[str, Reading]) -> Iterator[BillItem]:
    """No two of them have the same device, model, namespace and user."""
    node = state.node
    for each in state.devices.values():
        amounts: dict[Payer, float] = defaultdict(float)
        borrowed: dict[Payer, float] = defaultdict(float)
        for pod, gpus in shares_of(state, each).items():
            amounts[pod.namespace, pod.user] += gpus
            if pod.borrowed_from and _is_lent(state, each, pod):
                borrowed[pod.namespace, pod.user] += gpus
        if not amounts and each.in_outside_use:
            amounts[None, None] = _size_of(state, each)
        # A lost device's last reading says nothing of now.
        reading = None if each.device.lost else readings.get(each.device.series)
        percent = reading.percent if reading else None
        for payer, gpus in amounts.items():
            model, lent = _model_of(state, each), borrowed.get(payer, 0)
            yield BillItem(each.uuid, node.name, model, *payer, _shared(gpus), percent, lent)

    unlocated: dict[tuple[str | None, Payer], float] = defaultdict(float)
    on_loan: dict[tuple[str | None, Payer], float] = defaultdict(float)
    for found in state.resources.values():
        for pod, replicas in found.unlocated_pods:
            model, size = _typical_device(state, found)
            key, gpus = (
                (model, (pod.namespace, pod.user)),
                replicas * size / found.resource.replicas,
            )
            unlocated[key] += gpus
            if any(_is_lent(state, each, pod) for each in found.devices):
                on_loan[key] += gpus
    for (model, payer), gpus in unlocated.items():
        yield BillItem(None, node.name, model, *payer, gpus, None, on_loan.get((model, payer), 0))


class Use(StrEnum):
    """Of a reserved GPU."""

    OWNERS = "owners"
    BORROWERS = "borrowers"
    OTHERS = "others"  # pods that were there before, and outside use
    UNUSED = "unused"


def reservation_use(
    state: NodeState, found: Sequence[BillItem]
) -> Iterator[tuple[str, Use, float]]:
    """The node's GPUs in each Active reservation, by who holds them. Takes the node's bill."""
    present = [
        each for each in state.devices.values() if not (each.device.split or each.device.lost)
    ]
    for reserved in state.node.reservations:
        if reserved.starts_at is not None or reserved.name is None:
            continue
        own = [each for each in present if each.uuid in reserved.devices]
        is_whole_node = len(own) == len(present)
        on_it = [c for c in found if c.uuid in reserved.devices or (is_whole_node and not c.uuid)]
        held = sum(each.gpus for each in on_it)
        owners = sum(each.gpus for each in on_it if reserved.is_for(each.namespace or ""))
        borrowers = sum(each.borrowed for each in on_it)
        unused = max(0, sum(_size_of(state, each) for each in own) - held)
        for use, gpus in zip(
            Use, (owners, borrowers, held - owners - borrowers, unused), strict=True
        ):
            yield reserved.name, use, gpus


def _is_lent(state: NodeState, each: DeviceState, pod: Pod) -> bool:
    reserved = state.node.reservation_of(each.device)
    return pod.borrows_from_line or (reserved is not None and reserved.has_lent_to(pod))


def shares_of(state: NodeState, each: DeviceState) -> dict[Pod, float]:
    """Each holder's part of the device. The parts never add up to more than the device."""
    if each.device.split or not (each.pins or each.allocation.pods):
        return {}
    shared = (found for found in state.resources.values() if found.resource.replicas > 1)
    replicas = next((found.resource.replicas for found in shared if each in found.devices), 1)
    claimed = {pod: count / replicas for pod, count in Counter(each.allocation.pods).items()}
    claimed |= dict.fromkeys(each.pins, 1.0)
    scale = _size_of(state, each) / max(1, sum(claimed.values()))
    return {pod: part * scale for pod, part in claimed.items()}


def whole_gpus(state: NodeState) -> int:
    """The node's cards, however they are divided."""
    known = {each.device.parent or each.uuid for each in state.devices.values()}
    others = (found.resource for found in state.resources.values())
    return len(known) + sum(r.unknown_devices for r in others if not _profile_in(r.name))


def _typical_device(state: NodeState, found: ResourceState) -> tuple[str | None, float]:
    """The model and size of the devices behind a resource, as far as they agree."""
    if not found.devices:
        return state.node.product, _size(_profile_in(found.resource.name), state.node.product)
    models = {_model_of(state, each) for each in found.devices}
    size = fmean(_size_of(state, each) for each in found.devices)
    return (models.pop() if len(models) == 1 else None), size


def _model_of(state: NodeState, each: DeviceState) -> str | None:
    return each.device.model or state.node.product


def _profile_in(resource: str) -> str | None:
    profile = resource.removeprefix(keys.MIG_RESOURCE)
    return None if profile == resource else profile


def _size_of(state: NodeState, each: DeviceState) -> float:
    return _size(each.device.profile, _model_of(state, each))


@lru_cache(maxsize=64)
def _shared(gpus: float) -> float:
    """Nearly all are 1, and a scrape holds one for each GPU of the cluster."""
    return gpus


@lru_cache(maxsize=256)
def _size(profile: str | None, model: str | None) -> float:
    units = _PROFILE.match(profile or "")
    total = next((n for name, n in MIG_UNITS.items() if is_model(name, model)), DEFAULT_MIG_UNITS)
    return min(1, int(units[1]) / total) if units else 1
