"""The cheapest way to make room for one pod, on any node. It changes nothing.

Looking at a node takes three steps, each dearer than the last: the least that it could cost, its
victims by the ledger, and the checks against the API server. A node gets its next step only while
it is still the cheapest, so the first that has passed all three is the answer.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count

from gpupin.background import paced
from gpupin.model.allocate.booking import allocate_on
from gpupin.model.allocate.holds import waiters_ahead_of
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import Pod, Size
from gpupin.model.formats.plans import EvictionReason
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.eviction_reasons import Victim, as_victim, nodes_with_other_victims
from gpupin.model.waiting.victims import (
    Budget,
    Victims,
    by_importance,
    choose_victims,
    cost,
    devices_after,
    ends_soon,
    evictable,
    within,
)
from scheduler_ext.evict.attempts import Proposal
from scheduler_ext.evict.candidates import Candidates
from scheduler_ext.evict.checks import Checks
from scheduler_ext.evict.options import NO_VICTIMS, Option, Rank, Scope, WhyNot

MAX_NODES_COMPARED = 100  # as kube-scheduler does at the least
# Of nodes to evict on, and as many of nodes to wait on. The next attempt goes on with the others.
MAX_NODES_CHECKED = 10
# kube-scheduler retries a waiting pod after this long, if no event has made it do so.
RETRY_ANY_POD_SECONDS = 300

Step = Callable[[], Option | None]


class Search:
    def __init__(
        self,
        ledger: Ledger,
        candidates: Candidates,
        checks: Checks,
        pod: Pod,
        scope: Scope,
        now: float,
    ) -> None:
        self._ledger, self._candidates, self._checks = ledger, candidates, checks
        self._pod, self._scope, self._now = pod, scope, now
        self.checked: set[str] = set()  # the nodes to evict on that have had their third step
        self.has_more = False  # there were more such nodes than one search checks
        self._with_other_victims = nodes_with_other_victims(ledger, pod, now)
        self._compared: set[str] = set()
        self._unfit_though_free: set[str] = set()
        self._obstacles: list[WhyNot] = []
        self._queue: list[tuple[Rank, int, Step]] = []
        self._order = count()

    def best(self) -> Option | WhyNot:
        if room := self.room_without_evictions():
            return room
        promising = self._candidates.to_evict_on(self._pod, self._scope.evict_on, self._now)
        least = {node: at_least for at_least, node in promising}
        for node, proposal in self._scope.proposed.items():
            # The ledger does not know what victims without GPUs cost.
            if not all(map(self._ledger.placed_pod, proposal.victims or ())):
                least[node] = cost(())
        for node, at_least in least.items():
            self._push((False, at_least, node, False), partial(self._find_victims, node))
        for step in paced(self._cheapest_steps()):
            if option := step():
                return option
        protected = (each for each in self._obstacles if each.kind == "protected")
        return next(protected, next(iter(self._obstacles), NO_VICTIMS))

    def room_without_evictions(self) -> Option | None:
        """A node where the pod fits, or will once the pods that end soon have gone."""
        scope, checks = self._scope, 0
        nodes = [
            n for n in self._candidates.to_wait_on(self._pod) if n not in self._unfit_though_free
        ]
        others = [node for node in nodes if scope.may_wait_anywhere and not self._is_vouched(node)]
        for node in paced([*filter(self._is_vouched, nodes), *others]):
            if self._candidates.victims(self._pod, node, self._now, may_evict=False) is None:
                continue
            is_usable = not (self._barred(node) or self._unchecked(node))
            if is_usable and self._with_others_in_the_way(node, ()) == ():
                return Option(node, ())
            self._unfit_though_free.add(node)
            if (checks := checks + 1) == MAX_NODES_CHECKED:
                break
        return None

    def waits_until(self, option: Option) -> float:
        """Until when the pod may have to wait for what the ledger does not show of its victims."""
        pods, now = self._checks.pods_on(option.node).values(), self._now
        ends = [pod.ends_at or now for pod in pods if ends_soon(pod, now)]
        for victim in option.victims:
            if not self._ledger.placed_pod(victim.uid):
                ends.append(now + victim.grace_seconds)
            elif self._candidates.is_hidden(victim) and self._checks.misses_new_allocatable():
                ends.append(now + victim.grace_seconds + RETRY_ANY_POD_SECONDS)
        return max([now, *ends])

    def room_after(self, option: Option) -> Size:
        """The CPU and memory that the option's node will have for GPU pods."""
        pods = self._checks.pods_on(option.node).values()
        gone = (*option.victims, *(pod for pod in pods if ends_soon(pod, self._now)))
        return self._checks.room_for_gpu_pods(option.node, {pod.uid for pod in gone})

    def _push(self, rank: Rank, step: Step) -> None:
        heapq.heappush(self._queue, (rank, next(self._order), step))

    def _cheapest_steps(self) -> Iterator[Step]:
        while self._queue:
            yield heapq.heappop(self._queue)[2]

    # The second step.

    def _find_victims(self, node: str) -> None:
        if len(self._compared) == MAX_NODES_COMPARED:
            return
        if self._scope.spared:
            victims = self._choose(node, [])
        else:
            victims = self._candidates.victims(self._pod, node, self._now, may_evict=True)
        if victims is None:
            return
        # If nobody needs to go for GPUs, somebody may have to for CPU or memory.
        if victims or node in self._scope.proposed or self._strangers_on(node):
            self._compared.add(node)
            self._push((False, cost(victims), node, False), partial(self._check, node, victims))

    def _choose(self, node: str, budgets: list[Budget]) -> Victims | None:
        with self._ledger.lock:
            spared = Budget(self._scope.spared, 0)
            return choose_victims(self._ledger, self._pod, node, self._now, [spared, *budgets])

    # The third step.

    def _check(self, node: str, victims: Victims) -> None:
        if len(self.checked) == MAX_NODES_CHECKED:
            self.has_more = True
            return
        self.checked.add(node)
        if cause := self._why_it_must_wait(node):
            self._obstacles.append(_filtered_out(node, cause))
            return
        own = self._barred(node) or self._if_checkable(node, self._own_option(node, victims))
        for found in (own, self._schedulers_option(node)):
            if isinstance(found, WhyNot):
                self._obstacles.append(found)
            elif found:
                self._push(found.rank, partial(_as_it_is, found))

    def _why_it_must_wait(self, node: str) -> str | None:
        """Why other pods that are bound for the node could make any plan there vain."""
        pod = self._pod
        wanted = {name for name, _ in pod.demand.limits}
        # The scheduler counts the GPUs of both a nominated pod and its victim.
        if any(wanted & dict(p.demand.limits).keys() for p in self._nominated_for_long(node)):
            return "is kept by kube-scheduler for another pod, until a slow one has terminated"
        state = self._ledger.state(node)
        may_get_any_device = any(each.demand.requested for each in self._arriving_on(node))
        if (
            pod.demand.pins
            and may_get_any_device
            and not (state and state.node.follows_assignments)
        ):
            return "is about to start another pod, which its kubelet could give the pinned GPU"
        return None

    def _nominated_for_long(self, node: str) -> list[Pod]:
        """A nomination lasts while a victim is terminating, even once its plan has ended."""
        nominated = self._nominated_on(node)
        pods = self._checks.pods_on(node).values() if nominated else ()
        return nominated if any(p.ends_at and not ends_soon(p, self._now) for p in pods) else []

    def _nominated_on(self, node: str) -> list[Pod]:
        """The other pods that the scheduler keeps room for there, when it tries this one."""
        pod, plans = self._pod, self._ledger.plans().plans
        # A plan is there before the pod's status shows the nomination.
        planned = {uid for uid, plan in plans.items() if plan.by_scheduler and plan.node == node}
        there = (p for p in self._ledger.waiting_pods() if p.nominated == node or p.uid in planned)
        return [other for other in there if other.uid != pod.uid and other.priority >= pod.priority]

    def _is_vouched(self, node: str) -> bool:
        return node in self._scope.offered or node in self._scope.proposed

    def _barred(self, node: str) -> WhyNot | None:
        barred = None if self._is_vouched(node) else self._checks.why_barred(node)
        return _filtered_out(node, barred) if barred else None

    def _unchecked(self, node: str) -> WhyNot | None:
        if self._is_vouched(node):
            return None
        if node in self._scope.for_borrowers_only:
            return _filtered_out(node, "has not been vouched for by the scheduler")
        part = self._checks.cannot_check()
        return _filtered_out(node, f"cannot be checked against the pod's {part}") if part else None

    def _if_checkable(self, node: str, found: Option | WhyNot) -> Option | WhyNot:
        """Borrowers have agreed to go at any time, so they go even if that may be in vain."""
        reasons = {each.reason for each in found.victims} if isinstance(found, Option) else set()
        return found if reasons == {EvictionReason.BORROWED} else self._unchecked(node) or found

    def _own_option(self, node: str, for_gpus: Victims | None) -> Option | WhyNot:
        """Budgets are looked up only for pods that are chosen, so it may take several choices."""
        budgets: list[Budget] = []
        tried: set[Victims] = set()
        broken = None
        while for_gpus is not None and for_gpus not in tried:
            tried.add(for_gpus)
            victims = self._with_others_in_the_way(node, for_gpus)
            if isinstance(victims, WhyNot):
                return victims
            if victims and not self._ledger.settings.preemption:
                return WhyNot("off", "gpupin is installed with preemption: false")
            budgets += self._checks.budgets(node, victims) if victims else ()
            if within(budgets, victims):
                return Option(node, victims)
            broken = next(budget for budget in budgets if not budget.allows(victims))
            for_gpus = self._choose(node, budgets)
        assert broken is not None
        cause = f"the pods that hold what it needs are protected by {broken.cause}"
        return WhyNot("protected", cause)

    def _with_others_in_the_way(self, node: str, for_gpus: Victims) -> Victims | WhyNot:
        """Add those of the scheduler's victims that are in the way for more than their GPUs."""
        arriving, proposal = self._arriving_on(node), self._scope.proposed.get(node)
        if node in self._scope.offered and not (arriving or proposal):
            return for_gpus
        pods = self._checks.pods_on(node)
        ending = [pod for pod in pods.values() if ends_soon(pod, self._now)]

        def obstacle(gone: Iterable[Pod]) -> str | None:
            return self._checks.obstacle(node, {pod.uid for pod in gone}, arriving)

        proposed = self._running(proposal, pods) if proposal else []
        chosen = {pod.uid for pod in for_gpus}
        strangers = (pod for pod in self._strangers_on(node) if pod.uid in pods)
        found = {pod.uid: pod for pod in (*proposed, *strangers)}
        others = [pod for uid, pod in found.items() if uid not in chosen]
        if cause := obstacle([*ending, *for_gpus, *others]):
            return _filtered_out(node, cause)

        # The GPUs are there, and the scheduler has been right before that something else is not.
        outcome = allocate_on(self._ledger, self._pod, node, self._now)
        nominated = self._nominated_on(node)  # the scheduler makes room for those too
        is_unexplained = self._scope.in_doubt and not (isinstance(outcome, Refusal) or nominated)

        def is_explained(victim: Pod) -> bool:
            """Whether gpupin can see why it was chosen, and so when it can stay."""
            if proposal is None or victim.uid not in (proposal.victims or ()):
                return True
            if is_unexplained or self._checks.may_clash_unchecked(node, victim.uid):
                return False
            rest = (
                pods[uid] for uid in proposal.victims or () if uid in pods.keys() - {victim.uid}
            )
            # In a further round, the scheduler may still be counting the victims of the first.
            has_gpus = victim.demand.limits or victim.demand.pins
            return bool(has_gpus or self._scope.extends_plan or nominated or obstacle(rest))

        # One that must go for its CPU may free GPUs too, so that another can stay.
        victims = (*sorted(others, key=lambda pod: (by_importance(pod), pod.bound_at)), *for_gpus)
        for victim in victims if others else ():
            rest = tuple(pod for pod in victims if pod is not victim)
            if is_explained(victim) and not obstacle([*ending, *rest]) and self._fits(node, rest):
                victims = rest
        return victims

    def _fits(self, node: str, victims: Victims) -> bool:
        with self._ledger.lock:
            return devices_after(self._ledger, self._pod, node, victims, self._now) is not None

    def _schedulers_option(self, node: str) -> Option | None:
        proposal = self._scope.proposed.get(node)
        # It would count both this pod and its victims, and find no room for those that go first.
        if not (proposal and self._scope.scheduler_is_asking) or self._arriving_on(node):
            return None
        pods, uids = self._checks.pods_on(node), set(proposal.victims or ())
        victims = tuple(self._running(proposal, pods))
        if not (victims and pods.keys() >= uids):  # it fails if one of its victims has gone
            return None
        # It would delete them all, each with its whole grace period.
        allowed = {each.uid for each in victims if each.reason is EvictionReason.PRIORITY}
        if len(allowed) < len(victims) or not all(pods[uid].ends_at for uid in uids - allowed):
            return None
        # It also counts on a victim that is terminating already, however long that takes.
        gone = allowed.union(uid for uid, pod in pods.items() if ends_soon(pod, self._now))
        if uids - gone and self._checks.obstacle(node, gone, ()):
            return None
        for_gpus = needed_for_gpus(self._ledger, self._pod, node, victims, self._now)
        if for_gpus is None:
            return None
        # It also makes room for pods that it has nominated, even those whose plan has failed.
        needed = self._with_others_in_the_way(node, for_gpus)
        if not isinstance(needed, WhyNot) and len(needed) < len(victims):
            return None
        broken = [each for each in self._checks.budgets(node, victims) if not each.allows(victims)]
        if any(budget.binds_scheduler for budget in broken):
            return None
        return Option(node, victims, True, breaks_budget=proposal.breaks_budget or bool(broken))

    def _running(self, proposal: Proposal, pods: Mapping[str, Pod]) -> list[Victim]:
        uids = pods if proposal.victims is None else proposal.victims
        found = (pods[uid] for uid in uids if uid in pods)
        return list(filter(None, (as_victim(self._ledger, self._pod, p, self._now) for p in found)))

    def _strangers_on(self, node: str) -> list[Victim]:
        """The pods that must give way there for another reason than their priority."""
        if node not in self._with_other_victims:
            return []
        with self._ledger.lock:
            victims = evictable(self._ledger, self._pod, node, self._now)
        return [each for each in victims if each.reason is not EvictionReason.PRIORITY]

    def _arriving_on(self, node: str) -> Sequence[Pod]:
        """The pods that room is being made for there. The scheduler has judged each one alone."""
        state = self._ledger.state(node)
        ahead = waiters_ahead_of(state, self._pod) if state else ()
        held = (waiter.pod for waiter in ahead if waiter.hold.preempted)
        return list({pod.uid: pod for pod in (*held, *self._nominated_for_long(node))}.values())


def needed_for_gpus(
    ledger: Ledger, pod: Pod, node: str, victims: Victims, now: float
) -> Victims | None:
    """Those of the victims that must go for their GPUs. None if they would not make room, or if one
    of them is a GPU pod that may not be evicted."""
    with ledger.lock:
        chosen, on_node = {v.uid for v in victims}, {p.uid for p in ledger.pods_on(node)}
        if not chosen & on_node <= {other.uid for other in evictable(ledger, pod, node, now)}:
            return None
        return choose_victims(ledger, pod, node, now, [Budget(frozenset(on_node - chosen), 0)])


def _as_it_is(option: Option) -> Option:
    return option


def _filtered_out(node: str, cause: str) -> WhyNot:
    return WhyNot("filter", f"evictions could free GPUs on node {node}, but that node {cause}")
