"""`gpupin reclaim`"""

from typing import TYPE_CHECKING, Any

import click

from gpupin.errors import ApiError, PrometheusError
from gpupin.model.formats import keys
from gpupin.model.formats.period import duration, timestamp
from gpupin.model.formats.reclaim import HOW_TO_WRITE_A_LIMIT, Limits, parse_limit
from gpupin.text import quoted
from gpupin_cli import options, output

if TYPE_CHECKING:
    from gpupin_cli.snapshot import Snapshot

COLUMNS: output.Columns = {
    "NAMESPACE": lambda row: row.namespace,
    "POD": lambda row: row.name,
    "USER": lambda row: row.user,
    "GPUS": lambda row: f"{row.gpus:g}",
    "REASON": lambda row: row.reason,
    "LIMIT": lambda row: duration(row.limit_seconds),
    "SINCE": lambda row: row.since and timestamp(row.since),
    "EVICTABLE-FROM": lambda row: timestamp(row.notice_until) if row.notice_until else "no notice",
}
WIDE: output.Columns = {"OWNER": lambda row: row.owner, "NODE": lambda row: row.node}
NO_LIMITS = (
    f"no namespace here has the label {keys.RECLAIM_UNUSED_AFTER} or {keys.RECLAIM_AFTER}. "
    "Try a limit with: gpupin reclaim -A --unused-after 2h"
)


def _limit(ctx: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is not None and parse_limit(text) is None:
        raise click.BadParameter(f"{quoted(text)} is no limit; {HOW_TO_WRITE_A_LIMIT}")
    return parse_limit(text or "")


@click.command()
@options.option("--unused-after", callback=_limit, help="Try this limit on unused GPUs, as 2h.")
@options.option("--after", callback=_limit, help="Try this limit on run time, as 72h.")
@options.view
def reclaim(
    unused_after: float | None, after: float | None, all_namespaces: bool, **flags: Any
) -> None:
    """Show the pods that have notice of reclaim, or would get it. It changes nothing."""
    from gpupin.model.reports.reclaim import reclaim_rows, unused_seconds, with_notice
    from gpupin.model.waiting.reclaim import overtime_pods, unused_pods
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags)
    ledger, view, find = snapshot.ledger, snapshot.view, snapshot.telemetry.find_unused
    limits = {
        name: Limits(unused_after or own.unused_after, after or own.after)
        for name, own in _labelled_limits(snapshot, all_namespaces).items()
    }
    overdue = [each for each in with_notice(ledger) if each.pod.namespace in limits]
    overdue += overtime_pods(ledger, limits, view.now)
    seconds = {}
    try:
        overdue += unused_pods(ledger, limits, view.now, find)
        seconds = unused_seconds(view, overdue, find)
    except PrometheusError as error:
        snapshot.notes.append(f"unused pods may be missing: {snapshot.with_advice(str(error))}")
    rows = list(reclaim_rows(view, {each.key: each for each in overdue}.values(), seconds))
    gpus = round(sum({(row.namespace, row.name): row.gpus for row in rows}.values()), 3)
    has_limits = any(each.unused_after or each.after for each in limits.values())
    output.show(
        {"pods": rows, "gpus": gpus},
        rows,
        COLUMNS,
        wide=WIDE,
        output=flags["output"],
        notes=[*snapshot.notes, *([] if has_limits else [NO_LIMITS])],
        when_empty="No pod is known to be past a limit.",
    )
    if rows and flags["output"] in (None, "wide"):
        click.echo(f"\nThat would free {gpus:g} GPU{'s' * (gpus != 1)}, if other pods wait.")


def _labelled_limits(snapshot: "Snapshot", all_namespaces: bool) -> dict[str, Limits]:
    """Of the namespaces that are asked about."""
    from gpupin.sources.objects.reclaim import limits_by_namespace, limits_in

    kube, own = snapshot.kube, snapshot.namespace
    try:
        found = limits_by_namespace(kube) if all_namespaces else {own: limits_in(kube, own)}
    except ApiError as error:
        if not error.forbidden_or_absent:
            raise
        snapshot.notes.append(f"you may not read the namespaces' limits, so only {own} is shown")
        found = {own: Limits()}
    exempt = snapshot.installation.exempt_namespaces
    return {name: limits for name, limits in found.items() if name not in exempt}
