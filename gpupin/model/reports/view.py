"""What a report is made from."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec import Struct

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.readings import Average, Reading
from gpupin.model.formats.processes import Processes
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState
from gpupin.model.usage.waste import WastedSince
from gpupin.settings import IdleSettings, Injection, Pins

ALL_NAMESPACES = "*"  # for `may_see`: the right that it takes to list a node's pods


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
    processes: Processes = field(default_factory=dict)
    may_see: Callable[[str], bool] = lambda namespace: True  # the names of that namespace's pods
    namespace: str = ""  # whose reservations count as free
    pins: Pins = Pins.ALLOW
    injection: Injection | None = None  # None where it is not known

    def delivers_pin(self, device: Device) -> bool:
        """Whether the webhook admits a pin of it from a namespace with no label of gpupin's."""
        by_claim = device.claim_name and self.injection in (None, Injection.DRA)
        return self.pins is Pins.ALLOW and bool(device.labelled or by_claim)

    def states(self) -> Iterator[NodeState]:
        """Of the nodes that have GPUs, by name."""
        for name in sorted(self.ledger.node_names()):
            state = self.ledger.state(name)
            if state and (state.resources or state.devices):
                yield state

    def readings(self, node: str) -> Mapping[str, Reading]:
        return self.ledger.readings(node)
