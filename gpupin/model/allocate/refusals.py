"""Why a node cannot take a pod.

The scheduler adds up equal messages ("3 node(s) had ..."), and shows them to the pod's author. So
a cause says nothing that differs from node to node, and names no other pod.
"""

from enum import StrEnum

from msgspec import Struct

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.health import Health
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.reasons import Ends, Reason, State
from gpupin.model.cluster.selector_annotations import HAMI_NUMA_BIND, KIND, NVLINK
from gpupin.model.cluster.selectors import Problem, Rule, Selector
from gpupin.model.formats import keys

LIST_DEVICES = "List them with: gpupin gpus"
_PIN_ANOTHER = f"Pin another device, or ask an admin. {LIST_DEVICES}"
_SEE_FREE = "Wait, or ask for fewer. See how many would start with: gpupin free"
TO_BORROW = f'To borrow until an owner needs it, add the annotation {keys.BORROW}: "true".'
_WAIT = "The pod starts when that ends."


class Code(StrEnum):
    """A refusal that is about one pinned device has that device's Reason as its code instead."""

    UNKNOWN_NODE = "unknown-node"
    UNREADABLE = "unreadable"
    NO_SUCH_DEVICE = "no-such-device"
    NO_SUCH_RESOURCE = "no-such-resource"
    ONLY_DRA = "only-dra"
    MAY_BE_IN_USE = "may-be-in-use"
    TOO_FEW = "too-few"
    TOO_FEW_EXIST = "too-few-exist"
    RESERVED_FOR_PINS = "reserved-for-pins"
    MALFORMED_SELECTOR = "malformed-selector"
    NO_MATCH = "no-match"
    KUBELET_MAY_PICK_OTHERS = "kubelet-may-pick-others"
    MUST_BE_RECREATED = "must-be-recreated"
    CLOSED = "closed"
    RELAY_NOT_DONE = "relay-not-done"
    HELD_FOR_PIN = "held-for-pin"
    HELD_FOR_PREEMPTOR = "held-for-preemptor"
    HELD_FOR_LINE = "held-for-line"
    OVER_QUOTA = "over-quota"


_FINAL = (
    Code.NO_SUCH_DEVICE,
    Code.NO_SUCH_RESOURCE,
    Code.ONLY_DRA,
    Code.TOO_FEW_EXIST,
    Code.MALFORMED_SELECTOR,
    Code.NO_MATCH,
    Code.KUBELET_MAY_PICK_OTHERS,
    Code.MUST_BE_RECREATED,
)


class Refusal(Struct, frozen=True, gc=False):
    code: Code | Reason
    cause: str  # what the node has; or, with a `device`, what that device is
    remedy: str
    device: str | None = None

    @property
    def summary(self) -> str:
        """Completes "the node has ..."."""
        return f"{self.device} {self.cause}" if self.device else self.cause

    @property
    def is_final(self) -> bool:
        """Whether the pod could not have the node even if no other pod were there."""
        return self.code in _FINAL

    @property
    def temporary(self) -> bool:
        """Whether it can end with no admin's help. A pin that waits for that gets a hold."""
        if isinstance(self.code, Reason):
            return self.code.meaning.ends is not Ends.BY_AN_ADMIN
        return self.code in (Code.MAY_BE_IN_USE, Code.RELAY_NOT_DONE)


UNKNOWN_NODE = Refusal(Code.UNKNOWN_NODE, "not been seen by gpupin yet", "Wait a moment.")
UNREADABLE = Refusal(
    Code.UNREADABLE,
    "a pod or a device that gpupin cannot read",
    "Ask an admin: the extender's log names it.",
)
HELD_FOR_PIN = Refusal(
    Code.HELD_FOR_PIN,
    "a pod that has waited longer for its pinned GPU",
    "That pod goes first, unless this one has a higher priority.",
)
HELD_FOR_PREEMPTOR = Refusal(
    Code.HELD_FOR_PREEMPTOR,
    "GPUs promised to a pod that others are evicted for",
    "That pod goes first, unless this one has a higher priority.",
)
CPU_HELD_FOR_PREEMPTOR = Refusal(
    Code.HELD_FOR_PREEMPTOR,
    "CPU or memory promised to a pod that others are evicted for",
    HELD_FOR_PREEMPTOR.remedy,
)
HELD_FOR_LINE = Refusal(
    Code.HELD_FOR_LINE,
    "GPUs held for a pod that has waited long for several",
    "That pod goes first. To see whether a deadline or borrowing would help, run: gpupin explain",
)
HAS_A_PLAN = Refusal(
    Reason.KEPT_FOR_OWNERS,
    "only lent GPUs, and others are being evicted for this pod",
    "It starts when they end.",
)
KEPT_FOR_AN_OWNER = Refusal(
    Reason.KEPT_FOR_OWNERS, "lent GPUs that a waiting owner is about to take", "That takes seconds."
)
RELAY_NOT_DONE = Refusal(
    Code.RELAY_NOT_DONE,
    "a relay that is restarting, or has yet to hide a GPU",
    "That takes seconds. If it lasts, run: gpupin relay status",
)
STARTING_PODS = Refusal(
    Code.RELAY_NOT_DONE, "starting pods whose GPUs are not known yet", "That takes seconds."
)
MUST_BE_RECREATED = Refusal(
    Code.MUST_BE_RECREATED,
    "changed its relay mode or reservations since this pin was admitted (create the pod anew)",
    "Delete the pod and create it again.",
)


def of_device(reason: Reason, node: Node, device: Device, health: Health) -> Refusal:
    """The refusal of a pin."""
    cause = reason.meaning.cause
    remedy = _PIN_ANOTHER if reason.meaning.ends is Ends.BY_AN_ADMIN else _WAIT
    if reason is Reason.SICK:
        cause += f" ({health.cause})"
    if reason is Reason.TAINTED:
        cause += f" {device.others_taints[0].name}"
    if reason.meaning.state is State.RESERVED and (reserved := node.reservation_of(device)):
        cause += f" (reservation {reserved.name})" if reserved.name else ""
        remedy = f"{TO_BORROW} {remedy}" if reserved.lends else remedy
    if reason is Reason.SPLIT and (slices := node.slices_of(device.uuid)):
        remedy = f"Pin one of its slices: {', '.join(slices)}"
    return Refusal(reason, cause, remedy, device.uuid)


def no_such_device(uuid: str) -> Refusal:
    return Refusal(Code.NO_SUCH_DEVICE, f"no {uuid}", "A pin can run only where its device is.")


def no_such_resource(resource: str) -> Refusal:
    return Refusal(Code.NO_SUCH_RESOURCE, f"no {resource}", "See what there is with: gpupin free")


def only_dra(resource: str) -> Refusal:
    return Refusal(
        Code.ONLY_DRA,
        f"only DRA devices, which this pod's limit on {resource} cannot get",
        "Create the pod again. If it still waits, run: gpupin doctor",
    )


def too_few_exist(resource: str) -> Refusal:
    return Refusal(Code.TOO_FEW_EXIST, f"too few {resource} even when empty", LIST_DEVICES)


def too_few_untainted(resource: str) -> Refusal:
    return Refusal(Code.TOO_FEW, f"too few free {resource} (some are tainted)", _SEE_FREE)


def too_few(resource: str, *, outside_use: bool) -> Refusal:
    note = " (some are busy outside Kubernetes)" if outside_use else ""
    return Refusal(Code.TOO_FEW, f"too few free {resource}{note}", _SEE_FREE)


def reserved(resource: str) -> Refusal:
    return Refusal(
        Reason.RESERVED,
        f"{resource} that are reserved for other namespaces, and too few besides",
        "Wait, or borrow where a reservation lends. See what is lent with: gpupin free",
    )


def reserved_for_pins(resource: str) -> Refusal:
    return Refusal(
        Code.RESERVED_FOR_PINS,
        f"too few free {resource} (those of this namespace are reserved for pins only)",
        "Pin them. Requests need a GPUReservation of the whole node, or a relay in mode exact.",
    )


def divided_cards(resource: str) -> Refusal:
    return Refusal(
        Code.NO_MATCH,
        f"only slices or replicas as {resource}, of which several could be on one card",
        f'Wait for whole GPUs. If those would do, create the pod with {KIND}: "slice, shared".',
    )


def closed(resource: str) -> Refusal:
    return Refusal(
        Code.CLOSED,
        f"a pinned, reserved or cordoned GPU (closed to {resource} requests)",
        "An admin can open its other GPUs with: gpupin relay enable",
    )


def may_be_in_use(resource: str, uuid: str) -> Refusal:
    return Refusal(
        Code.MAY_BE_IN_USE,
        f"pods that asked for any {resource} and may hold {uuid}",
        "The pod starts once their GPUs are known, or they have ended.",
    )


def malformed_selector(problem: Problem) -> Refusal:
    cause = f"no way to meet annotation {problem.annotation}, which {problem.cause}"
    return Refusal(Code.MALFORMED_SELECTOR, cause, problem.remedy)


def too_few_match(resource: str, rule: Rule | str) -> Refusal:
    return Refusal(Code.NO_MATCH, f"too few {resource} that match {rule}", LIST_DEVICES)


def too_few_free_match(resource: str, part: str) -> Refusal:
    return Refusal(Code.TOO_FEW, f"too few free {resource} that match {part}", _SEE_FREE)


def no_such_set(resource: str, selector: Selector) -> Refusal:
    return too_few_free_match(resource, about_the_set(selector))


def about_the_set(selector: Selector) -> str:
    """The annotations that a container's devices must meet together."""
    return " and ".join([NVLINK] * selector.nvlink + [HAMI_NUMA_BIND] * selector.one_numa_node)


def pins_do_not_match(part: str) -> Refusal:
    remedy = "Pin other devices, or remove that annotation."
    return Refusal(Code.NO_MATCH, f"the pinned GPUs, but they do not match {part}", remedy)


def kubelet_may_pick_others(part: str) -> Refusal:
    return Refusal(
        Code.KUBELET_MAY_PICK_OTHERS,
        f"GPUs that may not match {part}, and no relay in mode exact to keep the pod off them",
        "An admin can change that with: gpupin relay enable NODE --mode exact",
    )
