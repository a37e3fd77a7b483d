"""GPU-hours over a period, by any of namespace, user, GPU, model and node."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec import UNSET, UnsetType, field
from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model.cluster.card_models import is_model
from gpupin.model.formats.period import duration, timestamp
from gpupin.model.reports.view import Row
from gpupin.model.usage.billing import Use
from gpupin.text import quoted

DIGITS = 4  # of an hour, so a third of a second
MAX_GAPS_NAMED = 3


# For each word of `--by`: the labels of the metrics, and so the fields that a row has.
_LABELS = {
    "namespace": ("namespace",),
    "user": ("user",),
    "gpu": ("uuid", "node", "model"),
    "model": ("model",),
    "node": ("node",),
}
OF_PODS = ("namespace", "user")  # outside use has neither, and not everyone may see them


def labels_for(by: str) -> tuple[str, ...]:
    words = [word.strip().lower() for word in by.split(",")]
    if unknown := [word for word in words if word not in _LABELS]:
        raise GpupinError(
            f"--by {quoted(unknown[0])} is not one of: {', '.join(_LABELS)}. "
            "Combine them with commas, as in namespace,model"
        )
    return tuple(dict.fromkeys(label for word in words for label in _LABELS[word]))


def including(by: str, *words: str) -> str:
    """A grouping that is fine enough to filter by these too."""
    return ",".join([by, *(word for word in words if word not in labels_for(by))])


class UsageRow(Row, kw_only=True):
    # Null where it is not known, or the viewer may not see it.
    namespace: str | UnsetType | None = UNSET
    user: str | UnsetType | None = UNSET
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
    by: str  # as for `--by`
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

    @property
    def has_record(self) -> bool:
        return self.gap_seconds < self.until - self.since


class UsageAnswer(Row):
    """The dashboard's to the command. An error status would say that the dashboard has failed."""

    report: UsageReport | None = None
    problem: str | None = None
    has_names: bool = False  # otherwise aliases stand for namespaces, and pods' UIDs for users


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


def regrouped(report: UsageReport, by: str, only: Mapping[str, str] = {}) -> UsageReport:
    """The rows whose fields have these values, added up to a grouping that may be coarser."""
    labels, groups = labels_for(by), defaultdict(list)
    for row in report.usage:
        if all(_matches(label, text, getattr(row, label)) for label, text in only.items()):
            groups[row.foreign, tuple(getattr(row, label) for label in labels)].append(row)
    rows = (
        replace(total_of(same, **dict(zip(labels, values, strict=True))), foreign=foreign)
        for (foreign, values), same in groups.items()
    )
    return replace(report, by=by, usage=in_order(rows))


def _matches(label: str, text: str, value: str | None) -> bool:
    return is_model(text, value) if label == "model" else value == text


def renamed(
    report: UsageReport,
    namespace_of: Callable[[str], str | None],
    user_of: Callable[[str, str], str | None],
) -> UsageReport:
    """Each namespace and user under the name given for it. Those with none are added up.

    `user_of` takes a row's namespace and user as they are now. A report by user has both.
    """

    def with_names(row: UsageRow) -> UsageRow:
        namespace, user = row.namespace, row.user
        if isinstance(user, str):
            user = user_of(namespace, user) if isinstance(namespace, str) else None
        if isinstance(namespace, str):
            namespace = namespace_of(namespace)
        return replace(row, namespace=namespace, user=user)

    return regrouped(replace(report, usage=list(map(with_names, report.usage))), report.by)


def visible_to(report: UsageReport, may_see: Callable[[str], bool]) -> UsageReport:
    return renamed(
        report,
        lambda namespace: namespace if may_see(namespace) else None,
        lambda namespace, user: user if may_see(namespace) else None,
    )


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
