"""`gpupin free`"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from gpupin.model.formats.keys import BORROW, MIG_RESOURCE
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin.model.reports.availability import Figures, ResourceRoom

COLUMNS: output.Columns = {
    "RESOURCE": lambda row: row[0],
    "MODEL": lambda row: row[1],
    "LARGEST": lambda row: row[2].largest,
    "TOTAL": lambda row: row[2].total,
    "MEASURED": lambda row: "yes" if row[2].measured else "no",
}
WITH_RESERVATIONS: output.Columns = {
    "OWN": lambda row: row[2].own,
    "OPEN": lambda row: row[2].total - row[2].own,
    "BORROWABLE": lambda row: row[2].borrowable,
}


@click.command()
@options.option("--model", help='Only these models, such as "A100, H100".')
@options.option("--min-memory", help="Only GPUs with this much memory, such as 40GB.")
@options.option("--one-of", help="Only the devices with these UUIDs, whole or short.")
@options.option("--exclude", help="Leave out these UUIDs or models.")
@options.option("--nvlink", flag_value="required", help="Only sets that NVLink joins throughout.")
@options.option("--kind", help="Only these kinds of device: whole, slice or shared.")
@options.view
def free(**flags: Any) -> None:
    """Show the largest request that one node can take now, from this namespace.

    The first six flags are a pod's selector annotations: --model is gpupin.io/model.
    """
    from gpupin.model.reports.availability import availability
    from gpupin.model.reports.nodes import node_rows
    from gpupin_cli.selector_flags import selector_from
    from gpupin_cli.snapshot import Snapshot

    selector_from({**flags, "one_of": None, "exclude": None})  # refuse a slip before the wait
    snapshot = Snapshot(flags)
    view = snapshot.view
    view.namespace = snapshot.namespace
    has_reservations = bool(snapshot.ledger.directory.owners())
    selector = selector_from(flags, [uuid for state in view.states() for uuid in state.devices])
    nodes = list(node_rows(view, selector))
    resources = availability(nodes, view.prometheus_problem)
    held = (
        f"not counted: {row.name} has {output.held_for_line(row.held, row.held_since)}"
        for row in nodes
        if row.held and row.held_since is not None
    )
    rows = list(lines(resources))
    # Where Prometheus itself is the reason, the snapshot's notes say so already.
    reasons = {room.reason for room in resources.values()} - {view.prometheus_problem}
    is_table = flags["output"] in (None, "wide")
    output.show(
        {"resources": resources},
        rows,
        {**COLUMNS, **WITH_RESERVATIONS} if has_reservations else COLUMNS,
        output=flags["output"],
        notes=[
            *snapshot.notes,
            *sorted(filter(None, reasons)),
            *(held if is_table else ()),
            *(left_out(resources) if is_table else ()),
            *(
                about_reservations(resources, view.namespace)
                if is_table and has_reservations
                else ()
            ),
        ],
        when_empty=f"No node has {'such ' if selector.rules else ''}GPUs.",
    )


def lines(resources: "Mapping[str, ResourceRoom]") -> "Iterator[tuple[str, str, Figures]]":
    for resource, room in resources.items():
        for kind, of_any_model in room.kinds.items():
            is_plain = kind == ("slice" if room.limit.startswith(MIG_RESOURCE) else "whole")
            mark = "" if is_plain else f" ({kind})"
            found = {
                name: each.kinds[kind] for name, each in room.models.items() if kind in each.kinds
            }
            if len(found) > 1 and kind != "shared":
                yield resource, f"any{mark}", of_any_model
            yield from ((resource, f"{model}{mark}", line) for model, line in found.items())


def about_reservations(resources: "Mapping[str, ResourceRoom]", namespace: str) -> Iterator[str]:
    yield f"these figures are for namespace {namespace}, and OWN is what is reserved for it"
    if any(figures.borrowable for _, _, figures in lines(resources)):
        yield f'a pod with the annotation {BORROW}: "true" may borrow, until an owner needs the GPU'


def left_out(resources: "Mapping[str, ResourceRoom]") -> Iterator[str]:
    for resource, model, figures in lines(resources):
        for taint, amount in figures.tainted.items() if not model.startswith("any") else ():
            yield (
                f"not counted: {amount} free {resource} of {model} behind the taint {taint}. "
                "If it only marks GPU nodes, add it to the chart's gpuTaints"
            )
    for resource, room in resources.items():
        if room.limit != resource:
            yield f"{resource} are DRA devices. A pod asks for them with the limit {room.limit}"
        if room.any_model_only:
            yield (
                f"{room.any_model_only} free {resource} are on mixed nodes, where a pod cannot "
                "select its model. An admin can change that with: "
                "gpupin relay enable NODE --mode exact"
            )
