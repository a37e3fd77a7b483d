"""Kueue's ClusterQueues, in v1beta1 and v1beta2."""

from collections import defaultdict

from msgspec import field

from gpupin.errors import ApiError, GpupinError
from gpupin.model.formats.quantities import Quantity, whole_number
from gpupin.model.reports.queues import QueueRow, Quota
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.meta import Condition, Object, Wire, condition
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.pods import IsGpuResource

GROUP = "kueue.x-k8s.io"
VERSIONS = ("v1beta2", "v1beta1")

_NO_GPUS = ("cpu", "memory", "pods", "ephemeral-storage")
# The last three are HAMi's, for parts of a card.
_NO_GPU_PREFIXES = (
    *("hugepages-", "rdma/", "vpc.amazonaws.com/", "nvidia.com/hostdev"),
    *("nvidia.com/gpumem", "nvidia.com/gpucores", "nvidia.com/total-gpu"),
)

NOT_INSTALLED = "Kueue is not installed in this cluster"
NO_QUEUES = "Kueue is installed, but has no ClusterQueues"
NO_PERMISSION = f"not allowed to list clusterqueues.{GROUP}; ask an admin for that right"


class Resource(Wire):
    name: str
    nominal_quota: Quantity = 0
    total: Quantity = 0
    borrowed: Quantity = 0


class Flavor(Wire):
    name: str = ""
    resources: list[Resource] | None = None


class ResourceGroup(Wire):
    flavors: list[Flavor] | None = None


class Spec(Wire):
    cohort: str | None = None
    cohort_name: str | None = None
    queueing_strategy: str = "BestEffortFIFO"
    resource_groups: list[ResourceGroup] | None = None
    stop_policy: str | None = None


class Status(Wire):
    admitted_workloads: int = 0
    pending_workloads: int = 0
    reserving_workloads: int = 0
    flavors_usage: list[Flavor] | None = None
    conditions: list[Condition] | None = None


class ClusterQueue(Object):
    spec: Spec = field(default_factory=Spec)
    status: Status = field(default_factory=Status)

    def to_row(self, is_gpu: IsGpuResource) -> QueueRow:
        spec, status = self.spec, self.status
        flavors = [flavor for group in spec.resource_groups or () for flavor in group.flavors or ()]
        quotas: dict[str, Quota] = {}
        by_flavor: dict[str, dict[str, Quota]] = defaultdict(dict)
        for flavor in flavors + (status.flavors_usage or []):
            for resource in flavor.resources or ():
                for table in (quotas, by_flavor[flavor.name]) if is_gpu(resource.name) else ():
                    quota = table.setdefault(resource.name, Quota())
                    quota.quota += whole_number(resource.nominal_quota)
                    quota.used += whole_number(resource.total)
                    quota.borrowed += whole_number(resource.borrowed)
        return QueueRow(
            name=self.key,
            cohort=spec.cohort_name or spec.cohort or None,
            strategy=spec.queueing_strategy,
            admitted=status.admitted_workloads,
            pending=status.pending_workloads,
            reserving=status.reserving_workloads,
            resources=dict(sorted(quotas.items())),
            stopped=self._why_stopped(),
            flavors=dict(by_flavor),
        )

    def _why_stopped(self) -> str | None:
        if self.spec.stop_policy not in (None, "None"):
            return f"its stopPolicy is {self.spec.stop_policy}"
        # Kueue also stops a queue by itself, for example when one of its flavors is missing.
        active = condition(self.status.conditions, "Active")
        if active and active.status == "False":
            return active.message or active.reason or "it is not active"
        return None


def _may_be_gpu(name: str) -> bool:
    """A queue may have quota for a GPU that no node has now, or for a DRA device class, under a
    name that only Kueue's own configuration explains. So only what is surely no GPU is left out."""
    return not (name in _NO_GPUS or name.startswith(_NO_GPU_PREFIXES))


def read_queues(kube: Kube, is_gpu: IsGpuResource) -> tuple[list[QueueRow], str | None]:
    """The queues, and where some or all are not shown, why."""
    # Discovery first: to someone without the right, a missing API also answers 403.
    group = kube.find(f"/apis/{GROUP}")
    if group is None:
        return [], NOT_INSTALLED
    served = [entry["version"] for entry in group["versions"]]
    version = next((version for version in VERSIONS if version in served), None)
    if version is None:
        raise GpupinError(f"Kueue serves {', '.join(served)}, which this gpupin cannot read")
    rows: dict[str, QueueRow] = {}

    def put(queue: ClusterQueue) -> None:
        rows[queue.key] = queue.to_row(lambda name: is_gpu(name) or _may_be_gpu(name))

    table = Table(f"/apis/{GROUP}/{version}/clusterqueues", ClusterQueue, put, rows.pop, rows.keys)
    try:
        table.load(kube)
    except ApiError as error:
        if not error.forbidden_or_absent:
            raise
        return [], NO_PERMISSION if error.status == 403 else NOT_INSTALLED
    if table.unreadable:
        return list(rows.values()), f"cannot read the queues {', '.join(sorted(table.unreadable))}"
    return list(rows.values()), None if rows else NO_QUEUES
