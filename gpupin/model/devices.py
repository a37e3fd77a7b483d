"""A device, which is a whole GPU or a MIG slice, and its state."""

from enum import Enum, auto

from msgspec import Struct

from gpupin.model import uuids
from gpupin.model.health import HEALTHY, Health
from gpupin.model.inventory import Profile
from gpupin.model.pods import Pod


class Device(Struct, frozen=True, gc=False):
    """A label set by hand gives only the UUID."""

    uuid: str
    model: str | None = None
    memory_mib: int | None = None
    index: int | None = None
    parent: str | None = None
    gpu_instance: int | None = None
    profile: str | None = None
    split: bool = False  # in MIG mode, so only its slices can be used
    lost: bool = False
    labelled: bool = False  # its node has the label that a pin's node affinity requires
    claim_name: str | None = None  # `pool/device`, where a ResourceClaim can ask for it
    numa_node: int | None = None
    position: int | None = None  # of a whole GPU in the inventory, and so in the node's topology
    mig_profiles: tuple[Profile, ...] = ()  # those that a whole GPU can be split into

    @property
    def is_slice(self) -> bool:
        return self.parent is not None or uuids.is_slice(self.uuid)

    @property
    def card(self) -> str:
        """The UUID of the whole GPU, whose health its slices share."""
        return self.parent or self.uuid

    @property
    def series(self) -> str:
        """The key of its readings: dcgm-exporter knows a slice by parent and GPU instance."""
        if self.parent and self.gpu_instance is not None:
            return series_key(self.parent, self.gpu_instance)
        return self.uuid


def series_key(gpu_uuid: str, gpu_instance: int | str | None) -> str:
    return gpu_uuid if gpu_instance is None else f"{gpu_uuid}/{gpu_instance}"


class Load(Enum):
    """Whether a device is busy, and who causes that."""

    UNKNOWN = auto()  # there is no reading
    IDLE = auto()
    HOLDER = auto()  # a pod that is known to hold it
    STALE = auto()  # a pod that has ended since the reading was taken
    STALE_OR_OUTSIDE = auto()  # that, or no pod: it had fewer devices than are busy
    REQUEST = auto()  # probably an ordinary pod whose devices are not known
    OUTSIDE = auto()  # no pod

    @property
    def may_be_outside_use(self) -> bool:
        return self in (Load.OUTSIDE, Load.STALE_OR_OUTSIDE)


class Holding(Struct, frozen=True, gc=False):
    """What Kubernetes has done with a device, as far as a source of holders knows."""

    pods: tuple[Pod, ...] = ()  # those it was given to, once for each replica
    replicas: int = 0  # how many are given out, also to pods that gpupin has not seen
    exposed: bool = False  # the kubelet could hand it to the next ordinary pod
    hidden_because: str | None = None  # why the relay hides it from the kubelet, or is about to
    faulty: bool = False  # the device plugin has reported it Unhealthy


class DeviceState(Struct, frozen=True, gc=False):
    device: Device
    pins: tuple[Pod, ...]
    holding: Holding
    restricted: bool  # cordoned or reserved
    load: Load
    health: Health = HEALTHY

    @property
    def uuid(self) -> str:
        return self.device.uuid

    @property
    def sick(self) -> bool:
        """Also if it is lost or faulty."""
        return self.health.is_sick

    @property
    def ordinary_pods(self) -> tuple[Pod, ...]:
        """Those that are known to hold it by a request or a claim, and not by a pin."""
        return tuple(dict.fromkeys(pod for pod in self.holding.pods if pod not in self.pins))

    @property
    def holders(self) -> tuple[Pod, ...]:
        return self.pins + self.ordinary_pods

    @property
    def held_by_request(self) -> bool:
        """Unlike `ordinary_pods`, this is also true while gpupin has not seen the pod."""
        return self.holding.replicas > sum(pod in self.pins for pod in self.holding.pods)

    @property
    def set_aside(self) -> bool:
        """Ordinary pods may not have it, however idle it is."""
        return bool(self.pins or self.restricted or self.holding.hidden_because)
