"""When a waiting pin's hold begins and ends. The leading extender runs this.

A hold expires unless it is renewed, so a pod that now waits for something other than GPUs blocks
nothing for long. `scheduler_ext.evict` makes and renews the holds of pods that preempt.
"""

from itertools import islice

from msgspec.structs import replace

from gpupin.clock import Pace
from gpupin.model.allocate.booking import allocate_on
from gpupin.model.allocate.holds import needs_whole_node, waiters_ahead_of
from gpupin.model.allocate.quota import has_room_for_all_holds, quota_refusal
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason
from gpupin.model.state.holds import FRESH_SECONDS, HOLD_SECONDS, Hold, Waiter
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState

# Only the first pins in line for a device get a hold. A later one's would keep nothing more from
# anybody, and each hold makes every decision about its node slower.
MAX_HOLDS_PER_DEVICE = 16


def hold_for_pin(ledger: Ledger, pod: Pod, node: str, now: float) -> None:
    with ledger.lock:
        # Do not renew a preemptor's hold here. Its plan is judged a failure when that hold expires.
        if node in ledger.preempted_on(pod.uid):
            return
        if _is_near_the_front(ledger.state(node), pod):
            ledger.hold(Hold(pod.uid, node, now + HOLD_SECONDS))
        elif hold := ledger.hold_of(pod.uid, node):
            ledger.release(hold)


def review_holds(ledger: Ledger, now: float, pace: Pace = iter) -> None:
    ledger.release_expired_holds(now)
    _release_those_over_quota(ledger, pace)
    pins = (p for p in ledger.waiting_pods() if p.unschedulable and p.demand.pins)
    full: set[tuple[str, ...]] = set()  # the pins for which all further pods are too far back
    for pod in pace(sorted(pins, key=Pod.place_in_line, reverse=True)):
        if not (pod.demand.pins in full or pod.demand.has_claims):
            with ledger.lock:
                for node in ledger.directory.nodes_with(pod.demand.pins[0]):
                    if not _hold_if_behind_a_pin(ledger, pod, node, now):
                        full.add(pod.demand.pins)
    for node in pace(ledger.nodes_with_holds()):
        with ledger.lock:
            _limit_the_time(ledger, node, now)


def _release_those_over_quota(ledger: Ledger, pace: Pace) -> None:
    holders = filter(None, (ledger.waiting_pod(hold.pod) for hold in ledger.holds()))
    for namespace in pace(sorted({pod.namespace for pod in holders})):
        if has_room_for_all_holds(ledger, namespace):
            continue
        for each in pace(ledger.holds_in(namespace)):
            with ledger.lock:
                pod, hold = ledger.waiting_pod(each.pod), ledger.hold_of(each.pod, each.node)
                if pod and hold and quota_refusal(ledger, pod):
                    ledger.release(hold)


def _hold_if_behind_a_pin(ledger: Ledger, pod: Pod, node: str, now: float) -> bool:
    """Hold the devices for a pin that waits for another pin. Its anti-affinity stops it inside the
    scheduler, so no filter call would do that. False if it is too far back in line for a hold."""
    hold, state = ledger.hold_of(pod.uid, node), ledger.state(node)
    if (hold and _is_fresh(hold, now)) or not ledger.waiting_pod(pod.uid):
        return True
    if not _is_near_the_front(state, pod):
        return False
    if state and any(state.devices[uuid].pins for uuid in state.devices.keys() & pod.demand.pins):
        outcome = quota_refusal(ledger, pod) or allocate_on(ledger, pod, node, now)
        if isinstance(outcome, Refusal) and outcome.code is Reason.PINNED:
            hold_for_pin(ledger, pod, node, now)
    return True


def _is_near_the_front(state: NodeState | None, pod: Pod) -> bool:
    """For any one of its devices."""
    if state is None or len(state.waiters) < MAX_HOLDS_PER_DEVICE:
        return True
    return any(
        len(list(islice(waiters_ahead_of(state, pod, for_device=uuid), MAX_HOLDS_PER_DEVICE)))
        < MAX_HOLDS_PER_DEVICE
        for uuid in pod.demand.pins
    )


def _limit_the_time(ledger: Ledger, node: str, now: float) -> None:
    state = ledger.state(node)
    for pod, hold in state.waiters if state else ():
        hold = ledger.hold_of(pod.uid, node) or hold  # the state does not follow a mere renewal
        since = hold.closed_node_at
        if since is None and state and needs_whole_node(state, Waiter(pod, hold)):
            since = now
        if since is not None:
            has_time_left = now < since + ledger.settings.node_hold_seconds
            ledger.hold(replace(hold, closed_node_at=since, may_close_node=has_time_left))


def _is_fresh(hold: Hold, now: float) -> bool:
    return hold.age(now) < FRESH_SECONDS
