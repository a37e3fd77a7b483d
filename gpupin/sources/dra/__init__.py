"""Dynamic Resource Allocation on the wire: NVIDIA's slices, claims, and the claims for pins."""

from collections.abc import Iterable

from msgspec import field

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.dra import Claim, ResourceSlice
from gpupin.model.formats import keys, uuids
from gpupin.model.formats.quantities import Quantity, whole_number
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.meta import NamespacedObject, Object, Wire

API_VERSION = "resource.k8s.io/v1"
API = f"/apis/{API_VERSION}"
SLICES = f"{API}/resourceslices"
CLAIMS = f"{API}/resourceclaims"
OF_NVIDIA = {"fieldSelector": f"spec.driver={keys.DRA_DRIVER}"}
NO_API = f"this cluster does not serve {API_VERSION} (Kubernetes 1.34 or later)"

# On a pod whose GPU limits became claims: the record of those limits, and a label to watch it by.
# It cannot be the label for pins, which an older webhook refuses on a pod that has no pin.
CLAIMED_LIMITS = "gpupin.io/claimed-limits"
SELECTOR_LABEL = "gpupin.io/selector-claims"

_CLAIM_PREFIX = "gpupin-"
_DEVICE_CLASSES = {False: keys.DRA_GPU_CLASS, True: keys.DRA_MIG_CLASS}


class Attribute(Wire):
    string: str | None = None


class Capacity(Wire):
    value: Quantity = 0


class SliceDevice(Wire):
    name: str = ""
    attributes: dict[str, Attribute] | None = None
    capacity: dict[str, Capacity] | None = None

    def attribute(self, name: str) -> str | None:
        attributes = self.attributes or {}
        found = attributes.get(name) or attributes.get(f"{keys.DRA_DRIVER}/{name}")
        return found.string if found else None


class SlicePool(Wire):
    name: str = ""
    generation: int = 0


class SliceSpec(Wire):
    node_name: str | None = None
    pool: SlicePool = field(default_factory=SlicePool)
    devices: list[SliceDevice] | None = None


class WireSlice(Object):
    spec: SliceSpec = field(default_factory=SliceSpec)

    def to_model(self) -> ResourceSlice:
        pool = self.spec.pool
        devices = []
        for device in self.spec.devices or ():
            # A MIG slice that the driver would create on demand has no UUID yet.
            uuid = uuids.canonical(device.attribute("uuid") or "")
            if uuid and device.attribute("type") in ("gpu", "mig"):
                memory = (device.capacity or {}).get("memory")
                devices.append(
                    Device(
                        uuid,
                        device.attribute("productName"),
                        whole_number(memory.value) // 2**20 if memory else None,
                        parent=device.attribute("parentUUID"),
                        profile=device.attribute("profile"),
                        claim_name=f"{pool.name}/{device.name}",
                    )
                )
        node = self.spec.node_name or ""
        return ResourceSlice(self.key, node, pool.name, pool.generation, tuple(devices))


class Result(Wire):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None


class Allocated(Wire):
    results: list[Result] | None = None


class Allocation(Wire):
    devices: Allocated = field(default_factory=Allocated)


class Consumer(Wire):
    uid: str = ""


class ClaimStatus(Wire):
    allocation: Allocation = field(default_factory=Allocation)
    reserved_for: list[Consumer] | None = None


class WireClaim(NamespacedObject):
    status: ClaimStatus = field(default_factory=ClaimStatus)

    def to_model(self) -> Claim:
        devices = tuple(
            f"{result.pool}/{result.device}"
            for result in self.status.allocation.devices.results or ()
            if result.driver == keys.DRA_DRIVER and not result.admin_access
        )
        return Claim(self.key, devices, tuple(pod.uid for pod in self.status.reserved_for or ()))


def claim_name(uuid: str) -> str:
    """The name of a pin's entry in the pod, of its template, and of its shared claim."""
    return _CLAIM_PREFIX + uuid.lower()


def pinned_by(claim: str | None) -> str | None:
    """The inverse of `claim_name`."""
    if claim and claim.startswith(_CLAIM_PREFIX):
        return uuids.canonical(claim.removeprefix(_CLAIM_PREFIX))
    return None


def claim_spec(uuid: str) -> Json:
    expression = f"device.attributes['{keys.DRA_DRIVER}'].?uuid.orValue('') == '{uuid}'"
    return request_spec(_DEVICE_CLASSES[uuids.is_slice(uuid)], [expression])


def request_spec(device_class: str, expressions: Iterable[str], amount: int = 1) -> Json:
    request = {
        "deviceClassName": device_class,
        "selectors": [{"cel": {"expression": expression}} for expression in expressions],
        "count": amount,
    }
    return {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}
