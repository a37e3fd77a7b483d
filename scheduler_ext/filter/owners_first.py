"""Nobody borrows on a node where a waiting owner could start now."""

from collections.abc import Hashable

from gpupin.model.allocate.booking import allocate_on
from gpupin.model.allocate.quota import quota_refusal
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.pods import Pod
from gpupin.model.state.ledger import Ledger

# The scheduler retries a pod within 10 s of its GPUs coming free. An owner that has not started
# after twice that waits for something else, and the GPUs need not idle for it.
PATIENCE_SECONDS = 20


class OwnersFirst:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._fits_since: dict[tuple[str, str], float] = {}  # by the owner's UID and the node
        self._reviewed_at = 0.0

    def has_waiting_owner(self, node: str, now: float) -> bool:
        state = self._ledger.state(node)
        lending = [each for each in state.node.reservations if each.lends] if state else []
        owners = (
            p for p in self._ledger.waiting_pods() if any(r.is_for(p.namespace) for r in lending)
        )
        fits: dict[Hashable, bool] = {}  # most ask for the same
        found = False
        for owner in (each for each in owners if not (each.gates or each.ends_at)):
            if (kind := (owner.namespace, owner.demand, owner.traits)) not in fits:
                fits[kind] = self._fits(owner, node, now)
            if fits[kind]:
                since = self._fits_since.setdefault((owner.uid, node), now)
                found |= now - since < PATIENCE_SECONDS
        return found

    def has_let_go(self, now: float) -> bool:
        """Whether an owner has stopped keeping borrowers off a node since the last call."""
        reviewed_at, self._reviewed_at, has_let_go = self._reviewed_at, now, False
        for (uid, node), since in list(self._fits_since.items()):
            owner = self._ledger.waiting_pod(uid)
            if is_gone := not (owner and self._fits(owner, node, now)):
                del self._fits_since[uid, node]
            has_let_go |= is_gone or reviewed_at < since + PATIENCE_SECONDS <= now
        return has_let_go

    def _fits(self, owner: Pod, node: str, now: float) -> bool:
        ledger = self._ledger
        outcome = quota_refusal(ledger, owner) or allocate_on(ledger, owner, node, now)
        return not isinstance(outcome, Refusal)
