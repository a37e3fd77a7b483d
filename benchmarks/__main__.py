"""`make bench`. docs/performance.md has the method and the figures."""

import sys
from collections.abc import Callable
from pathlib import Path

import click

from benchmarks import (
    admission,
    churn,
    long_queue,
    placement,
    preemption,
    readers,
    relay,
    reservations,
    scale,
    scheduling,
    trace,
    waiting,
)
from benchmarks.chart import bar_chart
from benchmarks.figures import Panels
from benchmarks.trace.data import WHERE
from gpupin.errors import GpupinError

IN_THE_TABLE = ("scheduling", "reservations", "admission", "scale", "queue", "readers")
ON_THE_TRACE = ("trace", "waiting")
PARTS = (*IN_THE_TABLE, "placement", *ON_THE_TRACE, "preemption", "relay", "churn")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True)
@click.option("--tiny", is_flag=True, help="Only see that it runs; the figures mean nothing.")
@click.option(
    "--trace-folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help=f"Alibaba's trace: {WHERE}.",
)
@click.option("--chart", type=Path, help="Write the chart of placement and trace here, as SVG.")
def main(
    parts: tuple[str, ...], runs: int, tiny: bool, trace_folder: Path | None, chart: Path | None
) -> None:
    """Run some of the benchmarks, or all. Each figure is a median, with its lowest and highest."""
    if not trace_folder and (part := next((p for p in parts if p in ON_THE_TRACE), None)):
        raise click.UsageError(f"{part} needs --trace-folder. Get it from {WHERE}")
    chosen = [part for part in PARTS if part in parts or not parts]
    panels: Panels = {}

    def on_the_trace(run: Callable[[int, bool, Path], Panels | None]) -> None:
        if trace_folder:
            panels.update(run(runs, tiny, trace_folder) or {})
        else:
            print("\nAlibaba's trace is left out. To run it, pass --trace-folder.")

    runners: dict[str, Callable[[], None]] = {
        "scheduling": lambda: scheduling.run(runs, tiny),
        "reservations": lambda: reservations.run(runs, tiny),
        "admission": lambda: admission.run(runs, tiny),
        "scale": lambda: scale.run(runs, tiny),
        "queue": lambda: long_queue.run(runs, tiny),
        "readers": lambda: readers.run(runs, tiny),
        "placement": lambda: panels.update(placement.run(runs, tiny)),
        "trace": lambda: on_the_trace(trace.run),
        "waiting": lambda: on_the_trace(waiting.run),
        "preemption": lambda: preemption.run(tiny),
        "relay": lambda: relay.run(runs, tiny),
        "churn": lambda: churn.run(runs, tiny),
    }
    if chosen[0] in IN_THE_TABLE:
        print("| Measure | gpupin | Baseline | Ratio |\n|---|---|---|---|")
    for part in chosen:
        try:
            runners[part]()
        except GpupinError as error:
            raise click.ClickException(f"{part}: {error}") from error
        sys.stdout.flush()
    if chart:
        chart.write_text(bar_chart(panels))


main()
