"""`gpupin verify`"""

import signal
from typing import Any

import click

from gpupin.errors import GpupinError
from gpupin_cli import options, output
from gpupin_cli.verify import CheckName


@click.command()
@options.option("--node", help="By default, the node with the most free GPUs.")
@options.option(
    "--check",
    type=options.Values(CheckName),
    multiple=True,
    help="Run only this check. Repeatable.",
)
@options.option(
    "--timeout-seconds",
    type=options.SECONDS,
    default=180,
    help="How long to wait for a pod to start, or for load to show.",
)
@options.option("--dry-run", is_flag=True, help="Only say what would be done.")
@options.combine(options.output, options.cluster, options.install_namespace)
@options.admission_and_ledger
def verify(**flags: Any) -> None:
    """Start short pods on free GPUs, and check that each sees what it was promised.

    It evicts nobody, and cleans up after itself. Exits with 1 if a check fails, or if no GPU
    could be tried.
    """
    from gpupin_cli.verify.report import as_text, proves_nothing, report_of
    from gpupin_cli.verify.results import Verdict
    from gpupin_cli.verify.run import Verification

    for number in (signal.SIGTERM, signal.SIGHUP):  # these then clean up as Ctrl-C does
        signal.signal(number, signal.default_int_handler)
    verification = Verification(flags)
    verification.announce()
    if flags["dry_run"]:
        return
    results = verification.run()
    report = report_of(verification.site, results, verification.driver)
    if not output.print_document(report, flags["output"]):
        click.echo(as_text(report))
    if any(result.verdict is Verdict.FAILED for result in results):
        raise SystemExit(1)
    if proves_nothing(results):
        raise GpupinError("no GPU was tried, so nothing is proven. See: gpupin gpus")
