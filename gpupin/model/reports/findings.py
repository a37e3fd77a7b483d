"""What is wrong on a node, and only an admin can mend."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from gpupin.model.cluster.health import HEALTHY, Health, worst
from gpupin.model.cluster.pods import Pod
from gpupin.model.formats import keys
from gpupin.model.state.device_state import DeviceState
from gpupin.model.state.holders import known
from gpupin.model.state.ledger import Ledger
from gpupin.model.state.node_state import NodeState


class Trouble(StrEnum):
    """The values are the reasons of the Events."""

    COLLISION = "GPUCollision"
    GONE = "PinnedGPUGone"
    SICK = "GPUSick"
    WRONG_GPU = "WrongGPU"
    MUST_BE_RECREATED = "PinMustBeRecreated"


_SUMMARIES = {
    Trouble.COLLISION: "{uuid} on {node} is pinned and has more than one holder",
    Trouble.GONE: "{uuid} is pinned, but {node} has lost it or does not have it",
    Trouble.SICK: "{uuid} on {node} is {health}. Pods that have it are left to run",
    Trouble.WRONG_GPU: "{uuid} on {node} went to a pod whose selector was to give it another",
    Trouble.MUST_BE_RECREATED: (
        "a pin of {uuid} cannot start, since {node} has left the relay mode exact: "
        "delete its pod and create it again"
    ),
}


class Finding(Struct, frozen=True):
    trouble: Trouble
    node: str
    uuid: str
    pods: tuple[Pod, ...]
    health: Health = HEALTHY

    @property
    def summary(self) -> str:
        """Names no pod, so that anyone may read it."""
        words = {"uuid": self.uuid, "node": self.node, "health": self.health.summary}
        return _SUMMARIES[self.trouble].format(**words)


class UnhealthyGpu(NamedTuple):
    """A whole GPU that is degraded or sick."""

    node: str
    uuid: str
    model: str | None
    health: Health
    parts: list[DeviceState]  # the GPU, or it and its slices

    @property
    def lost(self) -> bool:
        return any(part.device.lost for part in self.parts)

    @property
    def pods(self) -> tuple[Pod, ...]:
        return tuple(dict.fromkeys(pod for part in self.parts for pod in part.holders))


def unhealthy_gpus(state: NodeState) -> Iterator[UnhealthyGpu]:
    by_gpu: dict[str, list[DeviceState]] = {}
    for each in state.devices.values():
        if each.health.cause:
            by_gpu.setdefault(each.device.card, []).append(each)
    for uuid, parts in by_gpu.items():
        health = worst(part.health for part in parts)
        yield UnhealthyGpu(state.node.name, uuid, parts[0].device.model, health, parts)


def findings_of_sick(gpus: Iterable[UnhealthyGpu]) -> Iterator[Finding]:
    for gpu in gpus:
        # The pins of a lost GPU hear that it is gone.
        pods = tuple(pod for pod in gpu.pods if not (gpu.lost and pod.demand.pins))
        if gpu.health.is_sick:
            yield Finding(Trouble.SICK, gpu.node, gpu.uuid, pods, gpu.health)


def findings_on(ledger: Ledger, node: str) -> Iterator[Finding]:
    pods = ledger.pods_on(node)
    if any(pod.demand.pins or pod.assigned for pod in pods) and (state := ledger.state(node)):
        yield from _of_pins(state, known.pins(pods))
        yield from _of_selectors(state)


def findings_of_waiting_pods(ledger: Ledger) -> Iterator[Finding]:
    """The scheduler may say only that such a pod lacks the resource gpupin.io/relay."""
    for pod in [pod for pod in ledger.waiting_pods() if pod.demand.pins_by_plugin]:
        uuid = pod.demand.pins[0]
        for node in ledger.directory.nodes_with(uuid):
            if ledger.directory.nodes[node].relay_label != keys.EXACT_MODE:
                yield Finding(Trouble.MUST_BE_RECREATED, node, uuid, (pod,))


def _of_selectors(state: NodeState) -> Iterator[Finding]:
    """The kubelet picks freely if the relay is bypassed between a pod's binding and its start."""
    for uuid, device in state.devices.items():
        for pod in device.ordinary_pods:
            has_selector = bool(pod.demand.selector.annotations)
            if has_selector and pod.assigned and uuid not in pod.assigned.devices():
                yield Finding(Trouble.WRONG_GPU, state.node.name, uuid, (pod,))


def _of_pins(state: NodeState, pins: dict[str, tuple[Pod, ...]]) -> Iterator[Finding]:
    node = state.node.name
    for uuid, (first, *others) in pins.items():
        found = state.devices.get(uuid)
        shared = all(first.demand.can_share_with(other.demand) for other in others)
        if not shared or (found and found.held_by_request):
            holders = found.holders if found else pins[uuid]
            yield Finding(Trouble.COLLISION, node, uuid, holders)
        # Only an inventory is complete enough to show that a device is not there.
        if state.node.has_inventory and (not found or found.device.lost or found.device.split):
            yield Finding(Trouble.GONE, node, uuid, pins[uuid])
