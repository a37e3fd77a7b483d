"""A row per Kueue ClusterQueue."""

from msgspec import field

from gpupin.model.reports.view import Row


class Quota(Row):
    quota: int = 0
    used: int = 0  # borrowed included
    borrowed: int = 0


class QueueRow(Row):
    name: str
    cohort: str | None
    strategy: str
    admitted: int
    pending: int
    reserving: int  # includes the admitted
    resources: dict[str, Quota]  # GPU resources, summed over flavors
    stopped: str | None = None  # why it admits nothing
    flavors: dict[str, dict[str, Quota]] = field(default_factory=dict)  # `resources`, by flavor
