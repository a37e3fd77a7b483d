"""A ledger's contents without the names of pods and namespaces, and the way back into a ledger.

The dashboard hands these to commands that cannot reach Prometheus, or may not list nodes and pods.
A command then computes its answer as it always does. Pods go by UID and namespaces by alias, so
the command can put in the names that its user may read, and no others.
"""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.cluster.dra import Claim
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.readings import Average, Reading
from gpupin.model.cluster.reservations import Reservation
from gpupin.model.cluster.topology import Scores, Topology
from gpupin.model.formats.stored_assignment import StoredAssignment
from gpupin.model.state.ledger import Ledger
from gpupin.model.usage.waste import WastedSince

HIDDEN = ""  # the namespace of a pod, or in a reservation, that the user may not see


class NodeReadings(Struct):
    node: str
    readings: dict[str, Reading]  # by series
    busy_since: dict[str, float]  # at the latest, and only where that is known


class Readings(Struct):
    now: float  # the command goes by this, since the user's own clock may be off
    nodes: list[NodeReadings]
    problem: str | None  # why Prometheus gave none
    warnings: list[str]
    idle_seconds: float  # the window of the averages
    averages: dict[str, Average]
    since: WastedSince
    retention_seconds: float | None = None  # of Prometheus, where it says


class Objects(Struct):
    nodes: list[Node]
    link_scores: dict[str, Scores]  # each node's topology
    pods: list[Pod]
    claims: list[Claim]
    problem: str | None = None  # why they may be out of date
    reservations: list[Reservation] = []
    borrowing_namespaces: list[str] = []


def is_named(namespace: str) -> bool:
    return namespace != HIDDEN


def readings_of(ledger: Ledger) -> Iterator[NodeReadings]:
    for node in ledger.node_names():
        uids = {pod.ref: pod.uid for pod in ledger.pods_on(node)}
        if readings := ledger.readings(node):
            yield NodeReadings(
                node,
                {key: _with_pods(reading, uids) for key, reading in readings.items()},
                {
                    key: since.at_the_latest
                    for key, since in ledger.busy_since(node).items()
                    if not since.may_be_old_outside_use
                },
            )


def put_readings(ledger: Ledger, found: Readings) -> None:
    refs = {pod.uid: pod.ref for pod in ledger.pods()}
    for each in found.nodes:
        readings = {key: _with_pods(reading, refs) for key, reading in each.readings.items()}
        ledger.observe(each.node, readings, found.now)
    ledger.backdate({key: at for each in found.nodes for key, at in each.busy_since.items()})


def objects_of(ledger: Ledger, aliases: Mapping[str, str], now: float) -> Objects:
    nodes = list(ledger.directory.nodes.values())
    reservations = ledger.directory.reservations
    plain = (replace(node, labels={}, topology=None, reservations=()) for node in nodes)
    return Objects(
        [_with_namespaces(node, aliases) for node in plain],
        {node.name: node.topology.scores for node in nodes if node.topology},
        [_without_names(pod, now) for pod in ledger.pods()],
        [claim for claim in ledger.claims().values() if claim.devices],
        reservations=[_with_owners(each, aliases) for each in list(reservations.by_name.values())],
        borrowing_namespaces=sorted(_renamed(reservations.borrowing_namespaces, aliases)),
    )


def put_nodes(ledger: Ledger, found: Objects, names: Mapping[str, str]) -> None:
    topologies = {scores: Topology(scores) for scores in found.link_scores.values()}
    for node in found.nodes:
        topology = topologies.get(found.link_scores.get(node.name, ()))
        ledger.directory.put_node(replace(_with_namespaces(node, names), topology=topology))


def put_reservations(ledger: Ledger, found: Objects, names: Mapping[str, str]) -> None:
    for namespace in filter(is_named, _renamed(found.borrowing_namespaces, names)):
        ledger.directory.set_borrowing(namespace, consents=True)
    for each in found.reservations:
        ledger.directory.put_reservation(each.name, _with_owners(each, names))


def put_other_pods(ledger: Ledger, found: Objects) -> None:
    """Add the pods that the ledger lacks. Those that it has already keep their names."""
    known = set(ledger.pod_uids())
    for pod in found.pods:
        if pod.uid not in known:
            ledger.put_pod(pod)


def _without_names(pod: Pod, now: float) -> Pod:
    """Made field by field, so that a new field of Pod stays private unless it is added here."""
    return Pod(
        pod.uid,
        HIDDEN,
        pod.uid,
        pod.demand,
        node=pod.node,
        priority=pod.priority,
        created_at=min(pod.created_at, now),  # JSON has no infinity
        bound_at=pod.bound_at,
        unschedulable=pod.unschedulable,
        nominated=pod.nominated,
        may_preempt=pod.may_preempt,
        ends_at=pod.ends_at,
        grace_seconds=pod.grace_seconds,
        size=pod.size,
        unreadable=pod.unreadable,
        bypasses_extender=pod.bypasses_extender,
        has_lock=pod.has_lock,
        assigned=pod.assigned and _without_container_names(pod.assigned),
        borrowed_from=pod.borrowed_from,
    )


def _without_container_names(assigned: StoredAssignment) -> StoredAssignment:
    containers = tuple(replace(container, name="") for container in assigned.containers)
    return replace(assigned, containers=containers)


def _with_pods(reading: Reading, renamed: Mapping[str, str]) -> Reading:
    """The host label is dropped too, since it is often the name of the exporter's pod."""
    pods = tuple(renamed[pod] for pod in reading.pods if pod in renamed)
    return replace(reading, pods=pods, host=None)


def _with_namespaces(node: Node, renamed: Mapping[str, str]) -> Node:
    reserved = {uuid: _renamed(namespaces, renamed) for uuid, namespaces in node.reserved.items()}
    return replace(node, reserved=reserved)


def _with_owners(reservation: Reservation, renamed: Mapping[str, str]) -> Reservation:
    """Its reason is dropped, since that may name them."""
    namespaces = _renamed(reservation.spec.namespaces, renamed)
    return replace(reservation, spec=replace(reservation.spec, namespaces=namespaces, reason=""))


def _renamed(namespaces: Iterable[str], renamed: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(sorted(renamed.get(namespace, HIDDEN) for namespace in namespaces))
