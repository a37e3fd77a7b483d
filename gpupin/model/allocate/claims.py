"""Whether the cluster's scheduler can serve a pod's limits from a node's DRA devices.

It does so for limits that the webhook has turned into claims, and for those that a DeviceClass
maps. It knows nothing of a device's reasons, and goes only by other claims and by taints.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from gpupin.model.allocate import refusals
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.dra import claimable
from gpupin.model.cluster.reasons import Reason
from gpupin.model.cluster.requests import Amounts, Demand
from gpupin.model.cluster.selectors import ANY_DEVICE
from gpupin.model.cluster.taints import Taint
from gpupin.model.formats import keys
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.node_state import NodeState


def served_by_dra(state: NodeState, demand: Demand) -> Amounts:
    mapped = set(state.node.mapped_resources) - state.resources.keys()
    return (*demand.claimed, *((name, n) for name, n in demand.requested if name in mapped))


def refusal_of_claims(state: NodeState, demand: Demand) -> Refusal | None:
    for resource, amount in served_by_dra(state, demand):
        matching = claimable(state.node, resource, replace(demand, selector=ANY_DEVICE))
        if not matching:
            return refusals.no_such_resource(resource)
        if len(matching) < amount:
            return refusals.too_few_exist(resource)
        for rule in demand.selector.rules:
            if len(matching := list(filter(rule.accepts, matching))) < amount:
                return refusals.too_few_match(resource, rule)
        unclaimed = [each for each in matching if not state.devices[each.uuid].allocation.replicas]
        if len(unclaimed) < amount:
            return refusals.too_few(resource, outside_use=False)
        if sum(not each.taints for each in unclaimed) < amount:
            return refusals.too_few_untainted(resource)
    return None


def untainted_hazards(state: NodeState, demand: Demand) -> Iterator[Reason]:
    """Why devices that the pod's claims could get are unavailable."""
    for resource, _ in served_by_dra(state, demand):
        for device in claimable(state.node, resource, demand):
            each = state.devices[device.uuid]
            if not (device.taints or each.allocation.replicas) and (reason := taint_reason(each)):
                yield reason


def taint_reason(each: DeviceState) -> Reason | None:
    """The reason for which gpupin taints the device, if it keeps taint rules."""
    return next((reason for reason in each.reasons if reason.meaning.gets_taint_rule), None)


def own_taint(reason: Reason) -> Taint:
    """Never NoExecute, which would delete pods through their disruption budgets."""
    return Taint(keys.DEVICE_TAINT, reason.value, "NoSchedule")
