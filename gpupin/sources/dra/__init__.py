"""Dynamic Resource Allocation on the wire: NVIDIA's slices, claims, and the claims for pins."""

from collections import Counter
from collections.abc import Iterable

from msgspec import field

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.dra import Claim, ResourceSlice
from gpupin.model.cluster.taints import Taint
from gpupin.model.formats import keys, uuids
from gpupin.model.formats.quantities import Quantity, whole_number
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.meta import NamespacedObject, Object, Wire

API_VERSION = "resource.k8s.io/v1"
API = f"/apis/{API_VERSION}"
SLICES = f"{API}/resourceslices"
CLAIMS = f"{API}/resourceclaims"
TEMPLATES = f"{API}/resourceclaimtemplates"
DEVICE_CLASSES = f"{API}/deviceclasses"
OF_NVIDIA = {"fieldSelector": f"spec.driver={keys.DRA_DRIVER}"}
NO_API = f"this cluster does not serve {API_VERSION} (Kubernetes 1.34 or later)"

# On a pod whose GPU limits became claims: the record of those limits, and a label to watch it by.
# It cannot be the label for pins, which an older webhook refuses on a pod that has no pin.
CLAIMED_LIMITS = "gpupin.io/claimed-limits"
SELECTOR_LABEL = "gpupin.io/selector-claims"

NVIDIA_CLASSES = (keys.DRA_GPU_CLASS, keys.DRA_MIG_CLASS)
_CLAIM_PREFIX = "gpupin-"


class Attribute(Wire):
    string: str | None = None


class Capacity(Wire):
    value: Quantity = 0


class SliceDevice(Wire):
    name: str = ""
    attributes: dict[str, Attribute] | None = None
    capacity: dict[str, Capacity] | None = None
    taints: list[Taint] | None = None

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
                        taints=tuple(each for each in device.taints or () if each.bars_claims),
                    )
                )
        node = self.spec.node_name or ""
        return ResourceSlice(self.key, node, pool.name, pool.generation, tuple(devices))


class ClassSpec(Wire):
    # The API server drops this field unless the feature DRAExtendedResource is on.
    extended_resource_name: str | None = None


class WireDeviceClass(Object):
    spec: ClassSpec = field(default_factory=ClassSpec)


class Wanted(Wire):
    device_class_name: str = ""
    count: int = 1
    admin_access: bool | None = None
    tolerations: list[Json] | None = None


class Request(Wire):
    exactly: Wanted | None = None
    first_available: list[Wanted] | None = None


class Requests(Wire):
    requests: list[Request] | None = None


class ClaimSpec(Wire):
    devices: Requests = field(default_factory=Requests)

    def of_nvidia(self) -> list[Wanted]:
        """Of several alternatives, the first."""
        requests = self.devices.requests or ()
        firsts = (each.exactly or next(iter(each.first_available or ()), None) for each in requests)
        return [each for each in firsts if each and each.device_class_name in NVIDIA_CLASSES]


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
    allocation: Allocation | None = None
    reserved_for: list[Consumer] | None = None


class WireClaim(NamespacedObject):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    def to_model(self) -> Claim | None:
        """None if it takes none of NVIDIA's devices. A claim with admin access only looks."""
        if self.status.allocation is None:
            wanted: Counter[str] = Counter()
            for each in self.spec.of_nvidia():
                wanted.update({} if each.admin_access else {each.device_class_name: each.count})
            ref = f"{self.metadata.namespace}/{self.metadata.name}"
            return Claim(self.key, (), (), ref, tuple(wanted.items())) if wanted else None
        devices = tuple(
            f"{result.pool}/{result.device}"
            for result in self.status.allocation.devices.results or ()
            if result.driver == keys.DRA_DRIVER and not result.admin_access
        )
        pods = tuple(pod.uid for pod in self.status.reserved_for or ())
        return Claim(self.key, devices, pods) if devices else None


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
    device_class = keys.DRA_MIG_CLASS if uuids.is_slice(uuid) else keys.DRA_GPU_CLASS
    return request_spec(device_class, [expression])


def request_spec(device_class: str, expressions: Iterable[str], amount: int = 1) -> Json:
    request = {
        "deviceClassName": device_class,
        "selectors": [{"cel": {"expression": expression}} for expression in expressions],
        "count": amount,
    }
    return {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}
