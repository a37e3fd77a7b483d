"""Medians with their spread, and what a process costs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

Panels = dict[str, dict[str, float]]  # for the chart: percent, by measure and scheduler


def spread(values: Sequence[float], unit: str = "") -> str:
    def short(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    return f"{short(median(values))}{unit} ({short(min(values))} to {short(max(values))})"


def report(name: str, ours: Sequence[float], baseline: Sequence[float], unit: str) -> None:
    """The ratio is taken run by run, since each run has its own baseline beside it."""
    ratios = [a / b for a, b in zip(ours, baseline, strict=True)]
    print(f"| {name} | {spread(ours, unit)} | {spread(baseline, unit)} | {spread(ratios)} |")


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def memory_mb(pid: int, field: str = "VmRSS") -> float:
    """Of gunicorn's master and its worker together. Pages that they share count twice."""
    return sum(int(status[field].split()[0]) for status in _family(pid)) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    stats = (Path(f"/proc/{int(status['Pid'])}/stat").read_text() for status in _family(pid))
    ticks = (stat.rpartition(")")[2].split()[11:13] for stat in stats)  # user and system
    return sum(int(user) + int(system) for user, system in ticks) / os.sysconf("SC_CLK_TCK")


def _family(pid: int) -> Iterator[dict[str, str]]:
    for path in Path("/proc").glob("[0-9]*/status"):
        try:
            status = dict(line.split(":", 1) for line in path.read_text().splitlines())
        except OSError:
            continue
        if pid in (int(status["Pid"]), int(status["PPid"])):
            yield status
