"""Whether DRA devices serve a pod's limits, or the extender does. A pod cannot have both.

The choice does not go by what is free, since it must come out the same in the final check.
"""

from collections.abc import Iterator
from itertools import chain

from gpupin.model.cluster import selector_annotations as annotations
from gpupin.model.cluster.dra import can_claim_resource, claimable, device_class_of, has_claimable
from gpupin.model.cluster.nodes import Node
from gpupin.model.cluster.quota_scopes import covers
from gpupin.settings import Injection
from gpupin.sources.dra import cel
from gpupin.sources.dra.selector_claims import MAX_DEVICES
from gpupin.sources.objects.quotas import DEVICE_CLASS_QUOTA
from gpupin.sources.objects.selection import ruled_out_by
from gpupin.text import quoted
from webhook.admission import Admission, Objection, refuse, warn
from webhook.edits.toleration import TOLERATION
from webhook.rules.kueue import is_queued_as_pod


def choose_claims(admission: Admission) -> list[Objection]:
    """Sets `limits_by_claim` or `limits_by_class`, or says why the pod cannot use DRA."""
    demand = admission.demand
    if not demand.requested or demand.selector.problems or admission.has_other_scheduler:
        return []
    return (_for_selector if demand.selector.annotations else _for_plain_limits)(admission)


def _for_plain_limits(admission: Admission) -> list[Objection]:
    names = [name for name, _ in admission.demand.requested]
    node = _dra_node_unless_a_plugin_serves(admission, names)
    if node is None:
        return []
    if set(names) <= set(node.mapped_resources) and not admission.pins:
        admission.limits_by_class = True
        return []
    if obstacle := next(chain(_keeping_the_limits(admission, names), _obstacles(admission)), None):
        waits = f"the pod will wait, since only DRA nodes have its {' and '.join(names)}"
        return [warn(f"{waits}, and {obstacle.cause} {obstacle.remedy}")]
    admission.limits_by_claim = True
    return []


def _dra_node_unless_a_plugin_serves(admission: Admission, names: list[str]) -> Node | None:
    """Where no DRA node has such devices either, the limits stay: an autoscaler may add a node."""
    if admission.demand.pins:  # they have chosen the node
        return admission.node if admission.injection is Injection.DRA else None
    # A pod with claims is given this toleration, which must not change the answer.
    may_use = (
        node for node in admission.devices.dra_nodes() if admission.may_use(node, TOLERATION)
    )
    found = next(
        (n for n in may_use if all(claimable(n, r, admission.demand) for r in names)), None
    )
    offering = (node for node in admission.devices.nodes() if all(r in node.offers for r in names))
    return (
        None if found and any(admission.may_use(node, TOLERATION) for node in offering) else found
    )


def _keeping_the_limits(admission: Admission, names: list[str]) -> Iterator[Objection]:
    """Without its limits, a pod would no longer count against what counts only limits."""
    if admission.settings.injection is not Injection.DRA:
        yield refuse("gpupin makes no claims", "Ask an admin to set injection=dra.")
    if is_queued_as_pod(admission):
        yield refuse(
            "Kueue would not charge a claim that gpupin makes of the limit",
            "Queue it as a Job, or write a ResourceClaim.",
        )
    quotas, traits = admission.namespace.quotas, admission.pod.traits()
    for name in names:
        device_class = device_class_of(name)
        is_limited = any(name in each.hard and covers(each.scope, traits) for each in quotas)
        if is_limited and not any(device_class in each.device_classes for each in quotas):
            yield refuse(
                "a claim would not count against the quota",
                f"Ask an admin to add {device_class}{DEVICE_CLASS_QUOTA} to it.",
            )


def _for_selector(admission: Admission) -> list[Objection]:
    demand = admission.demand
    if admission.settings.injection is not Injection.DRA:
        return []
    if demand.pins:  # they have chosen the node
        wants_claims = needs_claims = admission.injection is Injection.DRA
    else:
        needs_claims = not any(node.offers for node in admission.devices.nodes())
        wants_claims = needs_claims or _fits_a_dra_node(admission)
    if not wants_claims:
        return []

    obstacle = next(_obstacles(admission), None)
    if obstacle is None:
        admission.limits_by_claim = True
        return []
    if needs_claims:
        return [obstacle]
    return [warn(f"{obstacle.cause} So the pod can run only on a node with the device plugin")]


def _fits_a_dra_node(admission: Admission) -> bool:
    return any(
        has_claimable(node, admission.demand) and not ruled_out_by(admission.spec, node)
        for node in admission.devices.dra_nodes()
    )


def _obstacles(admission: Admission) -> Iterator[Objection]:
    selector = admission.demand.selector
    requests = [(r.resource, r.amount) for r in admission.demand.device_requests if r.resource]
    for resource, amount in requests:
        if not can_claim_resource(resource):
            yield refuse(
                f"a selector for {quoted(resource)} cannot be enforced on DRA nodes",
                "Ask for nvidia.com/gpu or nvidia.com/mig-<profile>.",
            )
        if amount > MAX_DEVICES:
            yield refuse(
                f"a container asks for over {MAX_DEVICES} devices, more than a DRA claim can hold",
                "Split the container.",
            )
        if amount > 1 and (selector.nvlink or selector.one_numa_node):
            key = annotations.NVLINK if selector.nvlink else annotations.HAMI_NUMA_BIND
            yield refuse(
                f"annotation {key} cannot be enforced on DRA nodes",
                "Remove it, and choose nodes with a nodeSelector; or pin the GPUs by UUID.",
            )
    for rule in selector.rules:
        if len(cel.rule_expression(rule).encode()) > cel.MAX_EXPRESSION_BYTES:
            yield refuse(
                f"annotation {rule.annotation} is too long for a DRA claim",
                "Shorten it: 230 UUIDs fit, or models of about 80 words in all.",
            )
