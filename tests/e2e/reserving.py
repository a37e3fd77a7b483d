"""GPUReservations on the real API server."""

from gpupin.model.formats import keys
from gpupin.model.formats.reservation import API_VERSION, KIND
from gpupin.sources.objects.reservations import RESERVATIONS
from sandbox.processes import wait_for

BORROWS = {keys.BORROW: "true"}


def reservation(name, owner, **spec):
    header = {"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}}
    return header | {"spec": {"namespaces": [owner.name], **spec}}


def reserve(cluster, owner, name="lab", **spec):
    """Until the end of the test."""
    cluster.kube.create(RESERVATIONS, reservation(name, owner, **spec))
    cluster.cleanup.callback(cluster.kube.delete, f"{RESERVATIONS}/{name}")


def wait_for_phase(cluster, phase, name="lab"):
    def status():
        found = cluster.kube.get(f"{RESERVATIONS}/{name}").get("status", {})
        return found.get("phase") == phase and found

    return wait_for(f"reservation {name} to be {phase}", status)
