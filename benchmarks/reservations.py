"""What reservations cost the scheduling rate: the same cluster, with and without them in turn."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from benchmarks import fleet, scheduling
from benchmarks.figures import report
from gpupin.model.formats import keys
from gpupin.model.formats.reservation import API_VERSION, KIND
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.reservations import RESERVATIONS
from sandbox.cluster import Sandbox
from sandbox.hardware import Machine
from sandbox.pods import pod
from sandbox.processes import wait_for
from sandbox.release import NAMESPACE

GPUS_PER_COUNT = 4


def run(runs: int, tiny: bool) -> None:
    nodes, pods, count = (4, 6, 2) if tiny else (1000, 1500, 200)
    machines, kube_scheduler = scheduling.mixed_machines(nodes), keys.SCHEDULER_NAME
    without, of_strangers, of_owners = [], [], []
    with Sandbox(scrape_seconds=1 if tiny else 15) as sandbox, ExitStack() as stack:
        race, kube = scheduling.prepare(sandbox, machines, stack), sandbox.kube
        # These nodes have a relay's status, but could run none of its pods.
        kube.delete(f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/gpupin-relay")
        label = {"metadata": {"labels": {keys.RELAY_LABEL: keys.EXACT_MODE}}}
        for machine in machines:
            kube.patch(f"{NODES}/{machine.name}", label)

        def are_satisfied() -> bool:
            return fleet.extender_metric(sandbox, "gpupin_reservation_satisfied") == count

        for _ in range(runs):
            race.free_gpus = 8 * nodes
            without.append(race.rate(kube_scheduler, pods, _stranger))
            manifests = list(_reservations(machines, count))
            for manifest in manifests:
                kube.create(RESERVATIONS, manifest)
            wait_for("the reservations", are_satisfied)
            race.free_gpus -= count // 2 * (8 + GPUS_PER_COUNT)
            of_strangers.append(race.rate(kube_scheduler, pods, _stranger))
            for manifest in manifests[::5]:
                owners = {"spec": {"namespaces": [race.namespace.name]}}
                kube.patch(f"{RESERVATIONS}/{manifest['metadata']['name']}", owners)
            of_owners.append(race.rate(kube_scheduler, pods, _borrower))
            kube.delete(RESERVATIONS, timeout=60)
    name = f"Pods scheduled with {count} reservations, against none"
    report(name, of_strangers, without, "/s")
    report("The same, for pods that own a fifth and may borrow", of_owners, without, "/s")


def _reservations(machines: Sequence[Machine], count: int) -> Iterator[Json]:
    """Half name a node, and half ask for some L4s. Every second of each kind lends."""
    for at in range(count):
        which = (
            {"count": GPUS_PER_COUNT, "selector": {"model": "L4"}}
            if at >= count // 2
            else {"nodes": [machines[at].name]}
        )
        spec = {"namespaces": [f"group-{at}"], "lend": at % 2 == 0} | which
        yield {
            "apiVersion": API_VERSION,
            "kind": KIND,
            "metadata": {"name": f"r{at}"},
            "spec": spec,
        }


def _stranger(name: str) -> Json:
    return pod(name, gpus=1)


def _borrower(name: str) -> Json:
    return pod(name, gpus=1, annotations={keys.BORROW: "true"})
