"""`gpupin gpus`"""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from gpupin.model.formats import uuids
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin.model.reports.gpus import GpuRow

COLUMNS: output.Columns = {
    "UUID": lambda row: row.uuid,
    "NODE": lambda row: row.node,
    "MODEL": lambda row: f"MIG {row.profile}" if row.profile else row.model,
    "PARENT": lambda row: row.parent and uuids.short(row.parent),
    "STATE": lambda row: row.status,
    "HOLDER": lambda row: ",".join(holder or "(hidden)" for holder in row.holders),
    "USE": lambda row: output.percent(row.percent),
    "MEMORY": lambda row: (
        f"{output.gib(row.memory_used_mib) or '?'}/{output.gib(row.memory_mib) or '?'}"
    ),
    "HEALTH": lambda row: row.health,
}
WIDE: output.Columns = {
    "PARENT": lambda row: row.parent,
    "INDEX": lambda row: row.index,
    "RESOURCE": lambda row: row.resource,
    "KIND": lambda row: row.kind,
    "CORDONED": lambda row: "yes" if row.cordoned else None,
    "RESERVED-FOR": lambda row: ",".join(row.reserved_for or ()),
    "HIDDEN": lambda row: row.hidden,
    "NVLINK-TO": lambda row: ",".join(map(str, row.nvlink_to)),
    "UNUSED-PROFILES": lambda row: ",".join(row.unused_profiles),
    "NOTE": lambda row: row.status_reason,
}
COLOURS = {"free": "green", "foreign": "yellow", "lost": "red", "faulty": "red", "sick": "red"}


@click.command()
@options.option("--node", help="Only this node's devices.")
@options.option("--model", help='Only these models, such as "A100, H100".')
@options.option("--free", is_flag=True, help="Only the devices that a new pod could have.")
@options.view
@options.idle
def gpus(node: str | None, model: str | None, free: bool, **flags: Any) -> None:
    """Show each device: its UUID, state, holder, use and health."""
    from gpupin.model.cluster.card_models import is_model
    from gpupin.model.reports.device_status import CAN_BE_HAD
    from gpupin.model.reports.gpus import gpu_rows
    from gpupin.settings import IdleSettings
    from gpupin_cli.selector_flags import selector_from
    from gpupin_cli.snapshot import Snapshot

    models = [name for rule in selector_from({"model": model}).rules for name in rule.models]
    snapshot = Snapshot(flags)
    snapshot.require_node(node)
    if flags["output"] in ("json", "yaml"):  # only these tell whether a device is idle
        snapshot.read_averages(options.settings(IdleSettings, snapshot.flags))
    known = [row for row in gpu_rows(snapshot.view) if node in (None, row.node)]
    rows = [
        row
        for row in known
        if (not free or row.status in CAN_BE_HAD)
        and (not models or any(is_model(name, row.model) for name in models))
    ]
    is_table = flags["output"] in (None, "wide")
    output.show(
        {"gpus": rows},
        rows,
        {**COLUMNS, **output.reservation_column(rows)},
        wide=WIDE,
        colour=lambda row: COLOURS.get(row.status),
        output=flags["output"],
        notes=[*snapshot.notes, *(remarks(rows) if is_table else ())],
        when_empty=(
            f"No such device{' is free' * free}. List them all with: gpupin gpus"
            if known
            else "No device is known. To see why, run: gpupin doctor"
        ),
    )


def remarks(rows: "list[GpuRow]") -> Iterator[str]:
    """What is too long for a column. A slice's fault or cordon is its card's, and is said once."""
    cards = {row.uuid: row for row in rows}
    held = Counter((row.node, row.held_since) for row in rows if row.status == "held")
    for (node, since), idle in held.items():
        yield f"{node} has {output.held_for_line(idle, since or 0)}"
    for row in rows:
        card, name = cards.get(row.parent or ""), f"{uuids.short(row.uuid)} on {row.node}"
        if (fault := row.fault) and not (card and card.fault == fault):
            advice = f"; {fault.advice}" if fault.advice else ""
            yield f"{name} is {fault.status}{_since(fault.since)}: {fault.cause}{advice}"
        if (cordon := row.cordon) and not (card and card.cordon == cordon):
            reason = f": {cordon.reason}" if cordon.reason else ""
            yield f"{name} is cordoned{_since(cordon.since)}{reason}"


def _since(seconds: float | None) -> str:
    return f" since {datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC" if seconds else ""
