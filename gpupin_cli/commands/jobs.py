"""`gpupin jobs`"""

from typing import TYPE_CHECKING, Any

import click

from gpupin.model.formats import uuids
from gpupin.model.formats.period import duration, timestamp
from gpupin.settings import IdleSettings
from gpupin.text import quoted
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin.model.cluster.pods import Pod
    from gpupin_cli.snapshot import Snapshot


def _some_devices(row: Any) -> str:
    more = len(row.devices) - 2
    return ",".join(map(uuids.short, row.devices[:2])) + (f" +{more}" if more > 0 else "")


def _how_held(row: Any) -> list[str]:
    return [row.holds, *(kind for kind in row.kinds if kind != "whole")]


def _status(row: Any) -> str:
    remarks = [f"{uuids.short(uuid)} is sick" for uuid in row.sick_devices]
    if row.idle:
        memory = output.percent(row.average_memory_percent)
        use = f"idle: {row.average_percent:.0f}% use"
        remarks.append(f"{use}, {memory} memory" if memory else use)
    if row.suspect:
        remarks.append(f"suspect: sees {quoted(row.suspect)}")
    if row.notice_until:
        remarks.append(f"notice: may be evicted for an owner from {timestamp(row.notice_until)}")
    if row.reclaim_reason:
        when = timestamp(row.reclaim_from)
        remarks.append(f"notice: {row.reclaim_reason}, may be evicted for another from {when}")
    if row.borrowed and not row.reservation:
        remarks.append("borrows from a large pod that waits")
    return "; ".join(remarks) or ("placed" if row.node else "waiting")


def _processes(row: Any) -> str:
    return ", ".join(
        f"{each.name or '?'} ({each.pid}{f', user {each.user}' if each.user else ''})"
        for each in row.processes or ()
    )


COLUMNS: output.Columns = {
    "NAMESPACE": lambda row: row.namespace,
    "POD": lambda row: row.name,
    "OWNER": lambda row: row.owner,
    "NODE": lambda row: row.node,
    "GPUS": lambda row: row.holds and f"{row.gpus} ({', '.join(_how_held(row))})",
    "DEVICES": _some_devices,
    "USE": lambda row: output.percent(row.percent),
    "MEMORY": lambda row: output.gib(row.memory_used_mib),
    "STATUS": _status,
}
WIDE: output.Columns = {"DEVICES": lambda row: ",".join(row.devices)}
IDLE: output.Columns = {
    "IDLE-FOR": lambda row: duration(row.idle_seconds) if row.idle else None,
    "WASTED-GPU-HOURS": lambda row: f"{row.wasted_gpu_hours:.1f}" if row.idle else None,
}
OUTSIDE_USE: output.Columns = {
    "OUTSIDE-USE": lambda row: uuids.short(row.uuid),
    "NODE": lambda row: row.node,
    "SINCE": lambda row: row.since and timestamp(row.since),
    "USE": lambda row: output.percent(row.percent),
    "MEMORY": lambda row: output.gib(row.memory_used_mib),
    "PROCESSES": _processes,
    "SUSPECTS": lambda row: ",".join(filter(None, row.suspects)),
}


@click.command()
@options.option("--node", help="Every pod on this node, GPU or not, from all namespaces.")
@options.option(
    "--idle",
    is_flag=True,
    help="Only jobs that hardly use their GPUs, the most wasteful first.",
)
@options.view
@options.idle
def jobs(node: str | None, idle: bool, all_namespaces: bool, **flags: Any) -> None:
    """Show GPU pods with their devices and use, and mark the idle.

    With -A or --node, it also shows the devices in outside use, and what may cause that.
    """
    from gpupin.model.reports.jobs import by_waste, gpu_pods, job_rows
    from gpupin.model.reports.outside_use import outside_use_rows
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags)
    snapshot.require_node(node)
    snapshot.read_averages(options.settings(IdleSettings, snapshot.flags))
    everywhere = all_namespaces or (node and not flags["namespace"])
    pods = _pods_on(snapshot, node) if node else gpu_pods(snapshot.view)
    pods = [pod for pod in pods if everywhere or pod.namespace == snapshot.namespace]
    rows = list(job_rows(snapshot.view, pods))
    rows = by_waste(rows) if idle else rows
    outside = outside_use_rows(snapshot.view) if everywhere and not idle else ()
    outside_rows = [row for row in outside if node in (None, row.node)]
    where = "" if everywhere else f" in namespace {snapshot.namespace}; -A shows all namespaces"
    output.show(
        {"jobs": rows, "outsideUse": outside_rows},
        rows,
        {**COLUMNS, **output.reservation_column(rows), **(IDLE if idle else {})},
        wide={**WIDE, **IDLE},
        colour=lambda row: (
            "red" if row.idle or row.sick_devices else "yellow" if row.suspect else None
        ),
        output=flags["output"],
        notes=snapshot.notes,
        when_empty=f"No {'idle ' if idle else ''}jobs{where}.",
    )
    if outside_rows and flags["output"] in (None, "wide"):
        click.echo()
        output.print_table(outside_rows, OUTSIDE_USE, lambda row: "yellow")


def _pods_on(snapshot: "Snapshot", node: str) -> list["Pod"]:
    from gpupin.sources.kube.watch import Table
    from gpupin.sources.objects.pods import PODS, UNFINISHED, WirePod, pods_in

    found: dict[str, WirePod] = {}
    query = {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"}
    for path in (PODS, pods_in(snapshot.namespace)):
        if Table.of_dict(path, WirePod, found, query).try_load(snapshot.kube):
            break
    is_gpu = snapshot.ledger.directory.is_gpu_resource
    listed = {uid: pod.to_model(pod.container_gpus(is_gpu)) for uid, pod in found.items()}
    # Those of other namespaces, which the dashboard has given without their names.
    unnamed = {pod.uid: pod for pod in snapshot.ledger.pods_on(node)}
    return list((unnamed | listed).values())
