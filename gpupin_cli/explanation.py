"""Runs a manifest past the webhook's rules and the extender's, without creating anything."""

from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from gpupin.errors import ApiError, GpupinError
from gpupin.model import fit
from gpupin.model.account import Account
from gpupin.model.pods import Demand, Pod
from gpupin.model.reports.view import Row
from gpupin.model.text import quoted
from gpupin.settings import AdmissionSettings
from gpupin.sources.kube import Json
from gpupin.sources.manifests import pod_of
from gpupin.sources.meta import Object
from gpupin.sources.pods import WirePod, pods_in
from gpupin_cli.options import settings
from gpupin_cli.snapshot import Snapshot
from webhook.case import Mode
from webhook.decide import decide
from webhook.nearest import Catalogue
from webhook.rules.node_allowed import ruled_out_by
from webhook.verdict import Verdict
from webhook.workloads import standoffs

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


class Explainer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._ledger = snapshot, snapshot.ledger
        self._settings = settings(AdmissionSettings, snapshot.flags)
        self._catalogue = Catalogue(snapshot.ledger.directory.nodes.values())
        self._kept = snapshot.view.kept()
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
        pod = replace(wire.to_model(), namespace=namespace.name)
        live = self._ledger.placed.get(pod.uid)
        verdict = decide(pod_manifest, namespace, self._catalogue, self._settings)
        if live:  # admission is behind it
            now_refused = verdict.refusals + verdict.waived
            verdict = Verdict(warnings=[f"if created now: {text}" for text in now_refused])

        warnings = [*verdict.warnings, *standoffs(manifest)]
        warnings += [f"admitted only because of `warn` mode: {text}" for text in verdict.waived]
        if namespace.mode is Mode.OFF:
            warnings.append(f"gpupin is off in namespace {namespace.name}, and checks nothing")
        is_open = not (verdict.refusals or live) and (pod.demand.pins or pod.demand.counts)
        accounts = self._snapshot.view.accounts() if is_open else ()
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
            nodes={a.node.name: self._reason(a, pod, pod_manifest["spec"]) for a in accounts},
        )

    def _reason(self, account: Account, pod: Pod, spec: Json) -> str | None:
        node = account.node
        refusal = fit.refusal(account, pod, self._ledger.settings.mixing)
        if any((node.name, resource) in self._kept for resource, _ in pod.demand.counts):
            refusal = refusal or fit.KEPT
        if refusal:
            return refusal.reason.replace("had", "has", 1)
        if constraint := ruled_out_by(spec, node):
            return f"has the GPUs, but the pod's {constraint} rules it out"
        return node.unavailable and f"has the GPUs, but is {node.unavailable}"


def _in_words(demand: Demand) -> str:
    kind = "a shared pin" if demand.shared else "a pin"
    parts = [f"{kind} of {uuid}" for uuid in demand.pins]
    parts += [f"{amount} {resource}" for resource, amount in demand.counts]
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
