"""`gpupin nodes`"""

from typing import Any

import click

from gpupin.model.formats.keys import names_its_kind
from gpupin_cli import options, output

COLUMNS: output.Columns = {
    "NODE": lambda row: row.name,
    "RESOURCE": lambda row: row.resource,
    "MODEL": lambda row: row.model or ", ".join(row.models),
    "TOTAL": lambda row: row.total,
    "COUNTED": lambda row: row.counted,
    "PINNED": lambda row: row.pinned,
    "FOREIGN": lambda row: row.foreign if row.reading_age_seconds is not None else "?",
    "FREE": lambda row: row.free,
    "READING": lambda row: f"{row.reading_age_seconds:.0f}s" if row.measured else "unmeasured",
    "NOTE": lambda row: "; ".join(filter(None, _remarks(row))),
}
WIDE: output.Columns = {
    "RELAY": lambda row: "yes" if row.relay else None,
    "FAULTY": lambda row: row.faulty if row.relay else None,
    "SICK": lambda row: row.sick,
    "WITHHELD": lambda row: row.withheld,
    "LOST": lambda row: row.lost,
}


def _remarks(row: Any) -> list[str | None]:
    return [
        row.unavailable or (row.closed if row.held_since is None else None),
        output.held_for_line(row.held, row.held_since) if row.held_since is not None else None,
        f"{row.sick} sick" if row.sick else None,
        f"shared, {row.replicas} replicas of each GPU" if row.replicas else None,
        "MIG slices" if row.kind == "slice" and not names_its_kind(row.resource) else None,
        f"{row.missing} not found by the agent" if row.missing else None,
    ]


@click.command()
@options.view
def nodes(**flags: Any) -> None:
    """Show each node's GPUs: requested (COUNTED), pinned, in outside use (FOREIGN) and free."""
    from gpupin.model.reports.alerts import alerts
    from gpupin.model.reports.nodes import node_rows
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags)
    rows, problems = list(node_rows(snapshot.view)), list(alerts(snapshot.ledger))
    is_table = flags["output"] in (None, "wide")
    output.show(
        {"nodes": rows, "alerts": problems},
        rows,
        COLUMNS,
        wide=WIDE,
        output=flags["output"],
        notes=snapshot.notes + (problems if is_table else []),
        when_empty="No node has GPUs.",
    )
