"""The devices that the extender has assigned to pods, and that the kubelet has yet to give them.

The kubelet's calls name no container. But it serves a pod's containers in order, so the number of
devices that the pod holds already says whose turn it is.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from gpupin.model.formats.stored_assignment import AssignedContainer
from node_agent.relay.holders import BoundPod, Holders, Replica


class Promise(Struct, frozen=True):
    """A claim of an assigned pod to any one replica of a device."""

    uuid: str
    binding: bool
    is_next: bool = False  # it is for the container that the kubelet is serving


class PendingAssignments:
    def __init__(self, holders: Holders) -> None:
        self._holders = holders

    def waiting_pods(self) -> list[BoundPod]:
        return [pod for pod in self._holders.pods.values() if pod.assigned and not pod.admitted]

    def kept(
        self, replicas: Iterable[Replica], pod: BoundPod | None = None, amount: int = 0
    ) -> dict[Replica, Promise]:
        """Sets one replica aside for each promise, while `pod` is being given `amount` of them.

        The replicas are of one resource. That pod gets the first ones, and others the last.
        """
        left, kept = list(replicas), {}
        promises = [
            Promise(promise.uuid, promise.binding, is_next=each == pod and position < amount)
            for each in (self.waiting_pods() if left else ())
            for position, promise in enumerate(self._outstanding(each, left[0].resource))
        ]
        # A pod that did not come through the extender can leave two promises for one device.
        for promise in sorted(promises, key=lambda each: (not each.binding, not each.is_next)):
            if matching := [replica for replica in left if replica.uuid == promise.uuid]:
                replica = matching[0 if promise.is_next else -1]
                kept[replica] = promise
                left.remove(replica)
        return kept

    def unassigned(self, replicas: Sequence[Replica], pod: BoundPod) -> list[Replica]:
        """Of those picked for the pod's next container, the ones that its assignment rules out."""
        resource = replicas[0].resource
        containers = _containers(pod, resource)
        if _reuses_devices(containers):
            promises = [Promise(u, each.binding) for each in containers for u in each.devices]
        else:
            promises = self._outstanding(pod, resource)[: len(replicas)]
        if not any(promise.binding for promise in promises):
            return []
        spare = Counter(promise.uuid for promise in promises)
        spare.subtract(replica.uuid for replica in replicas)
        return [replica for replica in replicas if spare[replica.uuid] < 0]

    def _outstanding(self, pod: BoundPod, resource: str) -> list[Promise]:
        """The promises that are still open, in the order in which the kubelet will ask."""
        containers, held = _containers(pod, resource), self._holders.held_by(pod, resource)
        if not (pod.assigned and _reuses_devices(containers)):
            promises = [Promise(u, each.binding) for each in containers for u in each.devices]
            return promises[len(held) :]
        missing = pod.assigned.devices() - Counter(replica.uuid for replica in held)
        binding = {uuid: each.binding for each in containers for uuid in each.devices}
        promises = [Promise(uuid, binding[uuid]) for uuid in binding for _ in range(missing[uuid])]
        return promises[: self._holders.awaited(pod, resource)]


def is_assigned(replica: Replica, pod: BoundPod | None) -> bool:
    return bool(pod and pod.assigned and replica.uuid in pod.assigned.devices())


def _containers(pod: BoundPod, resource: str) -> list[AssignedContainer]:
    containers = pod.assigned.containers if pod.assigned else ()
    return [container for container in containers if container.resource == resource]


def _reuses_devices(containers: Collection[AssignedContainer]) -> bool:
    """Whether the kubelet will pass an init container's devices on, which it does unasked."""
    return any(container.init for container in containers)
