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
    rows = [(queue, *each) for queue in found for each in queue.resources.items() or [(None, None)]]
    output.show(
        {"queues": found},
        rows,
        COLUMNS,
        wide=WIDE,
        output=flags["output"],
        notes=filter(None, [why_none]),
        when_empty=None,
    )
