"""A contest in which reservations are kept by the real code."""

from datetime import UTC, datetime

from gpupin.model.formats import keys
from gpupin.sources.objects.reservations import RESERVATIONS
from scheduler_ext.reservations import ReservationKeeper
from tests.eviction.api import as_time, follow_reservations
from tests.eviction.contest import Contest

MONDAY = datetime(2027, 1, 11, tzinfo=UTC).timestamp()
HOUR = 3600
BORROWS = {keys.BORROW: "true"}
OWNER = {"namespace": "vision"}
RESERVED = "had nvidia.com/gpu that are reserved for other namespaces, and too few besides"


class Campus(Contest):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.now = MONDAY
        self.api.object_watches.append(follow_reservations(self.ledger.directory))

    def reserve(self, name="lab", *, start=None, end=None, **spec):
        """`start` and `end` are in seconds from now. Gives the status."""
        times = {"start": start, "end": end}
        spec |= {key: as_time(self.now + at) for key, at in times.items() if at is not None}
        self.api.reserve(name, {"namespaces": ["vision"]} | spec)
        self.wait(1)
        return self.status(name)

    def unreserve(self, name="lab"):
        self.api.write(f"{RESERVATIONS}/{name}", None)

    def status(self, name="lab"):
        self.review()
        return self.ledger.directory.reservations.by_name[name].status

    def review(self):
        ReservationKeeper(self._kube, self.ledger, self).run()

    def preempt(self, after=1):
        self.wait(after)
        self.review()
        return super().preempt(after=0)

    def uuids(self, *positions, node="n"):
        return [self.machines[node].uuids[at] for at in positions]

    def borrow(self, name, *positions, of="lab", **fields):
        self.occupy(name, *positions, annotations={keys.BORROWED: of}, **fields)

    def owner_waits(self, name="owner", priority=0, offered=(), **fields):
        return self.refused(name, offered, priority, **OWNER, **fields)

    def gets(self, node="n", **fields):
        """The positions of the devices that a new pod would get."""
        outcome = self.allocate(node, **fields)
        return sorted(
            self.machines[node].uuids.index(u) for c in outcome.containers for u in c.uuids
        )
