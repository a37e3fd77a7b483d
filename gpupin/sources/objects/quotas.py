"""ResourceQuotas on the wire."""

from urllib.parse import quote

from msgspec import field

from gpupin.model.cluster.quota import Quota, Quotas
from gpupin.model.cluster.quota_scopes import Scope, ScopeTerm
from gpupin.model.formats.quantities import Quantity, whole_number
from gpupin.sources.kube.client import TIMEOUT_SECONDS, Kube
from gpupin.sources.kube.meta import NamespacedObject, Wire
from gpupin.sources.kube.watch import Table

QUOTAS = "/api/v1/resourcequotas"
REQUESTS = "requests."  # the only form in which Kubernetes limits an extended resource
DEVICE_CLASS_QUOTA = ".deviceclass.resource.k8s.io/devices"  # after the name of the class


class ScopeSelector(Wire):
    match_expressions: list[ScopeTerm] | None = None


class Spec(Wire):
    hard: dict[str, Quantity] | None = None
    scopes: list[str] | None = None
    scope_selector: ScopeSelector | None = None


class WireQuota(NamespacedObject):
    spec: Spec = field(default_factory=Spec)

    @property
    def scope(self) -> Scope:
        selector = self.spec.scope_selector or ScopeSelector()
        return (*map(ScopeTerm, self.spec.scopes or ()), *(selector.match_expressions or ()))

    def to_model(self) -> Quota:
        """With every extended resource, since only a node tells whether one stands for GPUs."""
        hard = {
            key.removeprefix(REQUESTS): whole_number(amount)
            for key, amount in (self.spec.hard or {}).items()
            if key.startswith(REQUESTS) and "/" in key
        }
        classes = tuple(
            key.removesuffix(DEVICE_CLASS_QUOTA)
            for key in self.spec.hard or ()
            if key.endswith(DEVICE_CLASS_QUOTA) and not self.scope  # no scope takes in a claim
        )
        return Quota(self.metadata.namespace, self.metadata.name, hard, self.scope, classes)


def table(quotas: Quotas, path: str = QUOTAS) -> Table[WireQuota]:
    def put(found: WireQuota) -> None:
        quota = found.to_model()
        if quota.hard or quota.device_classes:
            quotas.put(found.key, quota)
        else:
            quotas.drop(found.key)

    return Table(path, WireQuota, put, quotas.drop, quotas.by_uid.keys)


def quotas_in(kube: Kube, namespace: str, timeout: float = TIMEOUT_SECONDS) -> tuple[Quota, ...]:
    found = Quotas()
    path = f"/api/v1/namespaces/{quote(namespace, safe='')}/resourcequotas"
    table(found, path).load(kube, timeout)
    return found.of(namespace)
