"""What the webhook and the extender would do with a manifest. Nothing is created."""

from functools import cached_property
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from gpupin.errors import ApiError, GpupinError
from gpupin.model.pods import Pod
from gpupin.model.reports.view import Row
from gpupin.model.requests import Demand
from gpupin.model.text import quoted
from gpupin.settings import AdmissionSettings
from gpupin.sources.kube import Json
from gpupin.sources.manifests import pod_of
from gpupin.sources.meta import Object
from gpupin.sources.pods import WirePod, pods_in
from gpupin_cli.claim_fit import claims_misfit
from gpupin_cli.node_fit import NodeFit, node_fit
from gpupin_cli.options import settings
from gpupin_cli.snapshot import Snapshot
from webhook.admission import Mode, warn
from webhook.decide import decide
from webhook.nearest import DeviceIndex
from webhook.verdict import Verdict
from webhook.workloads import self_blocking_warnings

PRIORITY_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
MAX_VALUE_SHOWN = 80  # the whole patch is in `-o json`


class Explanation(Row):
    kind: str
    namespace: str
    name: str
    asks_for: str
    refusals: list[str]
    warnings: list[str]
    changes: list[str]
    patch: list[Json]
    node: str | None  # where it runs already
    scheduler_says: str | None
    nodes: dict[str, str | None]  # why each GPU node does not fit; null if it does
    left_to_scheduler: list[str]  # the nodes among those with null that gpupin cannot judge
    devices: dict[str, dict[str, list[str]]]  # what each container would get, by node, where sure
    remedies: list[str]


class Explainer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._ledger = snapshot, snapshot.ledger
        self._settings = settings(AdmissionSettings, snapshot.flags)
        directory = snapshot.ledger.directory
        self._index = DeviceIndex(directory.nodes.values(), directory.resource_names)
        if not snapshot.may_list_nodes:
            raise GpupinError("you may not list nodes, so no pin can be checked; ask an admin")

    def fetch(self, name: str) -> Json:
        name, namespace = name.removeprefix("pod/"), self._snapshot.namespace
        try:
            return self._snapshot.kube.get(f"{pods_in(namespace)}/{quote(name, safe='')}")
        except ApiError as error:
            if error.status not in (400, 404):
                raise
            raise GpupinError(
                f"there is no pod {quoted(name)} in namespace {namespace}. "
                "Name another with -n, or give a file with -f."
            ) from error

    def explain(self, manifest: Json) -> Explanation:
        try:
            return self._explain(manifest, pod_of(manifest) or {})
        except msgspec.ValidationError as error:
            raise GpupinError(f"not a valid {manifest['kind']}: {error}") from error

    def _explain(self, manifest: Json, pod_manifest: Json) -> Explanation:
        metadata = msgspec.convert(manifest, Object).metadata
        wire = msgspec.convert(pod_manifest, WirePod)
        if not wire.spec.containers:
            raise GpupinError(f"{manifest['kind']} {quoted(metadata.name)} has no containers")
        namespace = self._snapshot.installation.policy_of(
            metadata.namespace or self._snapshot.namespace
        )
        pod = self._model_of(wire, namespace.name)
        live = self._ledger.placed.get(pod.uid)
        verdict = decide(pod_manifest, namespace, self._index, self._settings)
        if live:  # it has been admitted, whatever would be said of it today
            verdict = Verdict(
                [warn(f"if created now: {r.message}") for r in verdict.reasons_to_refuse]
            )

        warnings = [*verdict.warnings, *self_blocking_warnings(manifest)]
        warnings += [f"admitted only because of `warn` mode: {text}" for text in verdict.waived]
        if namespace.mode is Mode.OFF:
            warnings.append(f"gpupin is off in namespace {namespace.name}, and checks nothing")
        fits: dict[str, NodeFit] = {}
        if pod.demand.device_requests and not (verdict.refusals or live):
            exists = pod.uid in self._ledger.pending
            admitted = pod_manifest if exists else verdict.patched or pod_manifest
            fits = self._fits(admitted, namespace.name)
        scheduled = wire.scheduled
        return Explanation(
            kind=manifest["kind"],
            namespace=namespace.name,
            name=metadata.name or "(unnamed)",
            asks_for=_in_words(pod.demand),
            refusals=verdict.refusals,
            warnings=warnings,
            changes=[_change_in_words(each) for each in verdict.patch],
            patch=verdict.patch,
            node=live.node if live else None,
            scheduler_says=scheduled.message if scheduled else None,
            nodes={node: fit.reason for node, fit in fits.items()},
            left_to_scheduler=[node for node, fit in fits.items() if fit.left_to_scheduler],
            devices={node: fit.devices for node, fit in fits.items() if fit.devices},
            remedies=list(dict.fromkeys(fit.remedy for fit in fits.values() if fit.remedy)),
        )

    def _model_of(self, wire: WirePod, namespace: str) -> Pod:
        pod = wire.to_model(wire.container_gpus(self._index.is_gpu_resource))
        return replace(pod, namespace=namespace, priority=self._priority(wire))

    def _fits(self, admitted: Json, namespace: str) -> dict[str, NodeFit]:
        wire = msgspec.convert(admitted, WirePod)
        pod, spec = self._model_of(wire, namespace), admitted["spec"]
        version, states = self._snapshot.kubernetes_version, self._snapshot.view.states()
        return {
            each.node.name: claims_misfit(each, wire) or node_fit(each, pod, spec, version)
            for each in states
        }

    def _priority(self, pod: WirePod) -> int:
        """The API server fills this in when the pod is created."""
        if pod.spec.priority is not None or not self._ledger.holds.by_node:  # only holds need it
            return pod.spec.priority or 0
        name = pod.spec.priority_class_name
        for found in self._priority_classes:
            if found["metadata"]["name"] == name if name else found.get("globalDefault"):
                return int(found["value"])
        return 0

    @cached_property
    def _priority_classes(self) -> list[Json]:
        try:
            return self._snapshot.kube.items(PRIORITY_CLASSES)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            self._snapshot.notes.append("you may not list priority classes, so 0 is assumed")
            return []


def _in_words(demand: Demand) -> str:
    kind = "a shared pin" if demand.shared else "a pin"
    parts = [f"{kind} of {uuid}" for uuid in demand.pins]
    parts += [f"{amount} {resource}" for resource, amount in demand.requested]
    parts += [f"matching {rule}" for rule in demand.selector.rules if parts]
    parts += ["joined by NVLink"] * demand.selector.nvlink
    parts += ["on one NUMA node"] * demand.selector.one_numa_node
    return "\n".join(parts) or (
        "what its resource claims select" if demand.has_claims else "no GPU"
    )


def _change_in_words(operation: Json) -> str:
    steps = (step.replace("~1", "/") for step in operation["path"].split("/")[1:] if step != "-")
    field = "".join(
        f"[{step}]" if step.isdecimal() or "/" in step else f".{step}" for step in steps
    )
    value = msgspec.json.encode(operation.get("value")).decode()
    shown = f" = {value}" if "value" in operation and len(value) <= MAX_VALUE_SHOWN else ""
    return f"{operation['op']} {field.removeprefix('.')}{shown}"
