"""Admission of a new pod, with no I/O."""

import msgspec

from gpupin.settings import AdmissionSettings
from gpupin.sources.dra.selector_claims import with_recorded_limits
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import WirePod
from webhook import shape
from webhook.admission import Admission, Devices, Mode, Namespace, Objection
from webhook.edits.autoscaler import prevent_scale_up
from webhook.edits.claims import claim
from webhook.edits.hami import drop_whole_card_limits, no_fractions
from webhook.edits.injection import inject
from webhook.edits.lock import lock, remove_stale_locks
from webhook.edits.pin_limits import add_pin_limits, pin_limits_for, without_added_limits
from webhook.edits.routing import route, routing_warnings
from webhook.edits.selector_claims import claim_limits
from webhook.edits.separate_cards import mark_separate_cards
from webhook.edits.toleration import tolerate
from webhook.edits.variable import finalize_variables
from webhook.patch import diff
from webhook.result import AdmissionResult
from webhook.rules.claims import choose_claims
from webhook.rules.devices_exist import devices_exist, node_with_all_pins
from webhook.rules.kueue import charged_by_kueue
from webhook.rules.may_pin import names_no_device
from webhook.rules.mps import usable_under_mps
from webhook.rules.name_fits import name_fits
from webhook.rules.node_allowed import node_allowed
from webhook.rules.pins_and_requests import pins_and_requests
from webhook.rules.quota import within_quota
from webhook.rules.reserved_node import node_is_not_reserved
from webhook.rules.selectors import selector_can_be_met
from webhook.rules.separate_cards import choose_separate_cards, one_replica_under_mps
from webhook.rules.taints import taints_tolerated
from webhook.rules.visibility import pins_are_unprivileged, sees_only_its_own
from webhook.rules.well_formed import annotations_parse, keys_are_known, lists_parse
from webhook.rules.within_limits import within_limits

RULES = (
    lists_parse,
    annotations_parse,
    keys_are_known,
    sees_only_its_own,
    pins_are_unprivileged,
    devices_exist,
    node_is_not_reserved,
    pins_and_requests,
    selector_can_be_met,
    no_fractions,
    name_fits,
    within_quota,
    charged_by_kueue,
    taints_tolerated,
    usable_under_mps,
    one_replica_under_mps,
)
EDITS = (
    add_pin_limits,
    inject,
    claim,
    finalize_variables,
    claim_limits,
    lock,
    tolerate,
    route,
)
# The final object need not have these. In an upgrade, a replica that does not know of them may
# have changed the pod, and another one checks it.
OPTIONAL_EDITS = (prevent_scale_up, mark_separate_cards, drop_whole_card_limits)
MIRROR_POD = "kubernetes.io/config.mirror"


def begin_admission(
    manifest: Json, namespace: Namespace, devices: Devices, settings: AdmissionSettings
) -> Admission:
    pod = msgspec.convert(manifest, WirePod)
    pod.metadata.namespace = namespace.name
    msgspec.convert(manifest, shape.Pod)
    container_gpus = without_added_limits(pod, pod.container_gpus(devices.is_gpu_resource))
    container_gpus = with_recorded_limits(container_gpus, pod.annotations)
    copy = msgspec.json.decode(msgspec.json.encode(manifest))
    return Admission(
        copy, pod, container_gpus, pod.demand_of(container_gpus), namespace, settings, devices
    )


def plan(admission: Admission) -> list[Objection]:
    """Works out the pod's node and how it gets its devices, which rules and edits go by."""
    remove_stale_locks(admission, keep=admission.demand.pins)
    admission.node = node_with_all_pins(admission)
    admission.pin_limits = pin_limits_for(admission)
    return [*choose_claims(admission), *choose_separate_cards(admission)]


def decide(
    manifest: Json,
    namespace: Namespace,
    devices: Devices,
    settings: AdmissionSettings,
    workload: Json | None = None,
    *,
    final: bool = False,
) -> AdmissionResult:
    admission = begin_admission(manifest, namespace, devices, settings)
    admission.workload = workload
    if namespace.mode is Mode.OFF or MIRROR_POD in admission.pod.annotations:
        return AdmissionResult()
    if not admission.pod.spec.containers:  # the API server refuses that by itself
        return AdmissionResult()

    if too_large := list(within_limits(admission)):
        return AdmissionResult.of(too_large, namespace.mode)

    # Before the other rules, whose advice on how to pin would be of no use.
    objections = list(names_no_device(admission))
    if objections and namespace.mode is Mode.ENFORCE:
        return AdmissionResult.of(objections, namespace.mode)
    if admission.demand.plugin_devices:  # its UUIDs are no pins
        return AdmissionResult.of(objections, namespace.mode)

    objections += plan(admission)
    objections += [objection for rule in RULES for objection in rule(admission)]
    if clashes := list(node_allowed(admission)):
        objections += clashes
        admission.node = None  # in `warn` mode, affinity for it would leave the pod no node at all
    admission.refused = any(objection.refuses for objection in objections)
    if admission.refused and namespace.mode is Mode.ENFORCE:
        return AdmissionResult.of(objections, namespace.mode)

    if admission.refused:  # the pod keeps its limits as they are, and will not reach the extender
        admission.pin_limits = {}
        admission.limits_by_claim = admission.limits_by_class = False
    objections += routing_warnings(admission)
    for edit in EDITS if final else (*EDITS, *OPTIONAL_EDITS):
        edit(admission)
    result = AdmissionResult.of(objections, namespace.mode, diff(manifest, admission.manifest))
    result.patched = admission.manifest
    return result
