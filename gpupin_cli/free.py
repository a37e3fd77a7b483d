"""`gpupin free`"""

from typing import Any

import click

from gpupin_cli import options, output

COLUMNS: output.Columns = {
    "RESOURCE": lambda row: row[0],
    "MODEL": lambda row: row[1],
    "LARGEST": lambda row: row[2].largest,
    "TOTAL": lambda row: row[2].total,
    "MEASURED": lambda row: "yes" if row[2].measured else "no",
}


@click.command()
@options.view
def free(**flags: Any) -> None:
    """Show the largest request that one node can take now."""
    from gpupin.model.reports.availability import Room, availability
    from gpupin.model.reports.nodes import node_rows
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags)
    resources = availability(node_rows(snapshot.view), snapshot.view.prometheus_problem)
    rows: list[tuple[str, str, Room]] = []
    for resource, room in resources.items():
        if len(room.models) > 1:
            rows.append((resource, "any", room))
        rows += [(resource, model, each) for model, each in room.models.items()]
    # Where Prometheus itself is the reason, the snapshot's notes say so already.
    reasons = {room.reason for room in resources.values()} - {snapshot.view.prometheus_problem}
    output.show(
        {"resources": resources},
        rows,
        COLUMNS,
        output=flags["output"],
        notes=snapshot.notes + sorted(filter(None, reasons)),
        when_empty="No node has GPUs.",
    )
