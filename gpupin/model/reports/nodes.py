"""A row per node and resource. Figures are in units of the resource: replicas, if it has them."""

from collections.abc import Iterator

from gpupin.model.account import Account, Tally
from gpupin.model.reports.view import Row, View


class NodeRow(Row):
    name: str
    resource: str
    model: str | None
    total: int
    counted: int
    pinned: int
    withheld: int  # cordoned or reserved
    lost: int
    foreign: int
    free: int
    measured: bool
    reading_age_seconds: float | None
    closed: str | None  # why it takes no counts, whatever is idle
    unavailable: str | None  # why an ordinary GPU pod is not scheduled here


def node_rows(view: View) -> Iterator[NodeRow]:
    kept = view.kept()
    for account in view.accounts():
        for resource, tally in sorted(account.tallies.items()):
            yield _row(view, account, tally, (account.node.name, resource) in kept)


def _row(view: View, account: Account, tally: Tally, kept: bool) -> NodeRow:
    node, pool = account.node, tally.pool
    readings = view.readings(node.name)
    sampled = [readings[d.series].sampled_at for d in pool.devices if d.series in readings]
    models = sorted({device.model for device in pool.devices if device.model})
    present = [use for use in tally.uses if not use.device.lost]
    closed = "has a pinned, reserved or cordoned GPU" if tally.closed else None
    return NodeRow(
        name=node.name,
        resource=pool.resource,
        model=" + ".join(models) or node.product,
        total=pool.size * pool.replicas,
        counted=tally.requested,
        pinned=sum(bool(use.pins) for use in present) * pool.replicas,
        withheld=sum(use.withheld and not use.pins for use in present) * pool.replicas,
        lost=(len(tally.uses) - len(present)) * pool.replicas,
        foreign=0 if pool.time_shared else tally.foreign,
        free=0 if kept else tally.free,
        measured=tally.measured,
        reading_age_seconds=round(max(0, view.now - min(sampled)), 1) if sampled else None,
        closed=closed or ("kept for a waiting pin" if kept else None),
        unavailable=node.unavailable,
    )
