"""What a pod asks for: each container's devices, and what they add up to."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpupin.model.cluster.selectors import ANY_DEVICE, Selector
from gpupin.model.formats import keys
from gpupin.model.formats.device_list import DeviceList
from gpupin.model.formats.effective_request import Role, effective_request

Amounts = tuple[tuple[str, int], ...]  # by resource name; a tuple, so that it can be hashed


class ContainerGpus(Struct, frozen=True):
    """All that one container's manifest says about GPUs."""

    container: str
    role: Role
    variable: DeviceList  # NVIDIA_VISIBLE_DEVICES
    annotation: DeviceList  # NVIDIA's NRI annotation
    annotation_key: str | None
    claimed: tuple[str, ...]  # pins that the webhook has turned into resource claims
    limits: Mapping[str, int]
    imports_variable: bool  # an envFrom could set the variable

    @property
    def pins(self) -> tuple[str, ...]:
        return self.variable.uuids or self.annotation.uuids or self.claimed


class DeviceRequest(Struct, frozen=True, gc=False):
    """One container's pin, or its request for so many of one resource."""

    resource: str | None  # None for a pin, which needs no limit
    amount: int
    selector: Selector = ANY_DEVICE
    shared: bool = False
    role: Role = Role.APP


class Demand(Struct, frozen=True, gc=False):
    """A whole pod's needs. It holds no names, so that pods which ask for the same are equal."""

    device_requests: tuple[DeviceRequest, ...] = ()  # in the order in which the containers start
    pins: tuple[str, ...] = ()
    shared: bool = False
    requested: Amounts = ()  # the effective request of the containers that have no pin
    # The effective request of all containers. The kubelet also books a limit beside a pin.
    limits: Amounts = ()
    has_claims: bool = False
    plugin_devices: tuple[str, ...] = ()  # for a device plugin: the only ones that it offers
    selector: Selector = ANY_DEVICE  # from its annotations
    # Its pins have limits, and the device plugin is to deliver them. That takes mode `exact`.
    pins_by_plugin: bool = False
    # The webhook has found that it can have a card for each GPU that it requests.
    separate_cards: bool = False
    claimed: Amounts = ()  # the limits that the webhook has turned into resource claims

    @property
    def devices(self) -> int:
        """How many it pins and requests."""
        return len(self.pins) + sum(amount for _, amount in self.requested)

    def needs_separate_cards(self, resource: str) -> bool:
        return self.separate_cards and resource in self.several_gpus()

    def several_gpus(self) -> dict[str, int]:
        """The requests that stand for as many cards: it has not asked for slices or replicas."""
        if any(rule.kinds for rule in self.selector.rules):
            return {}
        return {name: n for name, n in self.requested if n > 1 and not keys.names_its_kind(name)}

    def __bool__(self) -> bool:
        return bool(self.pins or self.limits or self.has_claims or self.plugin_devices)

    def can_share_with(self, other: "Demand") -> bool:
        """Whether two pods may pin the same device at the same time."""
        return self.shared and other.shared


def demand_of(
    containers: Sequence[ContainerGpus],
    *,
    shared: bool,
    has_claims: bool = False,
    selector: Selector = ANY_DEVICE,
    pins_by_plugin: bool = False,
    separate_cards: bool = False,
) -> Demand:
    pins = tuple(dict.fromkeys(uuid for container in containers for uuid in container.pins))
    shared = shared and bool(pins)
    limits = _effective_limits(containers)
    return Demand(
        tuple(
            request for each in containers for request in _device_requests(each, selector, shared)
        ),
        pins,
        shared,
        requested=_effective_limits(c for c in containers if not c.pins) if pins else limits,
        limits=limits,
        has_claims=has_claims,
        selector=selector,
        pins_by_plugin=pins_by_plugin and bool(pins),
        separate_cards=separate_cards,
    )


def demand_for(resource: str, amount: int, selector: Selector = ANY_DEVICE) -> Demand:
    """That of a pod with one container and one request."""
    amounts, request = ((resource, amount),), DeviceRequest(resource, amount, selector)
    return Demand((request,), requested=amounts, limits=amounts, selector=selector)


def requesting_containers(containers: Iterable[ContainerGpus]) -> tuple[str, ...]:
    """The name of the container behind each device request."""
    return tuple(each.container for each in containers for _ in _device_requests(each))


def _device_requests(
    container: ContainerGpus, selector: Selector = ANY_DEVICE, shared: bool = False
) -> Iterator[DeviceRequest]:
    if pins := container.pins:
        yield DeviceRequest(None, len(pins), replace(selector, uuids=pins), shared, container.role)
    else:
        for resource, amount in sorted(container.limits.items()):
            yield DeviceRequest(resource, amount, selector, role=container.role)


def _effective_limits(containers: Iterable[ContainerGpus]) -> Amounts:
    limits = ((each.role, each.limits) for each in containers if each.limits)
    return tuple(sorted(effective_request(limits).items()))
