"""`gpupin reservation create`, `list` and `delete`."""

from typing import TYPE_CHECKING, Any

import click

from gpupin_cli import options, output
from gpupin_cli.commands.restrict import for_namespaces, reason_option

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

RESOURCE = "gpureservation.gpupin.io"

time_zone_option = options.option(
    "--time-zone", metavar="NAME", help="Such as Europe/Berlin. By default, this machine's."
)


def _several(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> list[str]:
    items = (item.strip() for value in values for item in value.split(","))
    return list(dict.fromkeys(filter(None, items)))


@click.group()
def reservation() -> None:
    """Keep GPUs for some namespaces, now or at set times."""


# No flag that goes into the spec is a variable too, since a stray one would go unnoticed.
@reservation.command()
@click.argument("name")
@for_namespaces("An owner. Repeatable.", required=True)
@click.option("--node", multiple=True, callback=_several, help="All of its GPUs. Repeatable.")
@click.option(
    "--device", multiple=True, callback=_several, help="A UUID, whole or short. Repeatable."
)
@click.option("--count", type=click.IntRange(1), help="So many whole GPUs, which gpupin chooses.")
@click.option("--model", default="", help='With --count: only these models, such as "A100, H100".')
@click.option("--min-memory", default="", help="With --count: at least this much, such as 40GB.")
@click.option("--nvlink", is_flag=True, help="With --count: NVLink joins them throughout.")
@click.option("--same-node", is_flag=True, help="With --count: all on one node.")
@click.option("--from", "start", metavar="WHEN", help='Such as "monday 9:00". By default, now.')
@click.option("--until", "end", metavar="WHEN", help="By default, for ever.")
@click.option("--repeat", metavar="SCHEDULE", help='As in a CronJob, such as "0 9 * * TUE".')
@click.option(
    "--for", "duration", metavar="DURATION", help="How long it lasts, or each repeat does."
)
@time_zone_option
@click.option(
    "--notice", metavar="DURATION", help="The warning that other pods get. By default, 1h."
)
@click.option("--lend", is_flag=True, help="Let others borrow the GPUs until an owner needs them.")
@reason_option("What it is for.")
@click.option(
    "--dry-run",
    type=click.Choice(["none", "client", "server"]),
    default="none",
    is_flag=False,
    flag_value="client",
    help="As for kubectl.",
)
@options.option(
    "-o", "--output", type=click.Choice(["json", "yaml", "name"]), help="As for kubectl."
)
@options.cluster
@options.install_namespace
@options.ledger
def create(name: str, dry_run: str, **flags: Any) -> None:
    """Reserve nodes, devices or a number of GPUs."""
    from gpupin_cli import reservation_creation as creation

    zone = _zone(flags)
    manifest = creation.manifest_of(name, flags, zone)
    if dry_run != "client":
        manifest = creation.send(manifest, flags, dry_run=dry_run == "server")
    if output.print_document(manifest, flags["output"]):
        return
    if flags["output"] == "name":
        click.echo(f"{RESOURCE}/{name}")
        return
    remark = {"none": "", "client": " (dry run)", "server": " (server dry run)"}[dry_run]
    click.echo(f"{RESOURCE}/{name} created{remark}")
    creation.describe(manifest, flags, zone, exists=dry_run == "none")


@reservation.command("list")
@time_zone_option
@options.view
def list_(**flags: Any) -> None:
    """Show the reservations, and what each has now."""
    from gpupin.model.reports.reservations import reservation_rows
    from gpupin_cli.snapshot import Snapshot
    from gpupin_cli.typed_time import in_zone

    zone, snapshot = _zone(flags), Snapshot(flags)
    only = None if flags["all_namespaces"] else flags["namespace"]
    rows = [row for row in reservation_rows(snapshot.view) if not only or only in row.namespaces]
    remarks = [f"{r.name}: {text}" for r in rows for text in (r.problem, r.pins_only) if text]
    output.show(
        {"reservations": rows},
        rows,
        {
            "NAME": lambda row: row.name,
            "NAMESPACES": lambda row: ",".join(row.namespaces) or "(hidden)",
            "ASKS-FOR": lambda row: row.asks_for,
            "PHASE": lambda row: row.phase,
            "GPUS": lambda row: row.gpus,
            "SATISFIED": lambda row: {True: "yes", False: "no"}.get(row.satisfied),
            "LEND": lambda row: "yes" if row.lend else "no",
            "FROM": lambda row: row.start and in_zone(row.start, zone),
            "UNTIL": lambda row: row.end and in_zone(row.end, zone),
            "REPEAT": lambda row: row.repeat and row.repeat.schedule,
        },
        wide={"NODES": lambda row: ",".join(row.nodes), "REASON": lambda row: row.reason},
        colour=lambda row: "red" if row.problem else None,
        output=flags["output"],
        notes=[*snapshot.notes, *(remarks if flags["output"] in (None, "wide") else ())],
        when_empty=f"No reservations{f' for namespace {only}' if only else ''}.",
    )


@reservation.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@options.cluster
def delete(names: tuple[str, ...], **flags: Any) -> None:
    """End reservations. The pods on their GPUs run on."""
    from urllib.parse import quote

    from gpupin.errors import GpupinError
    from gpupin.sources.kube.client import Kube
    from gpupin.sources.objects.reservations import RESERVATIONS
    from gpupin.text import quoted

    kube = Kube(flags["kubeconfig"], flags["context"])
    paths = {name: f"{RESERVATIONS}/{quote(name, safe='')}" for name in names}
    for name, path in paths.items():  # all first, so that one typo deletes nothing
        if not (name and kube.find(path)):  # without a name, the path would be that of them all
            raise GpupinError(
                f"there is no reservation {quoted(name)}. List them with: gpupin reservation list"
            )
    for name, path in paths.items():
        kube.delete(path)
        click.echo(f'{RESOURCE} "{name}" deleted')


def _zone(flags: options.Flags) -> "ZoneInfo":
    from tzlocal import get_localzone_name

    from gpupin.model.reservations.terms import time_zone

    return time_zone(flags["time_zone"] or get_localzone_name())
