"""What a report is made from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from gpupin.model import fit
from gpupin.model.account import Account
from gpupin.model.ledger import Ledger
from gpupin.model.readings import Average, Reading
from gpupin.settings import IdleSettings


class Row(Struct, rename="camel", kw_only=True):
    pass


@dataclass
class View:
    ledger: Ledger
    now: float
    prometheus_problem: str | None = None
    averages: Mapping[str, Average] = field(default_factory=dict)
    idle: IdleSettings = field(default_factory=IdleSettings)
    may_see: Callable[[str], bool] = lambda namespace: True  # the names of its pods

    def accounts(self) -> Iterator[Account]:
        """Of the nodes that have GPUs, by name."""
        for name in sorted(self.ledger.books):
            account = self.ledger.account(name)
            if account and (account.tallies or account.node.devices):
                yield account

    def readings(self, node: str) -> Mapping[str, Reading]:
        book = self.ledger.books.get(node)
        return book.history.readings if book else {}

    def kept(self) -> set[tuple[str, str]]:
        """The (node, resource) pairs that the extender keeps for a waiting pin."""
        ledger, kept = self.ledger, set[tuple[str, str]]()
        for pod in [pod for pod in ledger.pending.values() if pod.pin_refused and pod.demand.pins]:
            for account in filter(
                None, map(ledger.account, ledger.directory.homes(pod.demand.pins[0]))
            ):
                refusal = fit.refusal(account, pod, ledger.settings.mixing)
                if refusal is None or refusal.passing:
                    kept |= {(account.node.name, r) for r in fit.resources_at_risk(account, pod)}
        return kept
