"""`gpupin queues`"""

from typing import Any

import click

from gpupin_cli import options, output

COLUMNS: output.Columns = {
    "QUEUE": lambda row: row[0].name,
    "COHORT": lambda row: row[0].cohort,
    "STRATEGY": lambda row: row[0].strategy,
    "ADMITTED": lambda row: row[0].admitted,
    "PENDING": lambda row: row[0].pending,
    "RESERVING": lambda row: row[0].reserving,
    "FLAVOR": lambda row: row[3],
    "RESOURCE": lambda row: row[1],
    "USED": lambda row: row[2] and row[2].used,
    "QUOTA": lambda row: row[2] and row[2].quota,
    "NOTE": lambda row: _remark(row[0], row[2]),
}
WIDE: output.Columns = {"BORROWED": lambda row: row[2] and row[2].borrowed}


def _remark(queue: Any, quota: Any) -> str | None:
    if queue.stopped:
        return f"stopped: {queue.stopped}"
    return f"borrows {quota.borrowed}" if quota and quota.borrowed else None


def _lines_of(queue: Any) -> list[tuple[Any, ...]]:
    lines = [
        (queue, *each, flavor)
        for flavor, quotas in queue.flavors.items()
        for each in quotas.items()
    ]
    return lines or [(queue, None, None, None)]


@click.command()
@options.output
@options.scope
@options.cluster
@options.install_namespace
@options.gpu_resource
def queues(**flags: Any) -> None:
    """Show Kueue's ClusterQueues and their GPU quotas."""
    from gpupin.model.cluster.directory import Directory
    from gpupin.model.cluster.resource_names import ResourceNames
    from gpupin.sources import tables
    from gpupin.sources.kube.client import Kube
    from gpupin.sources.objects.kueue import read_queues
    from gpupin_cli.installed import Installation

    kube = Kube(flags["kubeconfig"], flags["context"])
    flags = Installation(kube, flags["install_namespace"]).with_installed_defaults(flags)
    directory = Directory(resource_names=ResourceNames(flags["gpu_resource"]))
    tables.nodes(directory).try_load(kube)  # the nodes show which other names stand for GPUs
    found, why_none = read_queues(kube, directory.is_gpu_resource)
    rows = [row for queue in found for row in _lines_of(queue)]
    output.show(
        {"queues": found},
        rows,
        COLUMNS,
        wide=WIDE,
        output=flags["output"],
        notes=filter(None, [why_none]),
        when_empty=None,
    )
