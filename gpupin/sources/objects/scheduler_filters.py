"""kube-scheduler's own filters, as far as one node tells. `explain` and preemption both ask here.

GPUs are left out, since `allocate` judges those. Each answer completes "the node ...".
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from gpupin.errors import GpupinError
from gpupin.model.cluster.nodes import Node
from gpupin.model.formats import keys
from gpupin.model.formats.quantities import parse_quantity
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import WireNode
from gpupin.sources.objects.pods import Amounts, IsGpuResource, Quantities, WirePod
from gpupin.sources.objects.selection import (
    REQUIRED,
    UNSCHEDULABLE,
    is_tolerated,
    ruled_out_by,
    selects,
    selects_node,
)
from gpupin.text import printable, quoted

_FOR_GPUPIN = (keys.MANAGED_RESOURCE, keys.RELAY_RESOURCE)


def why_filtered_out(
    pod: Json,
    node: Json,
    neighbours: Sequence[Json],
    volumes: Iterable[Json | None],
    is_gpu: IsGpuResource,
) -> str | None:
    """The filter that would stop the pod on the node. See `cannot_check` for those left out.

    `volumes` has the PersistentVolume of each of the pod's claims, or None if it is unbound.
    """
    wire = msgspec.convert(node, WireNode)
    model = wire.to_model(with_labels=True)
    left = amounts_of(wire.status.allocatable or {})
    for neighbour in neighbours:
        left.subtract(needs_of(neighbour, is_gpu) + amounts_of({"pods": 1}))
    short = lacking(needs_of(pod, is_gpu) + amounts_of({"pods": 1}), left)
    return (
        why_barred(pod["spec"], model)
        or (short and f"has too little {printable(short)} left")
        or _clash(pod, neighbours)
        or _volume_elsewhere(volumes, model)
    )


def why_barred(spec: Json, node: Node) -> str | None:
    """What keeps the pod off the node even if it is empty. The node must have its labels."""
    if constraint := ruled_out_by(spec, node):
        return f"is ruled out by the pod's {constraint}"
    tolerations = spec.get("tolerations") or ()
    if not node.ready or (node.unschedulable and not is_tolerated(UNSCHEDULABLE, tolerations)):
        return f"is {node.out_of_service}"
    for taint in node.taints:
        if not is_tolerated(taint, tolerations):
            return f"is tainted {printable(taint.name)}, which the pod does not tolerate"
    return None


def cannot_check(pod: Json, volumes: Sequence[Json | None]) -> str | None:
    """The part of the pod's spec, if any, that only its scheduler can judge."""
    spec = pod["spec"]
    if None in volumes:
        return "unbound volume claim"
    if any("ReadWriteOncePod" in each["spec"].get("accessModes", ()) for each in volumes if each):
        return "ReadWriteOncePod volume"
    if spec.get("resourceClaims"):
        return "resource claims"
    if _hard_spreading(pod):
        return "topology spreading"
    scopes = {term.get("topologyKey") for term in _terms(pod, "podAntiAffinity")}
    if _terms(pod, "podAffinity") or scopes - {keys.HOSTNAME_LABEL}:
        return "affinity to pods on other nodes"
    return None


def is_drawn_to(pod: Json, other: Json) -> bool:
    """Whether the pod's required affinity may be met by the other pod."""
    labels = other["metadata"].get("labels") or {}
    return any(selects(term.get("labelSelector"), labels) for term in _terms(pod, "podAffinity"))


def may_clash_unchecked(pod: Json, other: Json) -> bool:
    """Whether the other pod bears on a filter that `why_filtered_out` leaves out."""
    labels, spreading = other["metadata"].get("labels") or {}, _hard_spreading(pod)
    shares_a_claim = not set(volume_claims(pod)).isdisjoint(volume_claims(other))
    return shares_a_claim or any(selects(each.get("labelSelector"), labels) for each in spreading)


def needs_of(pod: Json, is_gpu: IsGpuResource) -> Amounts:
    return other_needs(msgspec.convert(pod, WirePod), is_gpu)


def other_needs(pod: WirePod, is_gpu: IsGpuResource) -> Amounts:
    """The pod's effective request of everything but GPUs."""
    needs = pod.needs(amounts_of)
    return Counter({r: n for r, n in needs.items() if not (is_gpu(r) or r in _FOR_GPUPIN)})


def lacking(needs: Amounts, has: Amounts) -> str | None:
    """The first resource of which there is too little."""
    return next((name for name, amount in needs.items() if has[name] < amount), None)


def amounts_of(quantities: Quantities) -> Amounts:
    amounts: Amounts = Counter()
    for name, quantity in quantities.items():
        if (amount := parse_quantity(quantity or 0)) is None:
            raise GpupinError(
                f"{quoted(str(quantity))} is no quantity of {quoted(name)}. "
                "Write it like 2, 500m or 16Gi."
            )
        amounts[name] = int(amount * 1000)
    return amounts


def volume_claims(pod: Json) -> Iterator[str]:
    for volume in pod["spec"].get("volumes") or ():
        if "persistentVolumeClaim" in volume:
            yield volume["persistentVolumeClaim"]["claimName"]
        elif "ephemeral" in volume:
            yield f"{pod['metadata']['name']}-{volume['name']}"


def _clash(pod: Json, neighbours: Sequence[Json]) -> str | None:
    """This ignores namespaces and host addresses, so it errs on the side of finding a clash."""
    for other in neighbours:
        if _host_ports(pod) & _host_ports(other):
            return "has a pod on the same host port"
        if _repels(pod, other) or _repels(other, pod):
            return "has a pod that anti-affinity keeps apart from this one"
    return None


def _volume_elsewhere(volumes: Iterable[Json | None], node: Node) -> str | None:
    for volume in filter(None, volumes):
        if not selects_node(volume["spec"].get("nodeAffinity", {}).get("required"), node):
            return "is out of reach of the pod's volume"
    return None


def _hard_spreading(pod: Json) -> list[Json]:
    constraints = pod["spec"].get("topologySpreadConstraints") or ()
    return [each for each in constraints if each.get("whenUnsatisfiable") == "DoNotSchedule"]


def _host_ports(pod: Json) -> set[int]:
    containers = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
    ports = (port for container in containers for port in container.get("ports", ()))
    return {port["hostPort"] for port in ports if port.get("hostPort")}


def _repels(pod: Json, other: Json) -> bool:
    labels = other["metadata"].get("labels", {})
    return any(selects(t.get("labelSelector"), labels) for t in _terms(pod, "podAntiAffinity"))


def _terms(pod: Json, kind: str) -> list[Json]:
    terms: list[Json] = pod["spec"].get("affinity", {}).get(kind, {}).get(REQUIRED, [])
    return terms
