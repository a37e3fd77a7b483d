"""`gpupin doctor`"""

from collections import Counter
from contextlib import suppress
from typing import Any

import click

from gpupin.errors import ApiError
from gpupin.text import printable
from gpupin_cli import options, output

COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@options.option("-n", "--namespace", help="Where to try a pin, as a dry run.")
@options.option("--values", is_flag=True, help="Only print the chart's values that fit.")
@options.output
@options.cluster
@options.install_namespace
@options.admission_and_ledger
@options.idle
def doctor(**flags: Any) -> None:
    """Check an installation, or a cluster before installing.

    Exits with 1 if a check fails. It changes nothing.
    """
    from gpupin_cli.doctor import examine
    from gpupin_cli.doctor.values import as_yaml
    from gpupin_cli.snapshot import Snapshot

    snapshot = Snapshot(flags, in_full=True)
    if flags["values"]:
        click.echo(as_yaml(snapshot), nl=False)
        return
    results = list(examine(snapshot))
    levels = Counter(result.level for result in results)
    if not output.print_document({"results": results}, flags["output"]):
        for result in results:
            level = output.paint(result.level.ljust(5), COLOURS[result.level])
            click.echo(f"{level} {printable(result.finding)}")
            if result.remedy:
                click.echo(f"      {printable(result.remedy)}")
        if snapshot.may_list_pods and not snapshot.installation.exists:
            with suppress(ApiError):  # the findings say already what may not be read
                click.echo(f"\nThese values fit this cluster:\n{as_yaml(snapshot)}", nl=False)
        click.echo(f"\n{levels['ok']} ok, {levels['warn']} warn, {levels['fail']} fail")
    if levels["fail"]:
        raise SystemExit(1)
