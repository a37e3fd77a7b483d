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
@options.option("--model", help='Only these models, such as "A100, H100".')
@options.option("--min-memory", help="Only GPUs with this much memory, such as 40GB.")
@options.option("--one-of", help="Only the devices with these UUIDs.")
@options.option("--exclude", help="Leave out these UUIDs or models.")
@options.option("--nvlink", flag_value="required", help="Only sets that NVLink joins throughout.")
@options.view
def free(**flags: Any) -> None:
    """Show the largest request that one node can take now.

    The first five flags are a pod's selector annotations: --model is gpupin.io/model.
    """
    from gpupin.model.reports.availability import Room, availability
    from gpupin.model.reports.nodes import node_rows
    from gpupin.model.selector_annotations import OWN, read_selector
    from gpupin_cli.snapshot import Snapshot

    flag_of = {key: key.removeprefix("gpupin.io/") for key in OWN}
    selector = read_selector({key: flags[f.replace("-", "_")] or "" for key, f in flag_of.items()})
    for problem in selector.problems:
        raise click.UsageError(f"--{flag_of[problem.annotation]} {problem.cause}. {problem.remedy}")
    snapshot = Snapshot(flags)
    resources = availability(node_rows(snapshot.view, selector), snapshot.view.prometheus_problem)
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
        when_empty=f"No node has {'such ' if selector.rules else ''}GPUs.",
    )
