"""`gpupin jobs`"""

from typing import TYPE_CHECKING, Any

import click

from gpupin.settings import IdleSettings
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin.model.pods import Pod
    from gpupin_cli.snapshot import Snapshot


def _some_devices(row: Any) -> str:
    more = len(row.devices) - 2
    return ",".join(uuid[:12] for uuid in row.devices[:2]) + (f" +{more}" if more > 0 else "")


def _status(row: Any) -> str:
    if row.idle:
        memory = output.percent(row.average_memory_percent)
        return f"idle: {row.average_percent:.0f}% use" + (f", {memory} memory" if memory else "")
    return "placed" if row.node else "waiting"


COLUMNS: output.Columns = {
    "NAMESPACE": lambda row: row.namespace,
    "POD": lambda row: row.name,
    "OWNER": lambda row: row.owner,
    "NODE": lambda row: row.node,
    "GPUS": lambda row: row.holds and f"{row.gpus} ({row.holds})",
    "DEVICES": _some_devices,
    "USE": lambda row: output.percent(row.percent),
    "MEMORY": lambda row: output.gib(row.memory_used_mib),
    "STATUS": _status,
}
WIDE: output.Columns = {"DEVICES": lambda row: ",".join(row.devices)}


@click.command()
@options.option("--node", help="Every pod on this node, GPU or not, from all namespaces.")
@options.option("--idle", is_flag=True, help="Only the jobs that hardly use their GPUs.")
@options.view
@options.idle
def jobs(node: str | None, idle: bool, all_namespaces: bool, **flags: Any) -> None:
    """Show GPU pods with their devices and use, and mark the idle."""
    from gpupin.model.reports.jobs import gpu_pods, job_rows
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags)
    snapshot.require_node(node)
    snapshot.read_averages(options.settings(IdleSettings, snapshot.flags))
    everywhere = all_namespaces or (node and not flags["namespace"])
    pods = _pods_on(snapshot, node) if node else gpu_pods(snapshot.view)
    pods = [pod for pod in pods if everywhere or pod.namespace == snapshot.namespace]
    rows = [row for row in job_rows(snapshot.view, pods) if row.idle or not idle]
    where = "" if everywhere else f" in namespace {snapshot.namespace}; -A shows all namespaces"
    output.show(
        {"jobs": rows},
        rows,
        COLUMNS,
        wide=WIDE,
        colour=lambda row: "red" if row.idle else None,
        output=flags["output"],
        notes=snapshot.notes,
        when_empty=f"No {'idle ' if idle else ''}jobs{where}.",
    )


def _pods_on(snapshot: "Snapshot", node: str) -> list["Pod"]:
    from gpupin.sources.pods import PODS, UNFINISHED, WirePod, pods_in
    from gpupin.sources.watch import Table

    found: dict[str, WirePod] = {}
    query = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"}
    for path in (PODS, pods_in(snapshot.namespace)):
        if Table.of_dict(path, WirePod, found, query).try_load(snapshot.kube):
            break
    is_gpu = snapshot.ledger.directory.is_gpu_resource
    return [pod.to_model(pod.container_gpus(is_gpu)) for pod in found.values()]
