"""What a report is made from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from gpupin.model.cluster.readings import Average, Reading
from gpupin.model.formats.processes import Processes
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState
from gpupin.model.usage.waste import WastedSince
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
    since: WastedSince = field(default_factory=WastedSince)
    processes: Processes = field(default_factory=dict)  # only for those who may list all pods
    may_see: Callable[[str], bool] = lambda namespace: True  # the names of that namespace's pods
    namespace: str = ""  # whose reservations count as free

    def states(self) -> Iterator[NodeState]:
        """Of the nodes that have GPUs, by name."""
        for name in sorted(self.ledger.node_names()):
            state = self.ledger.state(name)
            if state and (state.resources or state.devices):
                yield state

    def readings(self, node: str) -> Mapping[str, Reading]:
        return self.ledger.readings(node)
