"""DeviceTaintRules on the wire. Their API has another version in almost every release."""

from msgspec import field

from gpupin.model.cluster.directory import Directory
from gpupin.model.cluster.taints import Taint, TaintRule
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.kube.meta import Object, Wire
from gpupin.sources.kube.watch import Table

API_VERSIONS = tuple(f"resource.k8s.io/{each}" for each in ("v1", "v1beta2", "v1alpha3"))
NOT_SERVED = "this cluster serves no DeviceTaintRules"


class Selector(Wire):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    # Kubernetes 1.35 has dropped these two.
    device_class_name: str | None = None
    selectors: list[Json] | None = None


class Spec(Wire):
    device_selector: Selector | None = None  # without one, it selects no device
    taint: Taint = field(default_factory=Taint)


class WireTaintRule(Object):
    spec: Spec = field(default_factory=Spec)

    def to_model(self) -> TaintRule | None:
        """None if it is for another driver, or selects by CEL, which gpupin cannot evaluate."""
        found = self.spec.device_selector
        if found is None or found.selectors or found.driver not in (None, keys.DRA_DRIVER):
            return None
        return TaintRule(
            self.key, self.spec.taint, found.pool, found.device, found.device_class_name
        )


def path_of(api_version: str) -> str:
    return f"/apis/{api_version}/devicetaintrules"


def served_version(kube: Kube) -> str | None:
    """Asks discovery, which takes no rights."""
    for version in API_VERSIONS:
        served = (kube.find(f"/apis/{version}") or {}).get("resources") or ()
        if any(each["name"] == "devicetaintrules" for each in served):
            return version
    return None


def tables(directory: Directory) -> list[Table[WireTaintRule]]:
    """One for each version, so that they follow an upgrade of the cluster. Those that are served
    have the same objects."""

    def put(found: WireTaintRule) -> None:
        directory.put_taint_rule(found.key, found.to_model())

    def drop(name: str) -> None:
        directory.put_taint_rule(name, None)

    names = directory.taint_rules.keys
    return [Table(path_of(version), WireTaintRule, put, drop, names) for version in API_VERSIONS]


def manifest(rule: TaintRule, api_version: str, owners: list[Json]) -> Json:
    selector = {"driver": keys.DRA_DRIVER, "pool": rule.pool, "device": rule.device}
    return {
        "apiVersion": api_version,
        "kind": "DeviceTaintRule",
        "metadata": {"name": rule.name, "ownerReferences": owners},
        "spec": {"deviceSelector": selector, "taint": rule.taint},
    }
