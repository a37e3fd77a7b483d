"""On a node in mode `exact`, a pin gets a GPU limit, and NVIDIA's device plugin delivers it.

Kubernetes then sees an ordinary request: quota charges it, and dcgm-exporter names its pod. The
limit on `gpupin.io/relay` makes the pod fail, and not get another GPU, if the relay is bypassed.
"""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.reasons import Reason, reasons_for
from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.formats import keys, stored_assignment
from gpupin.model.formats.effective_request import Role
from gpupin.settings import Injection
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import WirePod
from webhook.admission import Admission
from webhook.edits import manifest

RECORD = ("metadata", "annotations", keys.ADDED_LIMITS)


def without_added_limits(pod: WirePod, containers: list[ContainerGpus]) -> list[ContainerGpus]:
    """The containers as their author wrote them, since a copy of a pod has our limits too."""
    added = _recorded(pod)
    return [
        replace(gpus, limits={r: n for r, n in gpus.limits.items() if r != added[gpus.container]})
        if gpus.pins and gpus.container in added
        else gpus
        for gpus in containers
    ]


def pin_limits_for(admission: Admission) -> dict[str, str]:
    """Empty unless the plugin can deliver all of the pod's pins. Otherwise they go by variable."""
    node, demand = admission.node, admission.demand
    reaches_extender = admission.can_reach_extender and admission.injection is not Injection.DRA
    if not (node and node.follows_assignments and reaches_extender) or demand.shared:
        return {}
    containers = [gpus for gpus in admission.container_gpus if gpus.pins or gpus.limits]
    if not _kubelet_keeps_them_apart(containers):
        return {}
    offered, limits = _offered_whole(node), {}
    for gpus in (gpus for gpus in containers if gpus.pins):
        resource = offered.get(gpus.pins[0])
        if not resource or any(offered.get(uuid) != resource for uuid in gpus.pins):
            return {}
        if gpus.limits and gpus.limits != {resource: len(gpus.pins)}:
            return {}
        limits[gpus.container] = resource
    return limits


def add_pin_limits(admission: Admission) -> None:
    for key in (stored_assignment.ANNOTATION, keys.BORROWED):  # a copy of a bound pod has these
        manifest.erase(admission.manifest, ("metadata", "annotations", key))
    before, added = _recorded(admission.pod), {}
    first = next(iter(admission.pin_limits), None)
    for gpus, container in admission.containers():
        name = gpus.container
        wanted = {keys.RELAY_RESOURCE: 1} if name == first else {}
        if name in admission.pin_limits and not gpus.limits:
            added[name] = admission.pin_limits[name]
            wanted[added[name]] = len(gpus.pins)
        ours = [keys.RELAY_RESOURCE, *([before[name]] if gpus.pins and name in before else [])]
        set_limits(container, wanted, remove=[each for each in ours if each not in wanted])
    if added:
        manifest.write(admission.manifest, RECORD, msgspec.json.encode(added).decode())
    else:
        manifest.erase(admission.manifest, RECORD)


def _offered_whole(node: Node) -> dict[str, str]:
    """The resource of each device that the kubelet sees, and gives to one pod at a time."""
    return {
        each.uuid: each.resource
        for each in (node.relay.devices if node.relay else ())
        if each.replicas == 1 and Reason.RESERVED not in reasons_for(node, node.devices[each.uuid])
    }


def _kubelet_keeps_them_apart(containers: Sequence[ContainerGpus]) -> bool:
    running = [gpus for gpus in containers if gpus.role is not Role.INIT]
    if len(running) < len(containers):
        # It gives an init container's devices to the next container, whatever that one names.
        return len(running) == 1 and len({frozenset(gpus.pins) for gpus in containers}) == 1
    pins = [uuid for gpus in running for uuid in gpus.pins]
    return len(pins) == len(set(pins))


def set_limits(container: Json, wanted: Mapping[str, int], remove: Sequence[str]) -> None:
    for kind in ("limits", "requests"):
        for resource, amount in wanted.items():
            manifest.write(container, ("resources", kind, resource), str(amount))
        for resource in remove:
            manifest.erase(container, ("resources", kind, resource))


def _recorded(pod: WirePod) -> dict[str, str]:
    try:
        text = pod.annotations.get(keys.ADDED_LIMITS, "{}")
        return msgspec.json.decode(text, type=dict[str, str])
    except msgspec.DecodeError:
        return {}
