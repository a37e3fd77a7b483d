"""What the webhook and the extender would do with a manifest. Nothing is created."""

from collections.abc import Mapping

import msgspec

from gpupin.errors import ApiError, GpupinError
from gpupin.explain.refused import (
    REFUSED,
    FailedCreate,
    RefusedRow,
    failures_table,
    refused_because,
    refused_workloads,
)
from gpupin.explain.why import WaitReason, Why
from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.quota import refusal_by_kubernetes
from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import Demand
from gpupin.model.reports.view import Row
from gpupin.settings import AdmissionSettings
from gpupin.sources.kube.client import Json
from gpupin.sources.kube.meta import Object
from gpupin.sources.objects.manifests import pod_of, pods_in_manifest
from gpupin.sources.objects.pods import WirePod
from gpupin.text import quoted
from gpupin_cli.explain import line, reservations
from gpupin_cli.explain.failure import Failure, failure_at_node
from gpupin_cli.explain.placement import Forecast, Forecaster, without_node_constraints
from gpupin_cli.explain.targets import pods_of
from gpupin_cli.options import settings
from gpupin_cli.snapshot import Snapshot
from webhook.admission import Mode, Namespace, warn
from webhook.decide import decide
from webhook.nearest import DeviceIndex
from webhook.result import AdmissionResult
from webhook.workloads import self_blocking_warnings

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
    failed: Failure | None  # its node has turned it down
    scheduler_says: str | None
    nodes: dict[str, str | None]  # why each GPU node does not fit; null if it does
    left_to_scheduler: list[str]  # the nodes among those with null that gpupin cannot judge
    devices: dict[str, dict[str, list[str]]]  # what each container would get, by node, where sure
    remedies: list[str]
    blocked: list[str]  # why it waits, however many GPUs are free
    not_checked: list[str]  # what may keep it off a node with null
    # By node, if none fits: each as `namespace/name`, or null where the user may not see it.
    in_the_way: dict[str, list[str | None]]
    victims: dict[str, list[str | None]]  # likewise: whom it would evict, on the likeliest node
    victims_tie: bool  # other victims cost the same, and may be evicted instead
    victims_checked: bool  # false if the user may not see what could protect them
    evicts_nobody: str | None  # why not, where pods of lower priority are in its way
    evicting_on: list[str]  # the nodes on which room is being made for it
    pods: dict[str, str | None]  # those that a workload has now, with the node of each
    reservations: list[str]  # what each GPUReservation that bears on it means for it
    line: list[str]  # its place in the line, and how it could use GPUs that are held for another
    notices: list[str]  # of reclaim
    summary: str  # the answer in one sentence
    reasons: list[WaitReason]  # behind that, as in the dashboard's API
    can_start: bool  # false if no node could take it even when empty
    never_fits: list[str]  # the nodes that could not
    template: str | None  # where the pod is in an object that is no built-in workload


class Explainer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._ledger = snapshot, snapshot.ledger
        self._settings = settings(AdmissionSettings, snapshot.flags)
        self._forecaster = Forecaster(snapshot)
        directory = snapshot.ledger.directory
        self._index = DeviceIndex(directory.nodes.values(), directory.resource_names)
        if not (snapshot.may_list_nodes or directory.nodes):
            raise GpupinError(f"{snapshot.notes[0]}. So no pin can be checked; ask an admin")

    def explain(self, manifest: Json, *, is_stored: bool = False) -> list[Explanation]:
        """One for each pod that the object is or has a template of."""
        try:
            return [
                self._explain(manifest, written, path, is_stored=is_stored)
                for path, written in pods_in_manifest(manifest)
            ]
        except msgspec.ValidationError as error:
            raise GpupinError(f"not a valid {manifest['kind']}: {error}") from error

    def _explain(
        self, manifest: Json, written: Json, path: str | None, *, is_stored: bool
    ) -> Explanation:
        kind, metadata = manifest["kind"], msgspec.convert(manifest, Object).metadata
        wire = msgspec.convert(written, WirePod)
        if not wire.spec.containers:
            raise GpupinError(f"{kind} {quoted(metadata.name)} has no containers")
        namespace = self._snapshot.installation.policy_of(
            metadata.namespace or self._snapshot.namespace
        )
        pod = self._forecaster.model_of(wire, namespace.name)
        # A file too may hold a pod that exists, as after `kubectl get -o yaml`.
        known = self._ledger.pod(pod.uid)
        exists = known is not None or (is_stored and kind == "Pod")
        node = (known or pod).node if exists else None
        admission = self._admission(manifest, written, namespace, exists=exists)
        own_pods = pods_of(self._ledger, kind, namespace.name, metadata.name)
        refusals = admission.refusals
        if not (refusals or exists):
            admitted_pod = msgspec.convert(admission.patched or written, WirePod)
            new = self._forecaster.model_of(admitted_pod, namespace.name)
            refusals = self._refusals_by_kubernetes(manifest, new, namespace, is_stored=is_stored)
        forecast = Forecast()
        if not (refusals or node):
            # A pod that exists keeps the scheduler that it was given, whatever it would get today.
            admitted = admission.patched or written
            forecast = self._forecaster.forecast(written, admitted, namespace)

        fits, preemption = forecast.fits, forecast.preemption
        assigned = {name: fit.assignment for name, fit in fits.items() if fit.assignment}
        why = forecast.why or Why(_summary(kind, refusals, node, forecast), [])
        telling = [each for each in why.reasons if each.never_fits != why.can_start]
        messages = (each.scheduler_message for each in (pod, *own_pods))
        view, subject = self._snapshot.view, known or pod
        # Of a workload, the pod that waits is the one that has a place in the line.
        in_line = next((p for p in own_pods if p.uid in self._ledger.line().by_pod), pod)
        return Explanation(
            kind=kind,
            namespace=namespace.name,
            name=metadata.name or "(unnamed)",
            asks_for=_in_words(pod.demand),
            refusals=refusals,
            warnings=[*_warnings(manifest, admission, namespace), *_risks(forecast.risks)],
            changes=[_change_in_words(each) for each in admission.patch],
            patch=admission.patch,
            node=node,
            failed=failure_at_node(manifest) if exists else None,
            scheduler_says=next(filter(None, messages), None),
            nodes={name: fit.reason for name, fit in fits.items()},
            left_to_scheduler=[name for name, each in assigned.items() if each.left_to_scheduler],
            devices={name: found for name, each in assigned.items() if (found := _sure(each))},
            remedies=list(dict.fromkeys(each.remedy for each in telling if each.remedy)),
            blocked=list(forecast.blocked),
            not_checked=list(forecast.not_checked),
            in_the_way={
                name: list(map(self._name_of, pods)) for name, pods in forecast.in_the_way.items()
            },
            victims={name: list(map(self._name_of, v)) for name, v in preemption.victims.items()},
            victims_tie=preemption.is_tied,
            victims_checked=preemption.is_complete,
            evicts_nobody=preemption.why_not,
            evicting_on=list(forecast.evicting_on),
            pods={each.name: each.node for each in own_pods},
            line=list(
                line.of_placed_pod(subject) if node else line.of_waiting_pod(view, in_line, fits)
            ),
            notices=[
                text for each in own_pods or [subject] for text in line.notices_of(view, each)
            ],
            reservations=list(
                reservations.of_placed_pod(self._ledger, subject)
                if node
                else reservations.of_waiting_pod(self._ledger, pod, fits)
            ),
            summary=why.summary,
            reasons=why.reasons,
            can_start=why.can_start,
            never_fits=[name for name, fit in fits.items() if fit.never],
            template=path,
        )

    def _refusals_by_kubernetes(
        self, manifest: Json, pod: Pod, namespace: Namespace, *, is_stored: bool
    ) -> list[str]:
        """What its controller was last told, which the page shows too, or else a GPU quota."""
        if is_stored:
            ref = f"{manifest['kind']}/{manifest['metadata']['name']}"
            for row in self._refused_workloads(namespace.name):
                if row.workload == ref:
                    return [row.summary.removeprefix(f"{REFUSED}: ")]
        return list(filter(None, [refusal_by_kubernetes(self._ledger, pod, namespace.quotas)]))

    def _refused_workloads(self, namespace: str) -> list[RefusedRow]:
        kube, is_gpu = self._snapshot.kube, self._ledger.directory.is_gpu_resource
        events: dict[str, FailedCreate] = {}
        try:
            failures_table(events, namespace).load(kube)
            return list(refused_workloads(kube, list(events.values()), is_gpu))
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            return []

    def _admission(
        self, manifest: Json, pod: Json, namespace: Namespace, *, exists: bool
    ) -> AdmissionResult:
        judged = pod if self._snapshot.may_list_nodes else without_node_constraints(pod)
        admission = decide(judged, namespace, self._index, self._settings, manifest)
        if not exists:
            return admission
        # It has been admitted, whatever would be said of it today.
        objections = [
            warn(f"if created now: {each.message}") for each in admission.reasons_to_refuse
        ]
        return AdmissionResult(objections + [warn(text) for text in admission.warnings])

    def _name_of(self, pod: Pod) -> str | None:
        return pod.ref if self._snapshot.view.may_see(pod.namespace) else None


def _summary(kind: str, refusals: list[str], node: str | None, forecast: Forecast) -> str:
    """Where there is no question of which GPUs it waits for."""
    if refusals:
        sentence = refused_because(refusals[0].partition("\n")[0])
        return sentence.replace(REFUSED, "It would be refused", 1) if kind == "Pod" else sentence
    if node:
        return f"It was placed on {node}."
    return f"It waits: {forecast.blocked[0]}" if forecast.blocked else "It asks gpupin for no GPU."


def _sure(assignment: Assignment) -> dict[str, list[str]]:
    """The devices of each container, as far as the kubelet is sure to hand out those."""
    devices: dict[str, list[str]] = {}
    for each in assignment.containers:
        if assignment.is_followed or each.request.resource is None:
            devices.setdefault(each.container, []).extend(each.uuids)
    return devices


def _warnings(manifest: Json, admission: AdmissionResult, namespace: Namespace) -> list[str]:
    warnings = [
        *admission.warnings,
        *(self_blocking_warnings(manifest) if pod_of(manifest) else ()),
    ]
    warnings += [f"admitted only because of `warn` mode: {text}" for text in admission.waived]
    if namespace.mode is Mode.OFF:
        warnings.append(f"gpupin is off in namespace {namespace.name}, and checks nothing")
    return warnings


def _risks(risks: Mapping[str, str]) -> list[str]:
    nodes_by_risk: dict[str, list[str]] = {}
    for node, risk in risks.items():
        nodes_by_risk.setdefault(risk, []).append(node)
    return [
        f"its scheduler does not ask gpupin, so it may start on {nodes[0]}"
        f"{f' or {len(nodes) - 1} more' if nodes[1:] else ''}, which has {risk}"
        for risk, nodes in nodes_by_risk.items()
    ]


def _in_words(demand: Demand) -> str:
    kind = "a shared pin" if demand.shared else "a pin"
    parts = [f"{kind} of {uuid}" for uuid in demand.pins]
    parts += [f"{amount} {resource}" for resource, amount in (*demand.requested, *demand.claimed)]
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
