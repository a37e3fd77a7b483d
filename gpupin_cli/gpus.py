"""`gpupin gpus`"""

from typing import Any

import click

from gpupin_cli import options, output

COLUMNS: output.Columns = {
    "UUID": lambda row: row.uuid,
    "NODE": lambda row: row.node,
    "MODEL": lambda row: f"MIG {row.profile}" if row.profile else row.model,
    "PARENT": lambda row: row.parent and row.parent[:12],
    "STATE": lambda row: row.state,
    "HOLDER": lambda row: ",".join(row.holders),
    "USE": lambda row: output.percent(row.percent),
    "MEMORY": lambda row: (
        f"{output.gib(row.memory_used_mib) or '?'}/{output.gib(row.memory_mib) or '?'}"
    ),
}
WIDE: output.Columns = {
    "PARENT": lambda row: row.parent,
    "INDEX": lambda row: row.index,
    "RESOURCE": lambda row: row.resource,
    "CORDONED": lambda row: "yes" if row.cordoned else None,
    "RESERVED-FOR": lambda row: ",".join(row.reserved_for or ()),
    "HIDDEN": lambda row: row.hidden,
}
COLOURS = {"free": "green", "foreign": "yellow", "lost": "red", "faulty": "red"}


@click.command()
@options.option("--node", help="Only this node's devices.")
@options.view
def gpus(node: str | None, **flags: Any) -> None:
    """Show each device: its UUID, state, holder and use."""
    from gpupin.model.reports.gpus import gpu_rows
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags)
    snapshot.require_node(node)
    rows = [row for row in gpu_rows(snapshot.view) if node in (None, row.node)]
    output.show(
        {"gpus": rows},
        rows,
        COLUMNS,
        wide=WIDE,
        colour=lambda row: COLOURS.get(row.state),
        output=flags["output"],
        notes=snapshot.notes,
        when_empty="No device is known. To see why, run: gpupin doctor",
    )
