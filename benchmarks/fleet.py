"""Many nodes, labelled by the agent's code but with no agent or kubelet of their own."""

import signal
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpupin.model.cluster.reasons import Reason
from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import RelayDevice, RelayStatus
from gpupin.model.state.ledger import Ledger
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import NODES, WireNode
from node_agent.nvml import Scan
from node_agent.publish import metadata_patch
from node_agent.relay.endpoints import MARKER_UNITS
from sandbox.cluster import Sandbox
from sandbox.hardware import A100, Machine
from sandbox.processes import Process, fetch
from sandbox.release import merged

MODULE_PATH = {"PYTHONPATH": str(Path(__file__).parents[1])}  # benchmarks are not installed
# One of each, since a standby on the same two cores would only take time from the leader.
LEAN = {
    "webhook": {"replicas": 1},
    "scheduler": {"replicas": 1},
    "agent": {"enabled": False},
    "dashboard": {"enabled": False},
}
# At its default of 50 calls a second, the stock scheduler would measure only that limit.
UNTHROTTLED = {"clientConnection": {"qps": 5000, "burst": 5000}}


def machines(count: int) -> list[Machine]:
    return [Machine(f"node-{number:04}").add(A100, 8) for number in range(count)]


def labelled_node(machine: Machine) -> Json:
    return merged(machine.node(), {"metadata": metadata_patch(Scan(machine.gpus), WireNode())})


def node_with_relay(
    machine: Machine, outside_use: Collection[str] = (), holders: Mapping[str, str] | None = None
) -> Json:
    """As a relay in mode `exact` leaves it. `holders` has a pod's UID by its device's UUID."""
    devices = tuple(
        RelayDevice(
            uuid=uuid,
            resource=keys.GPU_RESOURCE,
            replicas=machine.replicas,
            holders=(holders[uuid],) if holders else (),
            reason=Reason.OUTSIDE_USE if uuid in outside_use else None,
            hidden=uuid in outside_use,
        )
        for uuid in machine.uuids
    )
    reported = RelayStatus(mode=keys.EXACT_MODE, devices=devices, reservations=True)
    status = msgspec.json.encode(reported).decode()
    marker = {keys.RELAY_RESOURCE: str(MARKER_UNITS)}
    shown = {keys.GPU_RESOURCE: str(machine.replicas * (len(devices) - len(outside_use)))}
    relay = {
        "metadata": {"annotations": {keys.RELAY_STATUS: status}},
        "status": {"capacity": marker, "allocatable": marker | shown},
    }
    return merged(labelled_node(machine), relay)


def report_holders(ledger: Ledger, name: str) -> None:
    """What the node's relay publishes once every pod has got the devices it was assigned."""
    node, pods = ledger.directory.nodes[name], ledger.pods_on(name)
    assert node.relay is not None
    holders = {u: (pod.uid,) for pod in pods if pod.assigned for u in pod.assigned.devices()}
    devices = tuple(replace(d, holders=holders.get(d.uuid, ())) for d in node.relay.devices)
    ledger.directory.put_node(replace(node, relay=replace(node.relay, devices=devices)))


def create_all(sandbox: Sandbox, path: str, manifests: Iterable[Json]) -> None:
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda manifest: sandbox.kube.create(path, manifest, timeout=60), manifests))


def add_nodes(sandbox: Sandbox, fleet: Iterable[Machine]) -> None:
    create_all(sandbox, NODES, map(labelled_node, fleet))


def delete_all(sandbox: Sandbox, path: str) -> None:
    sandbox.kube.delete(path, {"gracePeriodSeconds": 0}, timeout=120)


def extender_metric(sandbox: Sandbox, name: str) -> float | None:
    page = fetch(f"http://{sandbox.release.service('scheduler')}/metrics")
    lines = (line for line in (page or "").splitlines() if line.startswith(name))
    return sum(float(line.split()[-1]) for line in lines) if page else None


@contextmanager
def frozen(*processes: Process) -> Iterator[None]:
    """Keep processes that are not being measured off the CPUs."""
    for process in processes:
        process.signal_all(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.signal_all(signal.SIGCONT)
