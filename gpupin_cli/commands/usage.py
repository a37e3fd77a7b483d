"""`gpupin usage`"""

import time
from typing import TYPE_CHECKING, Any

import click

from gpupin.errors import GpupinError
from gpupin.model.formats.period import HOUR, parse_period, timestamp
from gpupin.settings import PrometheusSettings
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin.model.reports.usage import UsageReport

OUTSIDE_USE, OTHERS, UNKNOWN = "(outside use)", "(others)", "(unknown)"
HIDDEN_NAMESPACES = (
    f"{OTHERS} are namespaces that you may not look into, or that have been deleted, and people "
    "who have no GPU pod now that you may see. An admin sees all names"
)
NO_USERS = "no pod has named its user. Set the chart's userLabels; it counts from then on"


def _names(by: str, *, has_names: bool) -> output.Columns:
    from gpupin.model.reports.usage import OF_PODS, labels_for

    def column(label: str) -> Any:
        if label not in OF_PODS:
            return lambda row: getattr(row, label) or UNKNOWN
        nameless = UNKNOWN if has_names and label == "user" else OTHERS
        return lambda row: getattr(row, label) or (OUTSIDE_USE if row.foreign else nameless)

    return {label: column(label) for label in labels_for(by)}


def _share_used(row: Any) -> str | None:
    measured = row.used_hours + row.idle_hours
    return output.percent(100 * row.used_hours / measured if measured else None)


HOLDER: output.Columns = {"HOLDER": lambda row: OUTSIDE_USE if row.foreign else "pods"}
HOURS: output.Columns = {
    "HELD": lambda row: f"{row.held_hours:.2f}",
    "USED": lambda row: f"{row.used_hours:.2f}",
    "IDLE": lambda row: f"{row.idle_hours:.2f}",
    "UNMEASURED": lambda row: f"{row.unmeasured_hours:.2f}",
    "USE": _share_used,
}
BORROWED: output.Columns = {"BORROWED": lambda row: f"{row.borrowed_hours:.2f}"}
RESERVATIONS: output.Columns = {
    "RESERVATION": lambda row: row.name,
    "RESERVED": lambda row: f"{row.reserved_hours:.2f}",
    "OWNERS": lambda row: f"{row.owner_hours:.2f}",
    "BORROWED": lambda row: f"{row.borrowed_hours:.2f}",
    "OTHERS": lambda row: f"{row.other_hours:.2f}",
    "UNUSED": lambda row: f"{row.unused_hours:.2f}",
}


@click.command()
@options.option(
    "--since",
    default="7d",
    metavar="WHEN",
    help="A duration such as 36h, a date or time (UTC), or a whole month such as 2026-12.",
)
@options.option("--until", metavar="WHEN", help="The same; by default now, or the month's end.")
@options.option(
    "--by",
    default="namespace",
    metavar="COLUMNS",
    help="What each row is for: namespace, user, gpu, model or node, or several with commas.",
)
@options.option("--user", help="Only this person's hours.")
@options.option("--model", help="Only those on this model, such as H100.")
@options.option("--node", help="Only those on this node.")
@options.option(
    "-o", "--output", type=click.Choice(["wide", "json", "yaml", "csv"]), help="The format."
)
@options.scope
@options.cluster
@options.install_namespace
@options.flags_for(PrometheusSettings)
def usage(since: str, until: str | None, by: str, **flags: Any) -> None:
    """Show the GPU-hours that were held, used and idle over a period."""
    import msgspec

    from gpupin.model.reports.usage import OF_PODS, including, labels_for, regrouped
    from gpupin_cli.usage_source import read_report

    try:
        of_pods = [label for label in labels_for(by) if label in OF_PODS]
    except GpupinError as error:
        raise click.UsageError(str(error)) from error
    only = {label: flags[label] for label in ("namespace", "user", "model", "node") if flags[label]}
    if flags["all_namespaces"]:
        only.pop("namespace", None)
    whole, has_names = read_report(
        flags, parse_period(since, until, time.time()), including(by, *only)
    )
    report = regrouped(whole, by, only)
    rows, of_people = report.usage, [row for row in whole.usage if not row.foreign]
    if not has_names and any(
        getattr(r, label) is None for r in rows if not r.foreign for label in of_pods
    ):
        report.notes.append(HIDDEN_NAMESPACES)
    elif has_names and of_people and all(row.user is None for row in of_people):
        report.notes.append(NO_USERS)

    if output.print_document(msgspec.to_builtins(report), flags["output"]):
        return
    period = f"from {timestamp(report.since)} to {timestamp(report.until)}"
    if flags["output"] == "csv":
        output.print_csv(rows, _csv_columns(report, has_names=has_names))
    elif rows:
        click.echo(f"GPU-hours {period}:", err=True)
        names = {label.upper(): read for label, read in _names(by, has_names=has_names).items()}
        holder = {} if of_pods else HOLDER
        borrowed = BORROWED if any(row.borrowed_hours for row in rows) else {}
        output.print_table(rows, {**names, **holder, **HOURS, **borrowed})
    else:
        click.echo(f"No usage is recorded {period}.", err=True)
    if report.reservations and not only and flags["output"] != "csv":
        click.echo()
        output.print_table(report.reservations, RESERVATIONS)
    for text in report.notes:
        output.note(text)


def _csv_columns(report: "UsageReport", *, has_names: bool) -> output.Columns:
    """Each row carries the period and its gaps, since a file is passed on without the notes."""
    return {
        **_names(report.by, has_names=has_names),
        "foreign": lambda row: str(row.foreign).lower(),
        "held_hours": lambda row: row.held_hours,
        "used_hours": lambda row: row.used_hours,
        "idle_hours": lambda row: row.idle_hours,
        "unmeasured_hours": lambda row: row.unmeasured_hours,
        "since": lambda row: timestamp(report.since),
        "until": lambda row: timestamp(report.until),
        "gap_hours": lambda row: round(report.gap_seconds / HOUR, 4),
        "borrowed_hours": lambda row: row.borrowed_hours,
    }
