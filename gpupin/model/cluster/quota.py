"""GPU quotas, and what each namespace is charged against them.

Kubernetes charges a ResourceQuota for limits only, and a pin may have none. So gpupin adds each
pinned device that no limit covers, under the resource that a request for that device would name.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from gpupin.model.cluster import dra
from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.quota_scopes import Scope
from gpupin.model.cluster.requests import Demand
from gpupin.model.cluster.resources import offered_as


class Quota(Struct, frozen=True, gc=False):
    """What a ResourceQuota allows the pods of its namespace to request."""

    namespace: str
    name: str
    hard: Mapping[str, int]  # by resource
    scope: Scope = ()
    device_classes: tuple[str, ...] = ()  # those whose DRA devices it limits


class Quotas:
    def __init__(self) -> None:
        self.by_uid: dict[str, Quota] = {}
        self._by_namespace: dict[str, dict[str, Quota]] = {}

    def of(self, namespace: str) -> tuple[Quota, ...]:
        return tuple(self._by_namespace.get(namespace, {}).values())

    def scopes(self) -> set[Scope]:
        return {quota.scope for quota in self.by_uid.values()}

    def put(self, uid: str, quota: Quota) -> None:
        self.by_uid[uid] = self._by_namespace.setdefault(quota.namespace, {})[uid] = quota

    def drop(self, uid: str) -> None:
        if quota := self.by_uid.pop(uid, None):
            del self._by_namespace[quota.namespace][uid]
            if not self._by_namespace[quota.namespace]:
                del self._by_namespace[quota.namespace]


class Item(NamedTuple):
    """What a charge is counted by."""

    namespace: str
    resource: str
    is_pin: bool  # a device that no limit covers; otherwise a limit, which Kubernetes charges too


def charge_for(demands: Iterable[tuple[str, Demand]], node: Node | None) -> Counter[Item]:
    """The charge for these pods of one node, each given with its namespace. A pinned device counts
    once for a namespace, however many of its pods share it."""
    charge: Counter[Item] = Counter()
    pinned, covered = set(), set()
    for namespace, demand in demands:
        for resource, amount in demand.limits:
            charge[Item(namespace, resource, is_pin=False)] += amount
        if not demand.pins:
            continue
        beside_pins = Counter(dict(demand.limits)) - Counter(dict(demand.requested))
        for uuid in demand.pins:
            for resource in charged_as(node, uuid):
                pin = (Item(namespace, resource, is_pin=True), uuid)
                pinned.add(pin)
                if beside_pins[resource]:
                    beside_pins[resource] -= 1
                    covered.add(pin)
    charge.update(item for item, _ in pinned - covered)
    return charge


def most_charged_for(demand: Demand) -> int:
    """Under any one resource."""
    return len(demand.pins) + sum(amount for _, amount in demand.limits)


def total(charge: Counter[Item], namespace: str, resource: str) -> int:
    return charge[Item(namespace, resource, False)] + charge[Item(namespace, resource, True)]


def charged_as(node: Node | None, uuid: str) -> list[str]:
    """The resource that a pin of the device counts under. Several, if the node does not tell."""
    node = node or Node("")
    device = node.devices.get(uuid) or Device(uuid)
    if dra.can_claim(device) and (resource := dra.resource_of(device)):
        return [resource]
    return offered_as(node, device)
