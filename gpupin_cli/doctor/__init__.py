"""The checks behind `gpupin doctor`."""

from collections.abc import Iterator

from gpupin.errors import ApiError
from gpupin_cli.doctor import (
    admission,
    autoscalers,
    certificates,
    cluster,
    dra,
    health,
    injection,
    installation,
    leftovers,
    outside_use,
    pods,
    preemption,
    quotas,
    reservations,
    spelling,
    stranded,
    waiting,
    workloads,
)
from gpupin_cli.doctor.result import Result, fail, warn
from gpupin_cli.snapshot import Snapshot

ASK_AN_ADMIN = "Run this as a cluster admin."
NOT_INSTALLED = (leftovers.absence,)
INSTALLED = (
    installation.images,
    installation.workloads,
    certificates.webhook,
    certificates.extender,
    cluster.labels,
    installation.dry_run,
    installation.scheduler,
    cluster.dashboard,
)
ALWAYS = (
    cluster.version,
    cluster.virtual_machines,
    cluster.prometheus,
    cluster.retention,
    health.sick_gpus,
    health.unread_gpus,
    health.swapped_gpus,
    injection.injection,
    injection.driver_upgrades,
    dra.allocator,
    dra.stranded_limits,
    dra.taints,
    stranded.unknown_resources,
    stranded.idle_with_memory,
    outside_use.causes,
    stranded.closed_nodes,
    pods.collisions,
    admission.refusable,
    quotas.gpu_quotas,
    preemption.open_priority_classes,
    preemption.evictions_in_vain,
    reservations.reservations,
    waiting.large_pods,
    waiting.reclaim,
    spelling.typos,
    workloads.rollouts,
    workloads.confined,
    autoscalers.autoscalers,
    leftovers.waiting_pods,
    leftovers.unserved_limits,
    leftovers.templates,
)


def examine(snapshot: Snapshot) -> Iterator[Result]:
    if not (snapshot.may_list_nodes and snapshot.may_list_pods):
        yield fail("nothing was checked, since you may not list all nodes and pods", ASK_AN_ADMIN)
        if problem := snapshot.dashboard_problem:
            yield warn(problem, "Until an admin has mended that, no command shows you the GPUs.")
        return
    skipped: dict[str, list[str]] = {}
    for check in (INSTALLED if snapshot.installation.exists else NOT_INSTALLED) + ALWAYS:
        try:
            yield from check(snapshot)
        except ApiError as error:
            skipped.setdefault(str(error), []).append(check.__name__)
    for cause, names in skipped.items():
        yield warn(f"not checked ({', '.join(names)}): {cause}", ASK_AN_ADMIN)
