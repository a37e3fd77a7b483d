"""Admission of a new pod, with no I/O."""

import msgspec

from gpupin.settings import AdmissionSettings
from gpupin.sources.kube import Json
from gpupin.sources.pods import WirePod
from webhook import shape
from webhook.case import Case, Devices, Mode, Namespace
from webhook.edits.claims import claim
from webhook.edits.injection import inject
from webhook.edits.lock import forget, lock
from webhook.edits.routing import route, routing_warnings
from webhook.edits.toleration import tolerate
from webhook.edits.variable import settle_variables
from webhook.patch import diff
from webhook.rules.devices_exist import devices_exist, the_node_of
from webhook.rules.name_fits import name_fits
from webhook.rules.node_allowed import node_allowed
from webhook.rules.pins_and_counts import pins_and_counts
from webhook.rules.visibility import sees_only_its_own
from webhook.rules.well_formed import annotations_parse, lists_parse
from webhook.verdict import Verdict

RULES = (
    lists_parse,
    annotations_parse,
    sees_only_its_own,
    devices_exist,
    pins_and_counts,
    name_fits,
)
EDITS = (inject, claim, settle_variables, lock, tolerate, route)
MIRROR_POD = "kubernetes.io/config.mirror"


def open_case(
    manifest: Json, namespace: Namespace, devices: Devices, settings: AdmissionSettings
) -> Case:
    pod = msgspec.convert(manifest, WirePod)
    pod.metadata.namespace = namespace.name
    msgspec.convert(manifest, shape.Pod)
    asks = pod.asks()
    copy = msgspec.json.decode(msgspec.json.encode(manifest))
    return Case(copy, pod, asks, pod.demand(asks), namespace, settings, devices)


def decide(
    manifest: Json, namespace: Namespace, devices: Devices, settings: AdmissionSettings
) -> Verdict:
    case = open_case(manifest, namespace, devices, settings)
    if namespace.mode is Mode.OFF or MIRROR_POD in case.pod.annotations:
        return Verdict()
    if not case.pod.spec.containers:  # the API server has its own words for that
        return Verdict()

    forget(case, keep=case.demand.pins)
    case.node = the_node_of(case)
    objections = [objection for rule in RULES for objection in rule(case)]
    if clashes := list(node_allowed(case)):
        objections += clashes
        case.node = None  # in `warn` mode, affinity for it would leave the pod no node at all
    case.refused = any(objection.fatal for objection in objections)
    if case.refused and namespace.mode is Mode.ENFORCE:
        return Verdict.of(objections, namespace.mode)

    objections += routing_warnings(case)
    for edit in EDITS:
        edit(case)
    return Verdict.of(objections, namespace.mode, diff(manifest, case.manifest))
