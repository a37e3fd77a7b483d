"""One pod's admission: all that a rule or an edit may know.

What becomes of the pod is settled here, and nowhere else: its `node`, its `injection` and its
`routing`. The edits write that into the manifest.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from gpupin.model.cluster.devices import Device
from gpupin.model.cluster.dra import can_claim
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.pods import Pod, new_pod
from gpupin.model.cluster.quota import Quota
from gpupin.model.cluster.requests import ContainerGpus, Demand
from gpupin.model.formats import keys
from gpupin.model.formats.keys import DEFAULT_SCHEDULER
from gpupin.settings import AdmissionSettings, Injection, Pins, Routing
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import WirePod
from gpupin.sources.objects.selection import is_tolerated, ruled_out_by
from gpupin.text import quoted
from webhook.spelling import namespace_typos


class Mode(StrEnum):
    ENFORCE = "enforce"
    WARN = "warn"
    OFF = keys.MODE_OFF


class Namespace(NamedTuple):
    name: str
    mode: Mode = Mode.ENFORCE
    isolated: bool = False
    pins: Pins | None = None  # None leaves it to the installation's default
    quotas: tuple[Quota, ...] = ()
    typos: tuple[str, ...] = ()  # what is wrong with its gpupin labels
    may_borrow: bool = False

    @classmethod
    def labelled(cls, name: str, labels: Mapping[str, str]) -> "Namespace":
        mode = labels.get(keys.MODE, "")
        # A mistyped mode enforces, as it does in the API server's own selector.
        known = Mode(mode) if mode in (Mode.WARN, Mode.OFF) else Mode.ENFORCE
        pins = None
        if keys.PINS_LABEL in labels:  # likewise, a mistyped value denies
            pins = Pins.ALLOW if labels[keys.PINS_LABEL] == Pins.ALLOW else Pins.DENY
        isolated = labels.get(keys.ISOLATE) == "true"
        return cls(
            name,
            known,
            isolated,
            pins,
            typos=tuple(namespace_typos(labels)),
            may_borrow=labels.get(keys.BORROW) == "true",
        )

    def why_pins_are_denied(self, default: Pins) -> str | None:
        if (self.pins or default) is Pins.ALLOW:
            return None
        return f"namespace {self.name} may not pin (it is not labelled {keys.PINS_LABEL}=allow)"


class Devices(Protocol):
    def pinnable_on(self, uuid: str) -> list[Node]: ...

    def is_gpu_resource(self, name: str) -> bool: ...

    def examples(self, uuids: Iterable[str]) -> list[Device]:
        """These devices, and at least one other of each model, size and kind in the cluster."""

    def has_nvlink(self) -> bool: ...

    def nodes(self) -> Iterable[Node]: ...

    def node(self, name: str) -> Node | None: ...

    def divided_nodes(self) -> Iterable[Node]:
        """Those that offer slices or replicas."""

    def dra_nodes(self) -> Iterable[Node]:
        """Those with devices that a claim can get."""

    def nearest(self, text: str) -> str | None:
        """The real UUID that a mistyped or shortened one most likely means."""


class Objection(NamedTuple):
    """A reason to refuse the pod, or to warn its author."""

    cause: str
    remedy: str
    refuses: bool

    @property
    def message(self) -> str:
        return f"{self.cause}\n{self.remedy}" if self.remedy else self.cause


def refuse(cause: str, remedy: str) -> Objection:
    return Objection(f"{cause}.", remedy, refuses=True)


def warn(message: str) -> Objection:
    return Objection(message, "", refuses=False)


def container(gpus: ContainerGpus) -> str:
    return f"container {quoted(gpus.container)}"


@dataclass
class Admission:
    manifest: Json  # a copy, for the edits to change
    pod: WirePod
    container_gpus: list[ContainerGpus]
    demand: Demand
    namespace: Namespace
    settings: AdmissionSettings
    devices: Devices
    workload: Json | None = None  # the Deployment or the like, if the pod is only its template
    node: Node | None = None  # the one that has all of its pinned devices, if there is one
    refused: bool = False  # in `warn` mode it is admitted all the same
    # The resource of each container whose pin the device plugin is to deliver.
    pin_limits: dict[str, str] = field(default_factory=dict)
    limits_by_claim: bool = False  # its GPU limits become resource claims, with its selector
    limits_by_class: bool = False  # they stay, and a DeviceClass has them served from DRA devices
    separate_cards: bool = False  # it is to wait for a card for each GPU that it requests
    hints_left: int = 32  # how many more UUIDs may get a "Did you mean"

    @property
    def spec(self) -> Json:
        spec: Json = self.manifest["spec"]
        return spec

    @property
    def pins(self) -> tuple[str, ...]:
        """The pins to act on: none, unless one node has them all."""
        return self.demand.pins if self.node else ()

    @property
    def why_pins_are_denied(self) -> str | None:
        return self.namespace.why_pins_are_denied(self.settings.pins)

    @property
    def has_other_scheduler(self) -> bool:
        name = self.spec.get("schedulerName") or DEFAULT_SCHEDULER
        is_ours = name == keys.SCHEDULER_NAME and self.settings.routing is Routing.DEDICATED
        return name != DEFAULT_SCHEDULER and not is_ours

    @property
    def can_reach_extender(self) -> bool:
        return self.settings.routing is not Routing.NONE and not self.has_other_scheduler

    @property
    def needs_extender(self) -> bool:
        """A refused pod does not: in `warn` mode the extender would keep it Pending for ever. Nor
        does one with claims, since two schedulers can allocate one device twice."""
        has_gpus = bool(self.pins or self.demand.requested)
        return has_gpus and not (self.refused or self.gets_claims)

    @property
    def routing(self) -> Routing:
        """How this pod is sent to the extender. `WirePod.reaches_extender` reads the outcome."""
        is_sent = self.needs_extender and self.can_reach_extender
        return self.settings.routing if is_sent else Routing.NONE

    @property
    def injection(self) -> Injection:
        """How this pod's pins are delivered.

        A cluster may have several kinds of node, and a claim works only where a driver runs.
        """
        if self.pin_limits:  # the variable stays as it is, and agrees with the plugin's
            return Injection.ENV
        if self.settings.injection is not Injection.DRA:
            return self.settings.injection
        offered = self.node and all(can_claim(self.node.devices[uuid]) for uuid in self.pins)
        return Injection.DRA if offered else Injection.ENV

    @property
    def gets_claims(self) -> bool:
        return self.limits_by_claim or self.limits_by_class or self.injection is Injection.DRA

    @property
    def at_best(self) -> Pod:
        """The pod as a reservation sees it, given every chance that the extender would give it."""
        pod = new_pod(self.demand, namespace=self.namespace.name)
        if not self.can_reach_extender:
            return pod
        own = self.pod.may_borrow
        consents = self.namespace.may_borrow if own is None else own
        pod = replace(pod, may_borrow=consents, is_borrowing=True)
        has_deadline = self.pod.spec.active_deadline_seconds is not None
        # Only the extender has a clock, to tell whether that is before a reservation starts.
        return replace(pod, bound_at=1, runs_at_most=0) if has_deadline else pod

    def may_use(self, node: Node, *more_tolerations: Json) -> bool:
        """Whether its selectors and tolerations let the pod onto the node, now or later."""
        tolerations = [*(self.spec.get("tolerations") or ()), *more_tolerations]
        lasting = (each for each in node.taints if each.lasts)
        is_let_in = all(is_tolerated(taint, tolerations) for taint in lasting)
        return is_let_in and not ruled_out_by(self.spec, node)

    def nodes_with(self, uuid: str) -> list[Node]:
        by_claim = self.settings.injection is Injection.DRA
        nodes = self.devices.pinnable_on(uuid)
        return [node for node in nodes if by_claim or node.devices[uuid].labelled]

    def containers(self) -> list[tuple[ContainerGpus, Json]]:
        manifests = (self.spec.get("initContainers") or []) + (self.spec.get("containers") or [])
        return list(zip(self.container_gpus, manifests, strict=True))
