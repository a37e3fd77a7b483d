"""The rules for plans once they are made. No I/O; time is an argument.

A plan is open for as long as its pod's hold lasts. The hold is renewed while victims are ending, so
the pod has about a minute to start once they have gone. If it does not, the plan has failed.

A pod that only has to wait for others to end gets the same hold, and no plan.
"""

from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from msgspec.structs import replace

from gpupin.model.allocate.booking import allocate_on
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import SOON_SECONDS, Pod, Size
from gpupin.model.formats.period import MINUTE
from gpupin.model.formats.plans import Pause, Plan, Plans
from gpupin.model.state.holds import FRESH_SECONDS, HOLD_SECONDS, Hold
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import controller_of, nodes_with_other_victims
from gpupin.model.waiting.victims import devices_after, ends_soon
from scheduler_ext.evict.attempts import Attempts, is_recent
from scheduler_ext.evict.options import Option, Scope

FIRST_PAUSE_SECONDS = 30  # it doubles with each failure


class Failure(NamedTuple):
    pod: Pod
    node: str
    pause: Pause


def scope_for(
    ledger: Ledger, pod: Pod, attempts: Attempts, unseen: Set[str], is_asked: bool, now: float
) -> Scope | None:
    """Where pods may be evicted for this one now. None if nowhere.

    `unseen` are the nodes whose relay hides pinned devices, so that the scheduler sees no victim.
    """
    plan, pause = ledger.plans().plans.get(pod.uid), ledger.plans().pauses.get(pod.uid)
    if (pause and now < pause.until) or (ledger.preempted_on(pod.uid) and not plan):
        return None
    proposed = attempts.proposed if is_recent(attempts.proposed_at, now) else {}
    in_doubt = attempts.in_doubt or bool(pause and not pause.was_outranked)
    may_wait_anywhere = not (attempts.in_doubt or (pause and pause.taken_by is None))
    if plan and not _takes_long(ledger, plan, now):
        # Its GPUs are seen to. It gets one more round if pods have taken its CPU or memory.
        if plan.is_extended or not is_asked or plan.node not in proposed:
            return None
        return Scope(
            frozenset([plan.node]),
            proposed={plan.node: proposed[plan.node]},
            scheduler_is_asking=True,
            in_doubt=in_doubt,
            may_wait_anywhere=may_wait_anywhere,
            extends_plan=True,
            spared=frozenset(other.uid for other in ledger.pods_on(plan.node)),
        )
    nodes = attempts.offered.union(proposed)
    if not in_doubt:
        nodes = nodes.union(attempts.proposed, unseen if pod.demand.limits else ())
        nodes -= attempts.passed_over
    # The scheduler never sees a victim that is no lower in priority, so it cannot vouch for these.
    own = frozenset(nodes_with_other_victims(ledger, pod, now) - attempts.passed_over)
    scope = Scope(nodes | own, attempts.offered, proposed, is_asked, in_doubt, may_wait_anywhere)
    return scope._replace(for_borrowers_only=own) if in_doubt else scope


def hold_for(
    ledger: Ledger,
    pod: Pod,
    node: str,
    victims: Iterable[Pod],
    since: float,
    now: float,
    room: Size | None = None,
) -> None:
    devices = devices_after(ledger, pod, node, victims, now) or ()
    until = since + HOLD_SECONDS
    ledger.hold(
        Hold(pod.uid, node, until, preempted=True, preempted_at=now, devices=devices, room=room)
    )


def release(ledger: Ledger, uid: str, node: str) -> None:
    if hold := ledger.hold_of(uid, node):
        ledger.release(hold)


def with_plan(ledger: Ledger, pod: Pod, option: Option, wait_until: float, now: float) -> Plans:
    """The ledger's plans with this one added. On its own node it extends an open one."""
    plans, uids = ledger.plans(), tuple(victim.uid for victim in option.victims)
    earlier = plans.plans.get(pod.uid)
    earlier = earlier if earlier and earlier.node == option.node else None
    plan = Plan(
        node=option.node,
        victims=(*earlier.victims, *uids) if earlier else uids,
        reason=max(option.victims, key=lambda victim: victim.rank).reason,
        made_at=now,
        wait_until=wait_until,
        by_scheduler=option.by_scheduler,
        is_extended=earlier is not None,
    )
    evicted_at = (*_in_the_last_minute(plans, now), *[now] * len(uids))
    barred = dict(plans.reclaimed_from)
    for victim in option.victims:
        notice = plans.reclaim_notices_of(victim.uid).get(victim.reason)
        if notice and (controller := controller_of(victim)):
            barred[controller] = max(now + notice.limit, barred.get(controller, now))
    with_it = plans.plans | {pod.uid: plan}
    return replace(plans, plans=with_it, evicted_at=evicted_at, reclaimed_from=barred)


def with_change(plans: Plans, uid: str, plan: Plan | None) -> Plans:
    others = {other: each for other, each in plans.plans.items() if other != uid}
    return replace(plans, plans=others | ({uid: plan} if plan else {}))


def is_braked(plans: Plans, victims: int, limit: int, now: float) -> bool:
    """A plan with more victims than the limit begins after a minute without evictions."""
    recent = len(_in_the_last_minute(plans, now))
    return recent > 0 and recent + victims > limit


def review_plans(ledger: Ledger, now: float) -> tuple[Plans, list[Failure]]:
    """Renews the holds of the open plans. Returns what is to be stored, and what has failed."""
    before, still_open, failures = ledger.plans(), {}, []
    pauses = {uid: pause for uid, pause in before.pauses.items() if _has_no_node(ledger, uid)}
    for uid, plan in before.plans.items():
        pod = ledger.waiting_pod(uid)
        if pod is None or pod.ends_at:
            if ledger.is_booked(uid):  # its Binding may yet fail
                still_open[uid] = plan
            else:
                release(ledger, uid, plan.node)
            continue
        taken_by = _overtaken_by(ledger, pod, plan, now)
        if taken_by is None and _renew(ledger, pod, plan, now):
            still_open[uid] = plan
            continue
        release(ledger, uid, plan.node)
        # A pod that is stuck in terminating says nothing against this one, which may try elsewhere.
        if taken_by or not _is_behind_a_stuck_pod(ledger, pod, plan.node, now):
            pauses[uid] = _next_pause(pauses.get(uid), pod, taken_by, now)
            failures.append(Failure(pod, plan.node, pauses[uid]))
    return replace(before, plans=still_open, pauses=pauses), failures


def review_waits(ledger: Ledger, now: float) -> Iterator[Pod]:
    """Renews the holds of the pods that only wait for others to end. Yields each pod that has had
    its GPUs to itself for most of a hold's time, and has not started."""
    for hold in ledger.holds():
        pod, plan = ledger.waiting_pod(hold.pod), ledger.plans().plans.get(hold.pod)
        if not (hold.preempted and pod) or (plan and plan.node == hold.node):
            continue
        if pod.ends_at or devices_after(ledger, pod, hold.node, (), now) is None:
            ledger.release(hold)
        elif isinstance(allocate_on(ledger, pod, hold.node, now), Refusal):
            if any(ends_soon(other, now) for other in ledger.pods_on(hold.node)):
                hold_for(ledger, pod, hold.node, (), now, now)
        elif hold.age(now) > HOLD_SECONDS - FRESH_SECONDS:
            ledger.release(hold)
            yield pod


def _next_pause(last: Pause | None, pod: Pod, taken_by: Pod | None, now: float) -> Pause:
    failures = last.failures + 1 if last else 1
    was_outranked = taken_by is not None and taken_by.priority > pod.priority
    return Pause(
        failures=failures,
        since=now,
        until=now + FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 20),
        taken_by=taken_by.uid if taken_by else None,
        was_outranked=was_outranked and (last is None or last.was_outranked),
    )


def _is_behind_a_stuck_pod(ledger: Ledger, pod: Pod, node: str, now: float) -> bool:
    has_one = any(other.ends_at and other.ends_at < now for other in ledger.pods_on(node))
    return has_one and isinstance(allocate_on(ledger, pod, node, now), Refusal)


def _renew(ledger: Ledger, pod: Pod, plan: Plan, now: float) -> bool:
    """Returns whether the hold is still there."""
    victims = _present(ledger, plan)
    since = min(now, max([plan.wait_until, *(victim.ends_at or 0 for victim in victims)]))
    hold = ledger.hold_of(pod.uid, plan.node)
    since = max(since, hold.until - HOLD_SECONDS) if hold and hold.preempted else since
    if now >= since + HOLD_SECONDS:
        return False
    hold_for(ledger, pod, plan.node, victims, since, now)
    return True


def _overtaken_by(ledger: Ledger, pod: Pod, plan: Plan, now: float) -> Pod | None:
    """A pod that has come since the plan was made, if such pods have taken its room."""
    state = ledger.state(plan.node)
    # The API rounds a pod's bind time down to the second.
    later = [p for p in ledger.pods_on(plan.node) if p.bound_at > plan.made_at - 1]
    later = [other for other in later if other.uid not in plan.victims]
    if not (state and later):
        return None
    # A relay is about to say which devices a starting pod has, and those may be others.
    unknown = {p.uid for found in state.resources.values() for p, _ in found.unlocated_pods}
    later = [other for other in later if not (state.node.relay and other.uid in unknown)]
    victims = _present(ledger, plan)
    if devices_after(ledger, pod, plan.node, victims, now) is not None:
        return None
    if not later or devices_after(ledger, pod, plan.node, (*victims, *later), now) is None:
        return None
    # A pod of lower priority can get past the hold only if it bypasses gpupin. Name such a one.
    lowest = min(later, key=lambda other: other.priority)
    outranking = (
        w.pod for w in state.waiters if w.hold.preempted and w.pod.priority > pod.priority
    )
    return lowest if lowest.bypasses_extender else next(outranking, lowest)


def _takes_long(ledger: Ledger, plan: Plan, now: float) -> bool:
    """Whether one of its victims has so long left to end that the pod should not count on it."""
    ends = (victim.ends_at for victim in _present(ledger, plan))
    return plan.is_carried_out and any(at and at - now > SOON_SECONDS for at in ends)


def _present(ledger: Ledger, plan: Plan) -> tuple[Pod, ...]:
    return tuple(filter(None, map(ledger.placed_pod, plan.victims)))


def _has_no_node(ledger: Ledger, uid: str) -> bool:
    return bool(ledger.waiting_pod(uid)) or ledger.is_booked(uid)


def _in_the_last_minute(plans: Plans, now: float) -> list[float]:
    return [at for at in plans.evicted_at if now - at < MINUTE]
