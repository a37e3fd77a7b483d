"""Kueue charges a queue for limits only, so it does not see a pin that has none."""

from collections.abc import Iterator

from gpupin.model.cluster.quota import charged_as
from gpupin.settings import Injection
from webhook.admission import Admission, Objection, container, warn
from webhook.edits import manifest

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MANAGED_LABEL = "kueue.x-k8s.io/managed"  # on the pods that Kueue queues one by one
# For these Kueue reads the pods, and so sees a limit that gpupin adds. For others, the template.
QUEUED_AS_PODS = ("Pod", "Deployment")


def is_queued(admission: Admission) -> bool:
    workload = admission.workload or {}
    job = manifest.read(workload, ("spec", "jobTemplate")) or {}
    labels = (manifest.read(each, ("metadata", "labels")) or {} for each in (workload, job))
    return any(QUEUE_LABEL in each for each in (admission.pod.labels, *labels))


def is_queued_as_pod(admission: Admission) -> bool:
    """Whether Kueue reads the pod after gpupin has changed it, and not its workload's template."""
    if admission.workload:
        return is_queued(admission) and admission.workload.get("kind") in QUEUED_AS_PODS
    # Kueue's own webhook, which sets the second label, may run after this one.
    owners = {owner.kind for owner in admission.pod.metadata.owner_references or ()}
    labels = admission.pod.labels
    return (QUEUE_LABEL in labels and owners <= {"ReplicaSet"}) or labels.get(
        MANAGED_LABEL
    ) == "true"


def charged_by_kueue(admission: Admission) -> Iterator[Objection]:
    kind = admission.workload.get("kind") if admission.workload else "Pod"
    if not (admission.pins and is_queued(admission)):
        return
    if admission.pin_limits and kind in QUEUED_AS_PODS:
        return
    for gpus in admission.container_gpus:
        if gpus.pins and not gpus.limits:
            resource = charged_as(admission.node, gpus.pins[0])[0]
            limit = f"resources: {{limits: {{{resource}: {len(gpus.pins)}}}}}"
            remedy = f"add {limit}"
            is_dropped = admission.injection is Injection.DRA and kind in QUEUED_AS_PODS
            if is_dropped or admission.injection in (Injection.CDI, Injection.NRI):
                remedy = f"write {limit} in place of the pin"
            yield warn(
                f"Kueue will not charge the pin of {container(gpus)}, which has no limit; {remedy}"
            )
