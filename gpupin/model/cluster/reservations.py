"""Reservations: the objects that admins write, and what they mean for a pod and a device."""

from enum import IntEnum, auto

from msgspec import Struct

from gpupin.model.cluster.pods import Pod
from gpupin.model.formats.reservation import Spec, Status


class Reservation(Struct, frozen=True):
    """A GPUReservation."""

    name: str
    spec: Spec
    status: Status = Status()
    created_at: float = 0
    generation: int = 0
    resource_version: str = ""

    @property
    def seniority(self) -> tuple[float, str]:
        """Of two that want the same device, the one with the lower value gets it."""
        return self.created_at, self.name


class Access(IntEnum):
    """How a pod may use a device, in the order in which it takes devices."""

    OWN = auto()
    OPEN = auto()
    BORROWED = auto()
    NONE = auto()


class Reserved(Struct, frozen=True, gc=False):
    """A reservation as it is in force on one node."""

    namespaces: tuple[str, ...]
    name: str | None = None  # None for `gpupin reserve`
    devices: frozenset[str] = frozenset()
    # The kubelet could not be made to keep these apart from the node's other devices, so it is
    # given none of them.
    pins_only: bool = True
    starts_at: float | None = None  # only while it is Preparing
    ends_at: float | None = None
    lends: bool = False
    borrowing_namespaces: frozenset[str] = frozenset()  # those that are labelled so, if it lends

    def is_for(self, namespace: str) -> bool:
        """A pod that is made up, or whose namespace is hidden, has an empty one."""
        return bool(namespace) and namespace in self.namespaces

    def lends_to(self, pod: Pod) -> bool:
        consents = pod.consents_to_borrow(self.borrowing_namespaces)
        return self.lends and consents and not self.is_for(pod.namespace)

    def has_lent_to(self, pod: Pod) -> bool:
        return self.name in pod.borrowed_from and not self.is_for(pod.namespace)

    def may_admit(self, pod: Pod) -> bool:
        """Whether it could treat the pod better than it treats any stranger."""
        could_end_in_time = self.starts_at is not None and pod.runs_at_most is not None
        return self.is_for(pod.namespace) or self.lends_to(pod) or could_end_in_time

    def access(self, pod: Pod) -> Access:
        if self.is_for(pod.namespace):
            return Access.OWN
        if self.starts_at and pod.deadline <= self.starts_at:
            return Access.OPEN
        return Access.BORROWED if pod.is_borrowing and self.lends_to(pod) else Access.NONE
