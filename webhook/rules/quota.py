"""A pin counts against the namespace's GPU quota, although Kubernetes sees only limits."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpupin.model.cluster.quota import Item, charge_for, total
from gpupin.model.cluster.quota_scopes import covers
from webhook.admission import Admission, Objection, refuse


def within_quota(admission: Admission) -> Iterator[Objection]:
    """Refuses only a pod that could never start. Whether there is room now, the extender says."""
    namespace = admission.namespace.name
    if not admission.namespace.quotas:
        return
    # A limit beside a pin is left to Kubernetes.
    demand = replace(admission.demand, pins=admission.pins, limits=admission.demand.requested)
    charge = charge_for([(namespace, demand)], admission.node)
    traits = admission.pod.traits()
    for quota in (each for each in admission.namespace.quotas if covers(each.scope, traits)):
        for resource, hard in quota.hard.items():
            needed, pinned = (
                total(charge, namespace, resource),
                charge[Item(namespace, resource, True)],
            )
            if needed > hard and (pinned or admission.limits_by_claim):
                verb = "pins" if pinned == needed else "pins and requests" if pinned else "requests"
                yield refuse(
                    f"the pod {verb} {needed} {resource}, but ResourceQuota {quota.name} allows "
                    f"namespace {namespace} only {hard}{' for such pods' if quota.scope else ''}",
                    "Use fewer devices, or ask an admin to raise the quota.",
                )
