"""`gpupin usage`"""

import time
from typing import TYPE_CHECKING, Any

import click

from gpupin.errors import GpupinError, PrometheusError
from gpupin.model.formats.period import HOUR, Period, parse_period, timestamp
from gpupin.settings import PrometheusSettings
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin.model.reports.usage import By, UsageAnswer, UsageReport
    from gpupin.sources.kube.client import Kube
    from gpupin.sources.kube.dashboard import Dashboard

DASHBOARD_TIMEOUT_SECONDS = 300  # a month of a large cluster takes Prometheus a while
OUTSIDE_USE, OTHERS, UNKNOWN = "(outside use)", "(others)", "(unknown)"
HIDDEN_NAMESPACES = (
    f"{OTHERS} are namespaces that you may not look into, or that have been deleted; "
    "with --prometheus-url, all have their names"
)


def _name(row: Any, label: str) -> str:
    if label == "namespace":
        return row.namespace or (OUTSIDE_USE if row.foreign else OTHERS)
    return getattr(row, label) or UNKNOWN


def _names(by: "By") -> output.Columns:
    def column(label: str) -> Any:
        return lambda row: _name(row, label)

    return {label: column(label) for label in by.labels}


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
    "--since", default="7d", metavar="WHEN", help="A duration such as 36h, or a date or time (UTC)."
)
@options.option("--until", metavar="WHEN", help="The same; by default, now.")
@options.option(
    "--by",
    type=click.Choice(["namespace", "gpu", "model", "node"]),
    default="namespace",
    help="What each row is for.",
)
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

    from gpupin.model.reports.usage import By

    only = None if flags["all_namespaces"] else flags["namespace"]
    if only and by != By.NAMESPACE:
        raise click.UsageError(f"--by {by} covers all namespaces; leave out --namespace.")
    report = _read(flags, parse_period(since, until, time.time()), By(by))
    rows = report.usage = [row for row in report.usage if only in (None, row.namespace)]
    if any(row.namespace is None and not row.foreign for row in rows):
        report.notes.append(HIDDEN_NAMESPACES)

    if output.print_document(msgspec.to_builtins(report), flags["output"]):
        return
    period = f"from {timestamp(report.since)} to {timestamp(report.until)}"
    if flags["output"] == "csv":
        output.print_csv(rows, _csv_columns(report))
    elif rows:
        click.echo(f"GPU-hours {period}:", err=True)
        names = {label.upper(): read for label, read in _names(report.by).items()}
        holder = {} if by == By.NAMESPACE else HOLDER
        borrowed = BORROWED if any(row.borrowed_hours for row in rows) else {}
        output.print_table(rows, {**names, **holder, **HOURS, **borrowed})
    else:
        click.echo(f"No usage is recorded {period}.", err=True)
    if report.reservations and not only and flags["output"] != "csv":
        click.echo()
        output.print_table(report.reservations, RESERVATIONS)
    for text in report.notes:
        output.note(text)


def _csv_columns(report: "UsageReport") -> output.Columns:
    """Each row carries the period and its gaps, since a file is passed on without the notes."""
    return {
        **_names(report.by),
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


def _read(flags: options.Flags, period: Period, by: "By") -> "UsageReport":
    """From the Prometheus that the user names, or else through the installed dashboard."""
    from gpupin.sources.feed import NO_PROMETHEUS
    from gpupin.sources.kube.client import Kube
    from gpupin.sources.prometheus.dcgm import Dcgm
    from gpupin.sources.prometheus.usage import read_usage
    from gpupin_cli.installed import Installation, chooses_prometheus
    from gpupin_cli.snapshot import PORT_FORWARD

    kube = Kube(flags["kubeconfig"], flags["context"])
    installation = Installation(kube, flags["install_namespace"])
    settings = options.settings(PrometheusSettings, installation.with_installed_defaults(flags))
    if not settings.prometheus_url:
        raise GpupinError(NO_PROMETHEUS)
    advice = ""
    if installation.dashboard and not chooses_prometheus(flags):
        try:
            answer = _ask(installation.dashboard, period, by)
        except GpupinError as error:
            advice = f"{PORT_FORWARD} ({error})"
        else:
            return _with_names(answer, kube, flags["namespace"] or kube.namespace)
    try:
        return read_usage(Dcgm(settings.prometheus_url, settings), period, by)
    except PrometheusError as error:
        raise GpupinError(f"{error}{advice}") from error


def _ask(dashboard: "Dashboard", period: Period, by: "By") -> "UsageAnswer":
    from gpupin.model.reports.usage import UsageAnswer

    query = {"since": timestamp(period.since), "until": timestamp(period.until), "by": by.value}
    return dashboard.get("/internal/usage", UsageAnswer, query, DASHBOARD_TIMEOUT_SECONDS)


def _with_names(answer: "UsageAnswer", kube: "Kube", own_namespace: str) -> "UsageReport":
    from gpupin.model.reports.usage import By, renamed
    from gpupin.sources.kube.aliases import readable_names

    if answer.report is None:
        raise GpupinError(answer.problem)
    if answer.report.by is not By.NAMESPACE:
        return answer.report
    return renamed(answer.report, readable_names(kube, own_namespace).get)
