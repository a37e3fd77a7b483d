"""Keeps a waiting pod's turn on a node.

A pin has one so that later counts and shared pins cannot starve it. A pod that others are evicted
for has one since the scheduler, which keeps room for it, knows of neither pins nor foreign load.
"""

from collections.abc import Collection
from typing import NamedTuple

from gpupin.model.account import Account
from gpupin.model.fit import KEPT, PROMISED, Refusal, crowds_out, resources_at_risk
from gpupin.model.ledger import Ledger
from gpupin.model.pods import Pod

# A turn lapses unless it is renewed, so a pod that has stopped waiting for GPUs closes no node.
HOLD_SECONDS = 60


class Turn(NamedTuple):
    pod: Pod
    since: float


class Turns:
    def __init__(self, ledger: Ledger) -> None:
        self.on: dict[str, dict[str, Turn]] = {}  # by node, then by pod UID
        self._ledger = ledger

    def keep(self, pod: Pod, node: str, now: float) -> None:
        self.on.setdefault(node, {})[pod.uid] = Turn(pod, now)

    def refusal(self, account: Account, pod: Pod) -> Refusal | None:
        mixing = self._ledger.settings.mixing
        for waiter, _ in self.on.get(account.node.name, {}).values():
            if waiter.uid == pod.uid or waiter.uid in self._ledger.placed:
                continue
            if waiter.precedence >= pod.precedence and _takes_its_device(pod, waiter, account):
                return KEPT
            # Not on a tie, or a pin and a count could each wait for the other.
            is_owed_room = waiter.nominated and waiter.precedence > pod.precedence
            if is_owed_room and crowds_out(account, pod, waiter, mixing):
                return PROMISED
        return None

    def review(self, now: float) -> set[str]:
        """Renew and drop turns. Gives the nodes on which one has ended."""
        for pod in self._ledger.pending.values():
            if pod.nominated:
                self.keep(pod, pod.nominated, now)
            # The lock stops these before the extender is asked, so filter cannot renew them.
            if pod.locked_out and pod.demand.pins and not pod.demand.has_claims:
                for node in self._ledger.directory.homes(pod.demand.pins[0]):
                    if _any_pinned(self._ledger.account(node), pod.demand.pins):
                        self.keep(pod, node, now)
        ended = set()
        for node, turns in list(self.on.items()):
            for uid, turn in list(turns.items()):
                if now - turn.since > HOLD_SECONDS or self._ledger.has_left(uid, turn.since, now):
                    del turns[uid]
                    ended.add(node)
            if not turns:
                del self.on[node]
        return ended

    def need_renewal(self, now: float) -> bool:
        turns = (turn for on_node in self.on.values() for turn in on_node.values())
        return any(now - turn.since > HOLD_SECONDS / 3 for turn in turns)


def _takes_its_device(pod: Pod, waiter: Pod, account: Account) -> bool:
    wanted = waiter.demand.pins
    if pod.demand.pins:
        joins = pod.demand.shared and not waiter.demand.shared
        return joins and not set(wanted).isdisjoint(pod.demand.pins)
    return any(resource in resources_at_risk(account, waiter) for resource, _ in pod.demand.counts)


def _any_pinned(account: Account | None, uuids: Collection[str]) -> bool:
    return account is not None and any(u.pins and u.device.uuid in uuids for u in account.uses())
