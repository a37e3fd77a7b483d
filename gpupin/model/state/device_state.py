"""A device at one moment: who has it, whether it is busy, and why it is unavailable."""

from enum import Enum, auto

from msgspec import Struct

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.health import Health
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.reasons import Reason, Reasons


class Load(Enum):
    """Whether a device is busy, and who causes that."""

    UNKNOWN = auto()  # there is no reading
    IDLE = auto()
    HOLDER = auto()  # a pod that is known to hold it
    STALE = auto()  # a pod that has ended since the reading was taken
    STALE_OR_OUTSIDE = auto()  # such a pod, or no pod: more devices are busy than the pod had
    REQUEST = auto()  # probably an ordinary pod whose devices are not known
    OUTSIDE = auto()  # no pod

    @property
    def may_be_outside_use(self) -> bool:
        return self in (Load.OUTSIDE, Load.STALE_OR_OUTSIDE)


class DeviceAllocation(Struct, frozen=True, gc=False):
    """What Kubernetes has done with a device, as far as gpupin can find out."""

    pods: tuple[Pod, ...] = ()  # those that it was given to, once for each replica
    replicas: int = 0  # how many are given out, also to pods that gpupin has not seen
    kubelet_can_pick: bool = False  # for the next ordinary pod
    hidden_because: str | None = None  # why the relay hides it from the kubelet, or is about to

    def is_given_to_others_than(self, pins: tuple[Pod, ...]) -> bool:
        return self.replicas > sum(pod in pins for pod in self.pods)


class DeviceState(Struct, frozen=True, gc=False):
    device: Device
    pins: tuple[Pod, ...]
    allocation: DeviceAllocation
    load: Load
    health: Health
    reasons: Reasons  # why it is unavailable

    @property
    def uuid(self) -> str:
        return self.device.uuid

    @property
    def ordinary_pods(self) -> tuple[Pod, ...]:
        """The pods that are known to hold it by a request or a claim, and not by a pin."""
        return tuple(dict.fromkeys(pod for pod in self.allocation.pods if pod not in self.pins))

    @property
    def holders(self) -> tuple[Pod, ...]:
        return self.pins + self.ordinary_pods

    @property
    def held_by_request(self) -> bool:
        """Unlike `ordinary_pods`, this is also true while gpupin has not seen the pod."""
        return self.allocation.is_given_to_others_than(self.pins)

    @property
    def sick(self) -> bool:
        """Also true if it is lost or faulty."""
        return Reason.SICK in self.reasons

    @property
    def in_outside_use(self) -> bool:
        return Reason.OUTSIDE_USE in self.reasons

    @property
    def restricted(self) -> bool:
        """Whether an admin has cordoned or reserved it."""
        return any(reason.meaning.is_restriction for reason in self.reasons)

    @property
    def is_withheld_from_requests(self) -> bool:
        """Whether an admin has done so for all of them."""
        return any(
            each.meaning.is_restriction and each.meaning.relay_hides for each in self.reasons
        )

    @property
    def kubelet_must_not_pick(self) -> bool:
        return any(reason.meaning.closes_node for reason in self.reasons)
