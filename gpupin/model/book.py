"""All that the ledger keeps for one node."""

from collections.abc import Collection
from dataclasses import dataclass, field

from gpupin.model.account import Account, Load, Use, settle
from gpupin.model.history import History
from gpupin.model.nodes import Claim, Node
from gpupin.model.pods import Pod


@dataclass(slots=True)
class Book:
    history: History
    node: Node | None = None  # pods can be seen before their node, and outlive it
    pods: dict[str, Pod] = field(default_factory=dict)
    claims: dict[str, Claim] = field(default_factory=dict)  # by `pool/device`
    _account: Account | None = None

    def account(self) -> Account | None:
        if self._account is None and self.node:
            self._account = settle(self.node, self.pods.values(), self.claims, self.history)
        return self._account

    def reopen(self) -> None:
        """Call after every change, so that the account is settled anew."""
        self._account = None

    def end(self, uid: str, now: float) -> None:
        """Remove a pod that has run, and note which devices may still show its load."""
        account = self.account()
        pod = self.pods.pop(uid)
        self.reopen()
        history = self.history

        def may_have_caused(use: Use) -> bool:
            """The kubelet may have given a count a device that was busy before, and still is."""
            series = use.device.series
            return series not in history.busy or pod.bound_at <= history.bound_by(series)

        for tally in account.tallies.values() if account else ():
            known = [
                use.device.series
                for use in tally.uses
                if pod in use.pins or (pod in use.counts and may_have_caused(use))
            ]
            history.release(known, len(known), now)
            unnamed = (use for use in tally.uses if use.load in (Load.COUNT, Load.FOREIGN))
            suspects = [use.device.series for use in unnamed if may_have_caused(use)]
            history.release(suspects, dict(tally.unlocated).get(pod, 0), now)

    def supposing(self, *, absent: str, ended: Collection[str], now: float) -> "Book":
        """A copy in which one pod was never booked, and some others have just ended."""
        pods = {uid: pod for uid, pod in self.pods.items() if uid != absent}
        book = Book(self.history.copy(), self.node, pods, self.claims)
        for uid in ended:
            if uid in pods:
                book.end(uid, now)
        return book
