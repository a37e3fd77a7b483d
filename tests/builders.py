"""Small builders for the pure core. Objects go through the wire readers, as in production."""

from collections import Counter
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from gpupin.explain.cluster import Cluster, Constraints, FullPod
from gpupin.model.allocate.booking import allocate_on, book
from gpupin.model.allocate.free_count import free_count
from gpupin.model.allocate.refusals import Refusal
from gpupin.model.cluster.devices import series_key
from gpupin.model.cluster.readings import Reading
from gpupin.model.cluster.resource_names import is_default_gpu_name
from gpupin.model.formats import keys
from gpupin.model.formats.inventory import Inventory
from gpupin.model.formats.relay_status import RelayDevice, RelayStatus
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.victims import devices_after
from gpupin.settings import LedgerSettings, PlacementSettings
from gpupin.sources.dra import CLAIMED_LIMITS, WireSlice
from gpupin.sources.objects.nodes import WireNode
from gpupin.sources.objects.pods import WirePod
from gpupin.sources.tables import to_model
from sandbox.hardware import A100, Machine
from sandbox.pods import pod
from scheduler_ext.filter.placement import Placement

GPU = keys.GPU_RESOURCE
SHARED = {keys.SHARE: "true"}
GPU_TOLERATION = {"key": keys.GPU_TAINT, "operator": "Exists"}
ROOT = Path(__file__).parents[1]


def real_file(name):
    """A file from a public project, which is kept beside the checkout and not in it."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"../shared/data/{name} is not here")
    return path


def gpus(name, count=4, **fields):
    return Machine(name, **fields).add(A100, count)


def node_manifest(machine, *, agent=True, annotations=None, labels=None, offers=None, **spec):
    manifest = machine.node()
    metadata = manifest["metadata"]
    metadata["labels"] |= labels or {}
    metadata["annotations"] = dict(annotations or {})
    manifest["spec"] |= spec
    if offers is not None:  # the capacity of each resource, or that and its allocatable
        pairs = {name: n if isinstance(n, tuple) else (n, n) for name, n in offers.items()}
        for position, field in enumerate(("capacity", "allocatable")):
            others = {k: v for k, v in manifest["status"][field].items() if "/" not in k}
            manifest["status"][field] = others | {
                name: str(pair[position]) for name, pair in pairs.items()
            }
    if agent:
        inventory = Inventory(gpus=tuple(machine.gpus))
        metadata["labels"] |= {keys.UUID_LABEL + uuid: "true" for uuid in inventory.uuids()}
        metadata["annotations"][keys.INVENTORY] = msgspec.json.encode(inventory).decode()
    return manifest


def node_of(machine, **options):
    return msgspec.convert(node_manifest(machine, **options), WireNode).to_model(with_labels=True)


def with_relay(machine, mode, devices=None, annotations=None):
    """Options for a node with a live relay. `devices` has what it reports of each, by position."""
    offered = dict.fromkeys(machine.plugin_devices())
    reported = tuple(
        RelayDevice(
            uuid=uuid, resource=name, replicas=machine.replicas, **(devices or {}).get(at, {})
        )
        for at, (name, uuid) in enumerate(offered)
    )
    status = msgspec.json.encode(
        RelayStatus(mode=mode, devices=reported, reservations=True)
    ).decode()
    return {
        "labels": {keys.RELAY_LABEL: mode},
        "annotations": {keys.RELAY_STATUS: status, **(annotations or {})},
        "offers": Counter(name for name, _ in machine.plugin_devices())
        | Counter({keys.RELAY_RESOURCE: 9}),
    }


def in_pairs(machine):
    """GPUs 0 and 1, 2 and 3 and so on share an NVLink bridge and a NUMA node."""
    uuids = machine.uuids
    linked = (
        replace(gpu, nvlinks={uuids[at ^ 1]: 12}, numa_node=at // 2)
        for at, gpu in enumerate(machine.gpus)
    )
    return Machine(machine.name, list(linked))


def plugin_pod(uuids):
    """A device plugin that is limited to some cards."""
    folder = {"name": "plugins", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}
    manifest = pod("plugin", pin=",".join(uuids), volumes=[folder])
    manifest["metadata"]["ownerReferences"] = [{"kind": "DaemonSet", "name": "plugin"}]
    return manifest


def slice_of(machine):
    return msgspec.convert(machine.resource_slice(), WireSlice).to_model()


def with_claims_for(amount, selector=None, resource=GPU):
    """The fields of a pod whose limit the webhook has turned into a claim."""
    record = msgspec.json.encode({"main": {resource: amount}}).decode()
    return {
        "annotations": {CLAIMED_LIMITS: record, **(selector or {})},
        "resourceClaims": [{"name": "gpupin-selected-0", "resourceClaimName": "made"}],
        "schedulerName": "default-scheduler",
    }


def constraints_of(**fields):
    return Constraints.of(msgspec.convert(pod(**fields), FullPod), is_default_gpu_name)


class World:
    """A ledger and an extender's decisions, on a simulated clock."""

    def __init__(self, *machines, placement=None, **settings):
        self.now = 1000.0
        self.ledger = Ledger(LedgerSettings(**settings))
        self.placement = Placement(self.ledger, placement or PlacementSettings())
        self.cluster = Cluster(self.ledger)
        self.machines = {}
        for machine in machines:
            self.add(machine)

    def add(self, machine, **options):
        self.machines[machine.name] = machine
        self.cluster.nodes().put(msgspec.convert(node_manifest(machine, **options), WireNode))
        if machine.uses_dra:
            self.ledger.directory.put_slice(slice_of(machine))

    def wait(self, seconds):
        self.now += seconds

    def pod(self, name="new", *, namespace="team", uid=None, **fields):
        fields = {"schedulerName": keys.SCHEDULER_NAME} | fields
        model = self.model_of(pod(name, **fields))
        return replace(model, uid=uid or name, namespace=namespace, created_at=self.now)

    def model_of(self, manifest):
        return to_model(msgspec.convert(manifest, WirePod), self.ledger)

    def pend(self, name, **fields):
        fields = {"tolerations": [GPU_TOLERATION]} | fields
        waiting = self.pod(name, **fields)
        self.ledger.put_pod(waiting)
        self.tell_cluster(waiting, **fields)
        return waiting

    def tell_cluster(self, model, namespace=None, uid=None, **fields):
        """What explanations need of a pod, beside what the ledger has."""
        manifest = pod(model.name, **fields)
        manifest["metadata"]["uid"], manifest["spec"]["nodeName"] = model.uid, model.node
        self.cluster.put_pod(msgspec.convert(manifest, FullPod))

    def run(self, name, node, **fields):
        self.wait(1)
        self.ledger.put_pod(replace(self.pod(name, **fields), node=node, bound_at=self.now))

    def book(self, name, node, **fields):
        assert book(self.ledger, self.pod(name, **fields), node, self.now) is None

    def confirm(self, name):
        """The watch shows a booked pod bound."""
        self.ledger.put_pod(self.ledger.placed_pod(name))

    def end(self, name):
        self.wait(1)
        self.ledger.drop_pod(name, self.now)

    def read(self, node, busy=(), named=None, after=1):
        """One poll. `busy` and `named` give devices by their position on the machine."""
        self.wait(after)
        readings = {}
        for position, (gpu, part) in enumerate(self.machines[node].devices):
            instance = part and part.gpu_instance
            name = (named or {}).get(position)
            readings[series_key(gpu.uuid, instance)] = Reading(
                gpu.uuid,
                instance,
                self.now,
                memory_mib=4000 if position in busy else 5,
                pods=(f"team/{name}",) if name else (),
                host=node,
                profile=part and part.profile,
            )
        self.ledger.observe(node, readings, self.now)

    def resource(self, node, resource=GPU):
        return self.ledger.state(node).resources[resource]

    def free(self, node, resource=GPU):
        return free_count(self.ledger.state(node), resource)

    def free_by_resource(self, node):
        return {name: self.free(node, name) for name in self.ledger.state(node).resources}

    def allocate(self, node, **fields):
        return allocate_on(self.ledger, self.pod(**fields), node, self.now)

    def refusal(self, node, **fields):
        outcome = self.allocate(node, **fields)
        return f"had {outcome.summary}" if isinstance(outcome, Refusal) else None

    def fits_without(self, evicted, node, **fields):
        victims = map(self.ledger.placed_pod, evicted)
        return devices_after(self.ledger, self.pod(**fields), node, victims, self.now) is not None
