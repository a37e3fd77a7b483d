"""Pods on the wire."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import field
from msgspec.structs import replace

from gpupin.model.cluster.pods import SERVICE_KINDS, Pod, Size
from gpupin.model.cluster.quota_scopes import PodTraits
from gpupin.model.cluster.requests import ContainerGpus, Demand, demand_of, requesting_containers
from gpupin.model.cluster.resource_names import is_default_gpu_name
from gpupin.model.cluster.selector_annotations import HAMI_NODE_POLICY, read_selector
from gpupin.model.formats import device_list, keys, stored_assignment
from gpupin.model.formats.effective_request import Role, effective_request
from gpupin.model.formats.quantities import Quantity, parse_quantity, whole_number
from gpupin.settings import Strategy
from gpupin.sources.dra.selector_claims import with_recorded_limits
from gpupin.sources.kube.meta import Condition, NamespacedObject, Wire, condition
from gpupin.sources.objects.environment import EnvFrom, EnvVar, ListReader, import_prefixes
from gpupin.sources.objects.selection import REQUIRED

PODS = "/api/v1/pods"
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
QOS_RESOURCES = ("cpu", "memory")
STRATEGIES = {strategy.value: strategy for strategy in Strategy}
PLUGIN_FOLDER = "/device-plugins"  # in the kubelet's own folder, wherever that is
# Each is tried on every node. A container makes one for its pin, or one for each GPU resource.
MAX_DEVICE_REQUESTS = 64
MAX_MESSAGE_CHARACTERS = 1000
MAX_USER_CHARACTERS = 256
DEFAULT_GRACE_SECONDS = 30
# These mark the pods of one job that have different controllers, such as its head and its workers.
JOB_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "training.kubeflow.org/job-name",
)

IsGpuResource = Callable[[str], bool]
Quantities = Mapping[str, Quantity | None]
Amounts = Counter[str]  # by resource, in thousandths, which is as exact as Kubernetes is


def pods_in(namespace: str) -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods"


class Resources(Wire):
    limits: dict[str, Quantity | None] | None = None
    requests: dict[str, Quantity | None] | None = None

    @property
    def requested(self) -> Quantities:
        """A request that is left out equals the limit."""
        return (self.limits or {}) | (self.requests or {})


class Container(Wire):
    name: str = ""
    env: list[EnvVar] | None = None
    env_from: list[EnvFrom] | None = None
    resources: Resources | None = None
    restart_policy: str | None = None


class PodClaim(Wire):
    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class HostPath(Wire):
    path: str = ""


class Volume(Wire):
    host_path: HostPath | None = None


class Gate(Wire):
    name: str = ""


class Spec(Wire):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    ephemeral_containers: list[Container] | None = None
    node_name: str | None = None
    host_pid: bool = field(default=False, name="hostPID")
    scheduler_name: str | None = None
    priority: int | None = None
    priority_class_name: str | None = None
    preemption_policy: str | None = None
    active_deadline_seconds: int | None = None
    termination_grace_period_seconds: int | None = None
    resources: Resources | None = None  # of the pod as a whole
    overhead: dict[str, Quantity | None] | None = None
    scheduling_gates: list[Gate] | None = None
    affinity: dict[str, dict[str, Any] | None] | None = None
    topology_spread_constraints: list[dict[str, Any]] | None = None
    resource_claims: list[PodClaim] | None = None
    volumes: list[Volume] | None = None


class Started(Wire):
    started_at: datetime | None = None


class ContainerState(Wire):
    running: Started | None = None
    terminated: Started | None = None

    @property
    def started_at(self) -> datetime | None:
        return (self.running or self.terminated or Started()).started_at


class ContainerStatus(Wire):
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)
    restart_count: int = 0


class Status(Wire):
    phase: str | None = None
    container_statuses: list[ContainerStatus] | None = None
    nominated_node_name: str | None = None
    conditions: list[Condition] | None = None
    resource_claim_statuses: list[PodClaim] | None = None

    @property
    def running_since(self) -> float | None:
        """When the last of the containers first started, which is after every image was pulled.
        Only two starts are on record, so after more it is when the init containers had ended."""
        initialized = condition(self.conditions, "Initialized")
        starts = [
            (initialized.last_transition_time if initialized else None)
            if each.restart_count > 1
            else each.last_state.started_at or each.state.started_at
            for each in self.container_statuses or ()
        ]
        known = [at.timestamp() for at in starts if at]
        return max(known) if self.phase == "Running" and 0 < len(known) == len(starts) else None


class WirePod(NamespacedObject):
    spec: Spec = field(default_factory=Spec)
    status: Status | None = None

    @property
    def finished(self) -> bool:
        return self.status is not None and self.status.phase in ("Succeeded", "Failed")

    @property
    def scheduled(self) -> Condition | None:
        return condition(self.status.conditions if self.status else None, "PodScheduled")

    @property
    def reaches_extender(self) -> bool:
        """Whether its scheduler asks gpupin about it. The webhook's routing decides that."""
        is_for_ours = self.spec.scheduler_name == keys.SCHEDULER_NAME
        return is_for_ours or self.has_limit(keys.MANAGED_RESOURCE)

    @property
    def mounts_plugin_folder(self) -> bool:
        paths = (volume.host_path.path for volume in self.spec.volumes or () if volume.host_path)
        return any(path.rstrip("/").endswith(PLUGIN_FOLDER) for path in paths)

    @property
    def is_device_plugin(self) -> bool:
        """UUIDs in such a pod limit what it offers to the kubelet, and pin nothing."""
        owners = self.metadata.owner_references or ()
        return any(owner.kind == "DaemonSet" for owner in owners) and self.mounts_plugin_folder

    def container_gpus(self, is_gpu: IsGpuResource = is_default_gpu_name) -> list[ContainerGpus]:
        """Of the init containers and containers, in the order in which they start."""
        lists = ListReader(self.metadata)
        return [self._gpus_of(each, role, is_gpu, lists) for each, role in self._with_roles()]

    def needs(self, read: Callable[[Quantities], Amounts]) -> Amounts:
        """Its effective request, as the scheduler counts it."""

        def of(resources: Resources | None) -> Amounts:
            return read(resources.requested if resources else {})

        needs = effective_request((role, of(each.resources)) for each, role in self._with_roles())
        return (needs | of(self.spec.resources)) + read(self.spec.overhead or {})

    def _with_roles(self) -> Iterator[tuple[Container, Role]]:
        for container in self.spec.init_containers or ():
            yield container, Role.SIDECAR if container.restart_policy == "Always" else Role.INIT
        for container in self.spec.containers or ():
            yield container, Role.APP

    def ephemeral_gpus(self) -> list[ContainerGpus]:
        lists, containers = ListReader(self.metadata), self.spec.ephemeral_containers or ()
        return [self._gpus_of(each, Role.APP, is_default_gpu_name, lists) for each in containers]

    def _gpus_of(
        self, container: Container, role: Role, is_gpu: IsGpuResource, lists: ListReader
    ) -> ContainerGpus:
        annotations, prefixes = self.annotations, import_prefixes(container.env_from)
        nri = keys.NRI_ANNOTATION
        candidates = (f"{nri}/container.{container.name}", f"{nri}/pod", nri)
        nri_key = next((key for key in candidates if key in annotations), None)
        claimed = _claimed_pins(annotations.get(keys.CLAIMED_PINS, "{}")).get(container.name, "")
        return ContainerGpus(
            container.name,
            role,
            variable=lists.visible_devices(container.env or [], prefixes),
            annotation=lists.parse(annotations[nri_key]) if nri_key else device_list.UNSET,
            annotation_key=nri_key,
            claimed=lists.parse(claimed).uuids if claimed else (),
            limits=_gpu_limits(container.resources, is_gpu),
            imports_variable=keys.VISIBLE_DEVICES.startswith(prefixes),
        )

    def demand(self, is_gpu: IsGpuResource = is_default_gpu_name) -> Demand:
        return self.demand_of(self.container_gpus(is_gpu))

    def demand_of(self, containers: list[ContainerGpus]) -> Demand:
        demand = demand_of(
            containers,
            shared=self.annotations.get(keys.SHARE) == "true",
            has_claims=bool(self.spec.resource_claims),
            selector=read_selector(self.annotations),
            pins_by_plugin=self.has_limit(keys.RELAY_RESOURCE),
            separate_cards=self.annotations.get(keys.SEPARATE_CARDS) == "true",
        )
        if demand.pins and self.is_device_plugin:
            return Demand(limits=demand.limits, plugin_devices=demand.pins)
        if demand.has_claims:
            as_written = with_recorded_limits(containers, self.annotations)
            restored = [new for new, old in zip(as_written, containers, strict=True) if new != old]
            return replace(demand, claimed=demand_of(restored, shared=False).requested)
        return demand

    def has_limit(self, resource: str) -> bool:
        containers = (*(self.spec.init_containers or ()), *(self.spec.containers or ()))
        return any(
            each.resources and resource in (each.resources.limits or ()) for each in containers
        )

    def to_model(
        self, containers: list[ContainerGpus] | None = None, user_labels: Iterable[str] = ()
    ) -> Pod:
        containers = self.container_gpus() if containers is None else containers
        metadata, spec, status, scheduled = self.metadata, self.spec, self.status, self.scheduled
        waits = not (spec.node_name or metadata.deletion_timestamp)
        created, deleted = metadata.creation_timestamp, metadata.deletion_timestamp
        message = scheduled.message if scheduled and waits else None
        grace, deadline = spec.termination_grace_period_seconds, spec.active_deadline_seconds
        grace = DEFAULT_GRACE_SECONDS if grace is None else grace
        bound = (scheduled and scheduled.last_transition_time) or created
        return Pod(
            sys.intern(metadata.uid),
            sys.intern(metadata.namespace),
            metadata.name,
            _interned(self.demand_of(containers)),
            node=sys.intern(spec.node_name) if spec.node_name else None,
            priority=spec.priority or 0,
            created_at=created.timestamp() if created else math.inf,
            bound_at=bound.timestamp() if bound and spec.node_name else 0,
            owner=self._owner(),
            strategy=self._strategy(),
            has_preferences=self._has_preferences(),
            unschedulable=waits and scheduled is not None and scheduled.reason == "Unschedulable",
            nominated=status.nominated_node_name if status and waits else None,
            scheduler_message=message[:MAX_MESSAGE_CHARACTERS] if message else None,
            gates=tuple(gate.name for gate in spec.scheduling_gates or ()),
            may_preempt=spec.preemption_policy != "Never",
            ends_at=deleted.timestamp() if deleted else None,
            grace_seconds=(metadata.deletion_grace_period_seconds or 0) if deleted else grace,
            size=size_of(self.needs(_cpu_and_memory)),
            traits=self.traits(),
            containers=() if spec.node_name else requesting_containers(containers),
            bypasses_extender=not self.reaches_extender,
            has_lock=any(label.startswith(keys.LOCK_LABEL) for label in self.labels),
            assigned=stored_assignment.decode(self.annotations.get(stored_assignment.ANNOTATION)),
            may_borrow=self.may_borrow,
            borrowed_from=self.borrowed_from,
            runs_at_most=None if deadline is None else deadline + grace,
            running_since=status.running_since if status else None,
            job=self._job(),
            user=self.user(user_labels),
            claims=self._claim_names() if waits and spec.resource_claims else (),
        )

    @property
    def may_borrow(self) -> bool | None:
        """A mistyped value does not consent."""
        return self.annotations[keys.BORROW] == "true" if keys.BORROW in self.annotations else None

    @property
    def borrowed_from(self) -> tuple[str, ...]:
        return tuple(filter(None, self.annotations.get(keys.BORROWED, "").split(",")))

    def traits(self) -> PodTraits:
        spec = self.spec
        containers = (*(spec.init_containers or ()), *(spec.containers or ()))
        resources = filter(None, (spec.resources, *(each.resources for each in containers)))
        amounts = (found for each in resources for found in (each.requests, each.limits) if found)
        return _traits(
            spec.priority_class_name or "",
            spec.active_deadline_seconds is not None,
            not any(parse_quantity(a.get(name) or 0) for a in amounts for name in QOS_RESOURCES),
            any(
                t.get("namespaces") or t.get("namespaceSelector") is not None
                for t in self._pod_terms()
            ),
        )

    def _pod_terms(self) -> Iterator[dict[str, Any]]:
        """The terms of its pod affinity and anti-affinity, required or preferred."""
        for kind in ("podAffinity", "podAntiAffinity"):
            affinity = (self.spec.affinity or {}).get(kind) or {}
            preferred = (each.get("podAffinityTerm") for each in affinity.get(PREFERRED) or ())
            yield from filter(None, (*(affinity.get(REQUIRED) or ()), *preferred))

    def _claim_names(self) -> tuple[str, ...]:
        statuses = self.status.resource_claim_statuses if self.status else None
        made = {each.name: each.resource_claim_name for each in statuses or ()}
        entries = self.spec.resource_claims or ()
        return tuple(each.resource_claim_name or made.get(each.name) or "" for each in entries)

    def _strategy(self) -> Strategy | None:
        strategy = STRATEGIES.get(self.annotations.get(keys.STRATEGY, ""))
        if strategy is None and (policy := self.annotations.get(HAMI_NODE_POLICY)):
            return Strategy.SPREAD if policy == "spread" else Strategy.BINPACK
        return strategy

    def _owner(self) -> str | None:
        owners = self.metadata.owner_references or []
        owner = next((owner for owner in owners if owner.controller), None)
        if owner is None:
            return None
        suffix = f"-{self.labels.get('pod-template-hash')}"
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return sys.intern(f"Deployment/{owner.name.removesuffix(suffix)}")
        return sys.intern(f"{owner.kind}/{owner.name}")

    def _job(self) -> str | None:
        if named := next((self.labels[key] for key in JOB_LABELS if self.labels.get(key)), None):
            return sys.intern(named)
        owner = self._owner()
        return owner if owner and owner.partition("/")[0] not in SERVICE_KINDS else None

    def user(self, keys_to_try: Iterable[str]) -> str | None:
        names = (self.labels.get(key) or self.annotations.get(key) for key in keys_to_try)
        return next((sys.intern(name[:MAX_USER_CHARACTERS]) for name in names if name), None)

    def _has_preferences(self) -> bool:
        affinities = (self.spec.affinity or {}).values()
        spreading = self.spec.topology_spread_constraints or ()
        return any(affinity and affinity.get(PREFERRED) for affinity in affinities) or any(
            constraint.get("whenUnsatisfiable") == "ScheduleAnyway" for constraint in spreading
        )


_traits = lru_cache(maxsize=64)(PodTraits)  # one object for all pods that are alike
_size = lru_cache(maxsize=256)(Size)  # likewise


def size_of(amounts: Amounts) -> Size:
    return _size(amounts["cpu"], amounts["memory"] // 1000)


def _cpu_and_memory(quantities: Quantities) -> Amounts:
    """A malformed quantity is 0 here, since the API server will refuse it."""
    found = (
        (name, parse_quantity(quantities[name] or 0))
        for name in QOS_RESOURCES
        if name in quantities
    )
    return Counter({name: int((amount or 0) * 1000) for name, amount in found})


def _gpu_limits(resources: Resources | None, is_gpu: IsGpuResource) -> dict[str, int]:
    if resources is None:
        return {}
    quantities = (resources.requests or {}) | (resources.limits or {})
    amounts = ((n, whole_number(q)) for n, q in quantities.items() if is_gpu(n))
    return {name: amount for name, amount in amounts if amount}


@lru_cache(maxsize=16)
def _claimed_pins(annotation: str) -> dict[str, str]:
    try:
        return msgspec.json.decode(annotation, type=dict[str, str])
    except msgspec.DecodeError:
        return {}


def _interned(demand: Demand) -> Demand:
    """One object for all the pods that ask for the same, since most do. A huge one is not kept."""
    return _first_seen(demand) if len(demand.device_requests) <= MAX_DEVICE_REQUESTS else demand


@lru_cache(maxsize=256)
def _first_seen(demand: Demand) -> Demand:
    return demand
