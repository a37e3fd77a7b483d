"""Whether a pod that requests several GPUs is to wait for as many cards.

It is, unless it has no other way to run. Only the webhook can tell: the extender hears just of the
nodes that have room, and not whether the others are full or ruled out.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from gpupin.model.cluster.devices import Kind
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.resources import Resource, offered_resources
from gpupin.model.cluster.selector_annotations import KIND
from webhook.admission import Admission, Objection, warn


def choose_separate_cards(admission: Admission) -> Iterator[Objection]:
    """Sets `separate_cards`, or warns that the pod may get fewer."""
    wanted = {} if admission.gets_claims else admission.demand.several_gpus()
    # Whoever has gated the pod may yet choose its nodes, as Kueue does.
    admission.separate_cards = bool(wanted) and not admission.spec.get("schedulingGates")
    for name, amount in wanted.items():
        divided = [node for node in admission.devices.divided_nodes() if name in node.offers]
        if not divided or _can_have_separate_cards(admission, name, amount):
            continue
        admission.separate_cards = False
        if any(_usable(admission, divided, name, amount)):
            yield warn(
                f"no node that the pod may use is sure to give it {amount} cards, so its {name} "
                f'may be slices or replicas of one. To wait for whole GPUs, set {KIND}: "whole"'
            )


def one_replica_under_mps(admission: Admission) -> Iterator[Objection]:
    for request in admission.demand.device_requests:
        name, amount = request.resource, request.amount
        if name and amount > 1 and not admission.separate_cards:
            usable = _usable(admission, admission.devices.divided_nodes(), name, amount)
            if any(node.uses_mps and found.time_shared for node, found in usable):
                yield warn(
                    f"a container asks for {amount} {name}, which are MPS replicas on some nodes. "
                    "By default NVIDIA's device plugin fails a pod that asks for more than one"
                )


def _can_have_separate_cards(admission: Admission, name: str, amount: int) -> bool:
    return any(
        found.separate_cards >= amount and (found.kind is Kind.WHOLE or node.follows_assignments)
        for node, found in _usable(admission, admission.devices.nodes(), name, amount)
    )


def _usable(
    admission: Admission, nodes: Iterable[Node], name: str, amount: int
) -> Iterator[tuple[Node, Resource]]:
    """Where the pod could have so many of the resource, were the node empty."""
    rules = admission.demand.selector.rules
    # A pin has settled the node, and gets its toleration later.
    for node in [admission.node] if admission.node else filter(admission.may_use, nodes):
        if name not in node.offers or node.offers[name].capacity < amount:
            continue
        for found in offered_resources(node, list(node.devices.values())):
            if rules:
                matching = (d for d in found.devices if all(rule.accepts(d) for rule in rules))
                found = replace(found, devices=tuple(matching), unknown_devices=0)
            if found.name == name and found.total >= amount:
                yield node, found
