"""The checks behind `gpupin doctor`."""

from collections.abc import Iterator

from gpupin.errors import ApiError
from gpupin_cli.checks import cluster, installation, pods, stranded
from gpupin_cli.checks.result import Result, ok, warn
from gpupin_cli.snapshot import Snapshot

ALWAYS = (
    cluster.version,
    cluster.prometheus,
    cluster.injection,
    stranded.unknown_resources,
    stranded.idle_with_memory,
    stranded.closed_nodes,
    pods.collisions,
    pods.refusable,
)
INSTALLED = (
    cluster.labels,
    installation.workloads,
    installation.certificates,
    installation.dry_run,
    installation.scheduler,
)


def examine(snapshot: Snapshot) -> Iterator[Result]:
    if not snapshot.installation.exists:
        namespace = snapshot.flags["install_namespace"]
        yield ok(f"gpupin is not installed in namespace {namespace}; checking what it would find")
    for check in INSTALLED + ALWAYS if snapshot.installation.exists else ALWAYS:
        try:
            yield from check(snapshot)
        except ApiError as error:
            yield warn(f"not checked ({check.__name__}): {error}", "Run this as a cluster admin.")
