"""What becomes of a pod whose scheduler does not ask gpupin.

That is so with DRA claims, `routing: none`, another scheduler, or a namespace in mode `off`. Such
a pod is not held to `allocate`, so a report must not give `allocate`'s refusals for it.
"""

from gpupin.model.allocate import allocate, refusals
from gpupin.model.allocate.assignment import Assignment, ContainerDevices
from gpupin.model.allocate.availability import reasons_against_pin
from gpupin.model.allocate.claims import refusal_of_claims, taint_reason
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.allocate.select import left_to_scheduler, not_offered
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason
from gpupin.model.state.node_state import NodeState


def allocate_as_its_scheduler_will(state: NodeState, pod: Pod) -> Assignment | Refusal:
    outcome = _without_extender(state, pod) if pod.bypasses_extender else allocate(state, pod)
    for name in () if isinstance(outcome, Refusal) else outcome.left_to_scheduler:
        if name not in state.node.mapped_resources:
            return not_offered(state.node, name)
    return outcome


def _without_extender(state: NodeState, pod: Pod) -> Assignment | Refusal:
    refusal = _refusal_of_pins(state, pod) or _refusal_of_limits(state, pod)
    if refusal := refusal or refusal_of_claims(state, pod.demand):
        return refusal
    requests = zip(pod.containers, pod.demand.device_requests, strict=False)
    pinned = (ContainerDevices(name, r, r.selector.uuids) for name, r in requests if not r.resource)
    return Assignment(tuple(pinned), left_to_scheduler(state, pod))


def _refusal_of_pins(state: NodeState, pod: Pod) -> Refusal | None:
    for uuid in pod.demand.pins:
        if (each := state.devices.get(uuid)) is None:
            return refusals.no_such_device(uuid)
        # A claim waits for any other claim, and for a taint. A lock waits only for another pin.
        enforced = [Reason.PINNED] if pod.has_lock else []
        if pod.demand.has_claims and each.device.claim_name:
            enforced = [Reason.PINNED, Reason.IN_USE, Reason.TAINTED]
            enforced += filter(None, [taint_reason(each)] if each.device.taints else ())
        for reason in reasons_against_pin(state.node, each, pod):
            if reason in enforced:
                return refusals.of_device(reason, state.node, each.device, each.health)
    return None


def _refusal_of_limits(state: NodeState, pod: Pod) -> Refusal | None:
    for name, amount in pod.demand.limits:
        found = state.resources.get(name)
        if found and found.requested + amount > found.resource.allocatable:
            return refusals.too_few(name, outside_use=False)
    return None
