"""GPU-hours over a period, by namespace, GPU, model or node."""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum

from msgspec import UNSET, UnsetType, field
from msgspec.structs import replace

from gpupin.model.formats.period import duration, timestamp
from gpupin.model.reports.view import Row
from gpupin.model.usage.charges import Use

DIGITS = 4  # of an hour, so a third of a second
MAX_GAPS_NAMED = 3


class By(StrEnum):
    NAMESPACE = "namespace"
    GPU = "gpu"
    MODEL = "model"
    NODE = "node"

    @property
    def labels(self) -> tuple[str, ...]:
        """Of the metrics, and so the fields that a row has."""
        return ("uuid", "node", "model") if self is By.GPU else (self.value,)


class UsageRow(Row, kw_only=True):
    # Null where it is not known, or the viewer may not see it.
    namespace: str | UnsetType | None = UNSET
    uuid: str | UnsetType | None = UNSET
    node: str | UnsetType | None = UNSET
    model: str | UnsetType | None = UNSET
    foreign: bool  # outside use
    held_hours: float  # the sum of the next three
    used_hours: float
    idle_hours: float
    unmeasured_hours: float  # held, with no reading that says how much of it was used
    borrowed_hours: float = 0  # the part of the held hours that reservations lent


class ReservationUsage(Row):
    """The GPU-hours of one reservation while it was Active."""

    name: str
    reserved_hours: float  # the sum of the next four
    owner_hours: float
    borrowed_hours: float
    other_hours: float  # pods that were there before, and outside use
    unused_hours: float


class Gap(Row):
    """A time of which Prometheus has no record. It is in no row."""

    since: float
    until: float


class UsageReport(Row):
    by: By
    since: float
    until: float
    step_seconds: float
    usage: list[UsageRow]
    gaps: list[Gap]
    notes: list[str]
    reservations: list[ReservationUsage] = field(default_factory=list)

    @property
    def gap_seconds(self) -> float:
        return _seconds_in(self.gaps)


class UsageAnswer(Row):
    """The dashboard's to the command. An error status would say that the dashboard has failed."""

    report: UsageReport | None = None
    problem: str | None = None


def usage_row(
    held: float,
    used: float,
    unmeasured: float,
    borrowed: float = 0,
    *,
    foreign: bool,
    **labels: str | None,
) -> UsageRow:
    return UsageRow(
        **labels,
        foreign=foreign,
        held_hours=round(held, DIGITS),
        used_hours=round(used, DIGITS),
        idle_hours=round(max(0, held - used - unmeasured), DIGITS),
        unmeasured_hours=round(unmeasured, DIGITS),
        borrowed_hours=round(borrowed, DIGITS),
    )


def reservation_usage(name: str, hours: Mapping[str, float]) -> ReservationUsage:
    """`hours` is by `Use`."""
    owners, borrowers, others, unused = (round(hours.get(use, 0), DIGITS) for use in Use)
    return ReservationUsage(
        name=name,
        reserved_hours=round(sum(hours.values()), DIGITS),
        owner_hours=owners,
        borrowed_hours=borrowers,
        other_hours=others,
        unused_hours=unused,
    )


def total_of(rows: Iterable[UsageRow], **labels: str | None) -> UsageRow:
    figures = [
        (row.held_hours, row.used_hours, row.unmeasured_hours, row.borrowed_hours) for row in rows
    ]
    held, used, unmeasured, borrowed = (sum(each[at] for each in figures) for at in range(4))
    return usage_row(held, used, unmeasured, borrowed, foreign=False, **labels)


def in_order(rows: Iterable[UsageRow]) -> list[UsageRow]:
    """The largest first, and outside use after the pods."""
    return sorted(rows, key=lambda row: (row.foreign, -row.held_hours, repr(row)))


def renamed(report: UsageReport, name_of: Callable[[str], str | None]) -> UsageReport:
    """Each namespace under the name given for it. Those with none share one row."""
    rows, hidden = [], []
    for row in report.usage:
        if not row.namespace and (row.foreign or row.namespace is UNSET):
            rows.append(row)
        elif name := row.namespace and name_of(row.namespace):
            rows.append(replace(row, namespace=name))
        else:
            hidden.append(row)
    others = [total_of(hidden, namespace=None)] if hidden else []
    return replace(report, usage=in_order(rows + others))


def visible_to(report: UsageReport, may_see: Callable[[str], bool]) -> UsageReport:
    return renamed(report, lambda namespace: namespace if may_see(namespace) else None)


def gap_note(gaps: list[Gap], period_seconds: float) -> str:
    longest = sorted(gaps, key=lambda gap: gap.since - gap.until)[:MAX_GAPS_NAMED]
    named = [f"{timestamp(g.since)} to {timestamp(g.until)}" for g in gaps if g in longest]
    more = f", and {len(gaps) - len(named)} more" if len(gaps) > len(named) else ""
    return (
        f"Prometheus has no record of {duration(_seconds_in(gaps))} of these "
        f"{duration(period_seconds)}, which no row counts: {', '.join(named)}{more}"
    )


def _seconds_in(gaps: list[Gap]) -> float:
    return sum(gap.until - gap.since for gap in gaps)
