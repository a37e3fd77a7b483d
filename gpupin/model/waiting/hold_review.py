"""When a waiting pin's hold begins and ends. The leading extender runs this.

A hold expires unless it is renewed, so a pod that now waits for something other than GPUs blocks
nothing for long. `scheduler_ext.evict` makes and renews the holds of pods that preempt.
"""

from msgspec.structs import replace

from gpupin.model.allocate.booking import allocate_on
from gpupin.model.allocate.holds import needs_whole_node
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason
from gpupin.model.state.holds import FRESH_SECONDS, HOLD_SECONDS, Hold, Waiter
from gpupin.model.state.ledger import Ledger


def hold_for_pin(ledger: Ledger, pod: Pod, node: str, now: float) -> None:
    # Do not renew a preemptor's hold here. Its plan is judged a failure when that hold expires.
    if node not in ledger.preempted_on(pod.uid):
        ledger.hold(Hold(pod.uid, node, now + HOLD_SECONDS))


def review_holds(ledger: Ledger, now: float) -> None:
    with ledger.lock:
        ledger.release_expired_holds(now)
        for hold in ledger.holds():
            if (pod := ledger.waiting_pod(hold.pod)) and quota_refusal(ledger, pod):
                ledger.release(hold)
        for pod in ledger.waiting_pods():
            if pod.unschedulable and pod.demand.pins and not pod.demand.has_claims:
                for node in ledger.directory.nodes_with(pod.demand.pins[0]):
                    _hold_if_behind_a_pin(ledger, pod, node, now)
        for node in ledger.nodes_with_holds():
            _limit_the_time(ledger, node, now)


def _hold_if_behind_a_pin(ledger: Ledger, pod: Pod, node: str, now: float) -> None:
    """Hold the devices for a pin that waits for another pin. Its anti-affinity stops it inside the
    scheduler, so no filter call would do that."""
    hold = ledger.hold_of(pod.uid, node)
    if not (hold and _is_fresh(hold, now)):
        outcome = quota_refusal(ledger, pod) or allocate_on(ledger, pod, node, now)
        if isinstance(outcome, Refusal) and outcome.code is Reason.PINNED:
            hold_for_pin(ledger, pod, node, now)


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
