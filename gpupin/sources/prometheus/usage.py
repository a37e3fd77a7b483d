"""Adds up the extenders' metrics in Prometheus to GPU-hours.

Each scrape of an extender is a whole picture of the cluster. So the mean of all scrapes in a short
window is right however many extenders there were, and however often they were scraped. A window
with no scrape is a gap. No query uses Prometheus' lookback, which would fill five minutes of one.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import msgspec

from gpupin.background import paced
from gpupin.errors import GpupinError, PrometheusError
from gpupin.model.formats.period import DAY, HOUR, MINUTE, Period, duration
from gpupin.model.reports.usage import (
    OF_PODS,
    Gap,
    UsageReport,
    gap_note,
    in_order,
    labels_for,
    reservation_usage,
    usage_row,
)
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.series import Sample
from gpupin.text import quoted

T = TypeVar("T")

HELD, FOREIGN = "gpupin_gpu_held", "gpupin_gpu_foreign"
USED, UNMEASURED = "gpupin_gpu_used", "gpupin_gpu_unmeasured"
BORROWED, RESERVED = "gpupin_gpu_borrowed", "gpupin_reserved_gpus"
GPUS = "gpupin_gpus"  # is in every scrape that has the others, also when nothing is held

# Each divides a day, so that periods which meet at midnight share no step and leave none out.
STEPS = (
    *(1, 2, 5, 10, 15, 30),
    *(n * MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12, 24)),
)
# A point is one series at one step. Prometheus refuses a query that holds 50 million samples.
POINTS_PER_QUERY = 500_000
POINTS_PER_REPORT = 10_000_000
MIN_SERIES = 50  # so a query has at most 10,000 steps, within the limit of Mimir and Thanos
PROBES = 50
USUAL_SCRAPE_SECONDS = 30
# The scrape interval is found by counting the scrapes within this time, up to so many times.
LOOK_SECONDS = 5 * MINUTE
MAX_LOOKS = 10_000

NOT_SCRAPED = (
    "Prometheus has no {metric} series in this period. After an install the first come within "
    "minutes. Otherwise it must scrape the extender: "
    "set the chart's monitoring.enabled, and check --prometheus-selector"
)
SEVERAL_CLUSTERS = (
    "Prometheus seems to hold several clusters, so these figures are their mean; "
    "choose one with --prometheus-selector, or the chart's prometheus.selector"
)


class _Samples(msgspec.Struct):
    values: list[tuple[float, str]]


class _Plan(NamedTuple):
    """At each step, the mean over the window before it stands for the whole step."""

    window: int
    step: int
    steps_per_query: int

    def batches(self, period: Period) -> Iterator[Period]:
        length = self.step * self.steps_per_query
        for since in range(int(period.since), int(period.until), length):
            yield Period(since, min(since + length, period.until))


class _Group(NamedTuple):
    foreign: bool
    labels: tuple[str | None, ...]


def read_usage(dcgm: Dcgm, asked: Period, by: str) -> UsageReport:
    names, queries = labels_for(by), _Queries(dcgm)
    plan = queries.plan(asked)
    period = Period(*(moment // plan.step * plan.step for moment in asked))
    if not period.seconds:
        raise GpupinError(f"this period is shorter than one step of {duration(plan.step)}")

    hours: dict[str, dict[_Group, float]] = defaultdict(lambda: defaultdict(float))
    reserved: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    recorded: set[float] = set()
    for batch in plan.batches(period):
        if steps := queries.recorded_steps(plan, batch):
            recorded |= steps
            for metric in (HELD, FOREIGN, USED, UNMEASURED, BORROWED):
                for labels, amount in queries.hours(metric, names, plan, batch):
                    hours[metric][_group(labels, names)] += amount
            for labels, amount in queries.hours(RESERVED, ("reservation", "use"), plan, batch):
                reserved[labels.get("reservation", "")][labels.get("use", "")] += amount

    rows = (
        usage_row(
            held,
            hours[USED].get(group, 0),
            hours[UNMEASURED].get(group, 0),
            hours[BORROWED].get(group, 0),
            foreign=group.foreign,
            **dict(zip(names, group.labels, strict=True)),
        )
        for group, held in paced((hours[HELD] | hours[FOREIGN]).items())
    )
    gaps = _gaps(period, plan.step, recorded)
    notes = list(queries.warnings.values())
    if queries.sees_several_clusters(period):
        notes.append(SEVERAL_CLUSTERS)
    if not recorded:
        notes.append(NOT_SCRAPED.format(metric=dcgm.metrics.selector(GPUS)))
    elif gaps:
        notes.append(gap_note(gaps, period.seconds))
    if plan.step > plan.window:
        notes.append(
            f"these are estimates from one sample every {duration(plan.step)}, "
            "since the period is long for so many GPUs; a shorter one is sampled more often"
        )
    return UsageReport(
        by=by,
        since=period.since,
        until=period.until,
        step_seconds=plan.step,
        usage=in_order(rows),
        gaps=gaps,
        notes=notes,
        reservations=[reservation_usage(name, reserved[name]) for name in sorted(reserved)],
    )


class _Queries:
    def __init__(self, dcgm: Dcgm) -> None:
        self.warnings: dict[str, str] = {}
        self._prometheus, self._selector = dcgm.prometheus, dcgm.metrics.selector

    def plan(self, period: Period) -> _Plan:
        """From a few looks at how often the extenders were scraped, and how much was held."""
        # Half as long again as the time between two scrapes, so that a late one makes no gap.
        window = _round_up(1.5 * self._scrape_interval(period))
        series = max(MIN_SERIES, self._most(f"count({self._selector(HELD)})", period))
        step = _round_up(max(window, period.seconds * series / POINTS_PER_REPORT))
        window = max(window, min(step, MINUTE))  # sampling saves nothing below that
        return _Plan(window, step, max(1, POINTS_PER_QUERY // series))

    def sees_several_clusters(self, period: Period) -> bool:
        """Extenders of one cluster disagree about its size only for a moment, if at all."""
        sizes = f'count(count_values("gpus", {self._selector(GPUS)}))'
        usually = f"quantile_over_time(0.9, {sizes}{_probes(period)}) >= 2"
        return bool(self._ask(usually, period, Sample))

    def recorded_steps(self, plan: _Plan, batch: Period) -> set[float]:
        # Not `_range`, since VictoriaMetrics counts the steps from the start of the range.
        promql = f"({self._scrapes(plan)})[{round(batch.seconds)}s:{plan.step}s]"
        steps = (at for found in self._ask(promql, batch, _Samples) for at, _ in found.values)
        return {at for at in steps if at > batch.since}

    def hours(
        self, metric: str, by: tuple[str, ...], plan: _Plan, batch: Period
    ) -> Iterator[tuple[dict[str, str], float]]:
        # Unless the scrape honours our labels, `namespace` is gpupin's own and ours has moved.
        labels = ", ".join(["foreign", *by, *(f"exported_{name}" for name in by)])
        total = f"sum_over_time({self._selector(metric)}[{_range(plan.window)}])"
        mean = f"sum by ({labels}) ({total}) / scalar({self._scrapes(plan)}) >= 0"
        promql = f"sum_over_time(({mean})[{_range(batch.seconds)}:{plan.step}s])"
        for sample in self._ask(promql, batch, Sample):
            yield sample.metric, float(sample.value[1]) * plan.step / HOUR

    def _scrape_interval(self, period: Period) -> float:
        """The longest in the period, or the time with it would look like one gap after another."""
        return max(self._shortest_interval(period), self._longest_lasting_interval(period))

    def _shortest_interval(self, period: Period) -> float:
        """At most this. Frequent scrapes show in the short range, even if they began just now."""
        for seconds in (5, LOOK_SECONDS):
            if (scrapes := self._most(self._scrapes_within(seconds), period)) > 1:
                return seconds / (scrapes - 1)
        return USUAL_SCRAPE_SECONDS

    def _longest_lasting_interval(self, period: Period) -> float:
        """It must show in three looks in a row, since an outage thins out two at most."""
        every = max(LOOK_SECONDS, math.ceil(period.seconds / MAX_LOOKS))
        if period.seconds < 3 * every:
            return 0
        promql = f"({self._scrapes_within(LOOK_SECONDS)})[{round(period.seconds)}s:{every}s]"
        looks = [look for found in self._ask(promql, period, _Samples) for look in found.values]
        triples = zip(looks, looks[1:], looks[2:], strict=False)
        in_a_row = (each for each in triples if each[2][0] - each[0][0] < 2.5 * every)
        fewest = min((max(float(n) for _, n in each) for each in in_a_row), default=math.inf)
        return LOOK_SECONDS / max(1, fewest - 1)

    def _scrapes_within(self, seconds: int) -> str:
        return f"max(count_over_time({self._selector(GPUS)}[{seconds}s]))"

    def _scrapes(self, plan: _Plan) -> str:
        return f"sum(count_over_time({self._selector(GPUS)}[{_range(plan.window)}]))"

    def _most(self, promql: str, period: Period) -> int:
        """The highest value at the period's end, and at a few times within it."""
        highest = f"max(max_over_time(({promql}){_probes(period)}))"
        found = (self._ask(each, period, Sample) for each in (promql, highest))
        return max((int(float(s.value[1])) for samples in found for s in samples), default=0)

    def _ask(self, promql: str, period: Period, kind: type[T]) -> list[T]:
        answer = self._prometheus.query(promql, at=period.until)
        if answer.warnings:
            self.warnings["partial"] = (
                "Prometheus gave a partial answer, so these figures may be too low: "
                + quoted(answer.warnings[0], 200)
            )
        try:
            return [msgspec.json.decode(each, type=kind) for each in paced(answer.series)]
        except msgspec.ValidationError as error:
            raise PrometheusError(f"cannot read the answer of Prometheus: {error}") from error


def _group(labels: dict[str, str], names: tuple[str, ...]) -> _Group:
    foreign = "foreign" in labels
    values = (
        None if foreign and name in OF_PODS else labels.get(f"exported_{name}") or labels.get(name)
        for name in names
    )
    return _Group(foreign, tuple(values))


def _gaps(period: Period, step: int, recorded: set[float]) -> list[Gap]:
    gaps: list[Gap] = []
    covered_until = period.since
    for end in [*sorted(recorded), period.until + step]:
        if end - step > covered_until:
            gaps.append(Gap(since=covered_until, until=end - step))
        covered_until = end
    return gaps


def _round_up(seconds: float) -> int:
    return next((step for step in STEPS if step >= seconds), DAY)


def _probes(period: Period) -> str:
    every = math.ceil(period.seconds / PROBES)
    return f"[{PROBES * every}s:{every}s]"


def _range(seconds: float) -> str:
    """Prometheus 2 includes a range's start, and 3 does not. This leaves it out in both."""
    return f"{round(seconds * 1000) - 1}ms"
