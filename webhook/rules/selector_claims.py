"""Whether resource claims serve a pod's selector, or the extender does. A pod cannot have both."""

from collections.abc import Iterator

from gpupin.model.cluster import selector_annotations as annotations
from gpupin.model.cluster.dra import can_claim_resource, has_claimable
from gpupin.settings import Injection
from gpupin.sources.dra import cel
from gpupin.sources.dra.selector_claims import MAX_DEVICES
from gpupin.sources.objects.selection import ruled_out_by
from gpupin.text import quoted
from webhook.admission import Admission, Objection, refuse, warn


def choose_claims(admission: Admission) -> list[Objection]:
    """Sets `limits_by_claim`, or says why claims cannot serve a pod that is meant for them."""
    demand, selector = admission.demand, admission.demand.selector
    if admission.settings.injection is not Injection.DRA or admission.has_other_scheduler:
        return []
    if not (demand.requested and selector.annotations) or selector.problems:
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
    """Whether its devices are free does not matter: the answer must hold for the final check."""
    return any(
        has_claimable(node, admission.demand) and not ruled_out_by(admission.spec, node)
        for node in admission.devices.nodes()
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
