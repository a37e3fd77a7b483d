"""`make bench`. docs/performance.md has the method and the figures."""

import sys
from functools import partial
from pathlib import Path

import click

from benchmarks import admission, churn, placement, relay, scale, scheduling

IN_THE_TABLE = ("scheduling", "admission", "scale")
PARTS = (*IN_THE_TABLE, "placement", "relay", "churn")


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True)
@click.option("--tiny", is_flag=True, help="Only see that it runs; the figures mean nothing.")
@click.option("--chart", type=Path, help="Write the placement chart here, as SVG.")
def main(parts: tuple[str, ...], runs: int, tiny: bool, chart: Path | None) -> None:
    """Run some of the benchmarks, or all. Each figure is a median, with its lowest and highest."""
    chosen = [part for part in PARTS if part in parts or not parts]
    if chosen[0] in IN_THE_TABLE:
        print("| Measure | gpupin | Baseline | Ratio | Aim |\n|---|---|---|---|---|")
    runners = (
        scheduling.run,
        admission.run,
        scale.run,
        partial(placement.run, chart=chart),
        relay.run,
        churn.run,
    )
    for part in chosen:
        runners[PARTS.index(part)](runs, tiny)
        sys.stdout.flush()


main()
