"""Whom GPU quotas affect, and where a quota does not do what its author meant."""

from collections.abc import Iterator

from gpupin.model.cluster.dra import can_claim_resource, device_class_of
from gpupin.model.cluster.quota import Item, Quota, total
from gpupin.model.formats import keys
from gpupin.model.state.ledger import Ledger
from gpupin.settings import Injection, Routing
from gpupin.sources.kube.watch import Table
from gpupin.sources.objects.quotas import DEVICE_CLASS_QUOTA, QUOTAS, REQUESTS, WireQuota
from gpupin.text import printable, some_of
from gpupin_cli.doctor.result import Result, ok, warn
from gpupin_cli.snapshot import Snapshot
from webhook.admission import Mode


def gpu_quotas(snapshot: Snapshot) -> Iterator[Result]:
    rows: dict[str, WireQuota] = {}
    Table.of_dict(QUOTAS, WireQuota, rows).load(snapshot.kube)
    is_gpu = snapshot.ledger.directory.is_gpu_resource
    results = [result for found in rows.values() for result in _without_effect(snapshot, found)]
    quotas = [found.to_model() for found in rows.values()]
    quotas = [quota for quota in quotas if any(map(is_gpu, quota.hard))]
    for quota in quotas:
        results += _exceeded_by_pins(snapshot.ledger, quota)
    results += _not_held(snapshot, {quota.namespace for quota in quotas})
    if snapshot.flags["injection"] is Injection.DRA:
        results += _without_device_class([found.to_model() for found in rows.values()])
    yield from results
    if quotas and not results:
        yield ok(f"pins and requests are within all GPU quotas ({len(quotas)})")


def _exceeded_by_pins(ledger: Ledger, quota: Quota) -> Iterator[Result]:
    charged = ledger.quota_usage(quota.scope)
    for resource, hard in quota.hard.items():
        used = total(charged, quota.namespace, resource)
        if used > hard and (pinned := charged[Item(quota.namespace, resource, is_pin=True)]):
            yield warn(
                f"the pods of namespace {quota.namespace} use {used} {resource}, {pinned} of them "
                f"by pins, but ResourceQuota {quota.name} allows {hard}",
                "They run on, but new ones will wait or be refused. Raise the quota to allow that.",
            )


def _without_effect(snapshot: Snapshot, found: WireQuota) -> Iterator[Result]:
    name = f"ResourceQuota {found.metadata.namespace}/{found.metadata.name}"
    for key in found.spec.hard or ():
        resource = key.removeprefix(REQUESTS).removeprefix("limits.")
        if not snapshot.ledger.directory.is_gpu_resource(resource):
            continue
        if REQUESTS + resource not in (found.spec.hard or ()):
            yield warn(
                f"{name} sets {printable(key)}, which Kubernetes does not enforce",
                f"Write {REQUESTS}{resource}.",
            )


def _not_held(snapshot: Snapshot, namespaces: set[str]) -> Iterator[Result]:
    policy_of = snapshot.installation.policy_of
    may_pin = {
        n for n in namespaces if not policy_of(n).why_pins_are_denied(snapshot.flags["pins"])
    }
    if unenforced := {name for name in namespaces if policy_of(name).mode is not Mode.ENFORCE}:
        yield warn(
            f"pins can exceed the GPU quota where gpupin does not enforce: {some_of(unenforced)}",
            f"Remove the label {keys.MODE} there, or take them out of exemptNamespaces.",
        )
    if may_pin and snapshot.flags["routing"] is Routing.NONE:
        yield warn(
            f"with routing none, several pinned pods can exceed the GPU quota: {some_of(may_pin)}",
            f"Choose another routing, or label those namespaces {keys.PINS_LABEL}=deny.",
        )


def _without_device_class(quotas: list[Quota]) -> Iterator[Result]:
    limited = {(quota.namespace, each) for quota in quotas for each in quota.device_classes}
    lacking: dict[str, set[str]] = {}
    for quota in quotas:
        for device_class in map(device_class_of, filter(can_claim_resource, quota.hard)):
            if (quota.namespace, device_class) not in limited:
                lacking.setdefault(device_class, set()).add(quota.namespace)
    for device_class, namespaces in sorted(lacking.items()):
        yield warn(
            "DRA claims can exceed the GPU quota, and so plain limits do not become claims, in: "
            f"{some_of(namespaces)}",
            f"Set {device_class}{DEVICE_CLASS_QUOTA} in those quotas too.",
        )
