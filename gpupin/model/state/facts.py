"""What the watches and Prometheus have told of one node."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.signals import Signals
from gpupin.model.state.load_history import LoadHistory


@dataclass(slots=True)
class NodeFacts:
    history: LoadHistory
    node: Node | None = None  # pods can be seen before their node, and outlive it
    pods: dict[str, Pod] = field(default_factory=dict)  # bound or booked, by UID
    # The UIDs of the pods that use each claimed device, by the device's UUID.
    claimed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The UIDs of pods that have ended, until the relay's status has caught up with that.
    ended_pods: tuple[str, ...] = ()
    # Devices whose pin ended before the relay's status showed it, and when. The relay may be hiding
    # them for that pin all the same, and no later status need ever say so.
    briefly_pinned: tuple[tuple[str, float], ...] = ()

    def exported_signals(self) -> dict[str, Signals]:
        """dcgm-exporter's, by the UUID of the whole GPU."""
        return {r.gpu_uuid: r.signals for r in self.history.readings.values() if r.signals}

    def pods_with(self, uids: tuple[str, ...]) -> tuple[Pod, ...]:
        return tuple(self.pods[uid] for uid in uids if uid in self.pods)
