"""Three weeks of reservations, pods and failovers. Quiet hours are skipped. `oracle.py` judges."""

import random

from gpupin.model.formats import keys
from gpupin.sources.objects.reservations import RESERVATIONS
from sandbox.pods import pod
from tests.builders import gpus
from tests.eviction.api import as_time, is_ending
from tests.eviction.cluster import Cluster
from tests.eviction.conftest import nothing_is_skipped  # noqa: F401
from tests.reservations.campus import BORROWS, HOUR, MONDAY
from tests.reservations.oracle import DAY, Oracle, notice_of, period_of
from tests.simulation import seeds

OWNERS = {"lab": "vision", "class": "students"}


class Weeks:
    def __init__(self, seed):
        setup = random.Random(f"setup {seed}")
        machines = [gpus("a", 4), gpus("b", 2), gpus("c", 2)]
        modes = [keys.EXACT_MODE, keys.EXACT_MODE, setup.choice(keys.RELAY_MODES)]
        self.cluster = Cluster(seed, modes, machines, [], setup.random() < 0.7, now=MONDAY)
        self.sim, self.api, self.choose = (
            self.cluster.sim,
            self.cluster.api,
            self.cluster.sim.random,
        )
        self.oracle, self.specs, self._ends_at = Oracle(self.cluster), {}, {}

    def run(self):
        for name in OWNERS:
            self._reserve(name)
        while self.sim.now < MONDAY + 21 * DAY:
            for _ in range(4):  # so that an owner seldom finds a GPU idle
                self._new_pod("team")
            for _ in range(self.choose.randint(2, 6)):
                self.sim.at(self.sim.now + self.choose.uniform(5, 25), self._something_happens)
            self.sim.run(45)
            while any(map(is_ending, self.api.pods.values())) or not self.cluster.leader:
                self.sim.run(15)
            self._skip()
        return self

    def _reserve(self, name):
        """The first has devices of the first two nodes, and the second may have the third whole."""
        choose, nodes = self.choose, self.cluster.nodes
        uuids = nodes["a"].machine.uuids + nodes["b"].machine.uuids
        which = [{"count": choose.randint(1, 2)}, {"nodes": ["c"]}]
        if name == "lab":
            which = [{"count": choose.randint(1, 4)}, {"devices": choose.sample(uuids, 3)}]
        start = self.sim.now // HOUR * HOUR + choose.choice([0, 3 * HOUR, DAY])
        when = [
            {"start": as_time(start), "end": as_time(start + choose.randint(4, 12) * DAY)},
            {
                "repeat": {
                    "schedule": f"0 {choose.randrange(24)} * * *",
                    "duration": f"{choose.choice([3, 20])}h",
                }
            },
        ]
        spec = {"namespaces": [OWNERS[name]], "lend": choose.random() < 0.8, "notice": "1h"}
        self.specs[name] = spec | choose.choice(which) | choose.choice(when)
        self.sim.note(f"{name}: {self.specs[name]}")
        self.api.reserve(name, self.specs[name])

    def _something_happens(self):
        choose, draw = self.choose, self.choose.random()
        if draw < 0.75:
            self._new_pod(choose.choice([*OWNERS.values(), *OWNERS.values(), "team"]))
        elif draw < 0.9 and self.api.pods:
            self._finish(choose.choice(list(self.api.pods)))
        elif draw < 0.94:
            self._reserve(choose.choice(list(OWNERS)))
        elif draw < 0.96 and self.specs:
            self.sim.note(f"{(name := self.specs.popitem()[0])} is deleted")
            self.api.write(f"{RESERVATIONS}/{name}", None)
        else:
            self.cluster.kill_leader()

    def _new_pod(self, namespace):
        choose = self.choose
        wants = {"gpus": choose.choice([1, 1, 2])}
        if choose.random() < 0.15:
            wants = {"pin": choose.choice(self.cluster.nodes[choose.choice("ab")].machine.uuids)}
        fields = {
            "priority": choose.choice([0, 0, 0, 100]),
            "terminationGracePeriodSeconds": choose.choice([0, 5, 5, 30]),
        }
        if choose.random() < 0.2:
            fields["activeDeadlineSeconds"] = choose.choice([600, 2 * HOUR])
        annotations = dict(BORROWS) if choose.random() < 0.6 else None
        if name := self.cluster.create(
            namespace, pod(annotations=annotations, **wants, **fields), namespace
        ):
            self.sim.note(f"{name}: {wants} {fields} {annotations}")
            self._ends_at[name] = self.sim.now + fields.get(
                "activeDeadlineSeconds", choose.uniform(0, (6 if namespace == "team" else 1) * DAY)
            )

    def _finish(self, name):
        self.sim.note(f"{name} finishes")
        self.api.delete(name, 0)

    def _skip(self):
        """Mostly to just before something is due."""
        now = self.sim.now
        later = now + self.choose.choice([0, 0, 0, 4 * DAY])
        periods = ((*period_of(spec, later), notice_of(spec)) for spec in self.specs.values())
        due = [
            at
            for start, end, notice in periods
            for at in (start - notice, start, end)
            if at > later + 60
        ]
        until = min(due, default=now + 3 * DAY) - self.choose.uniform(0, 15)
        for name in [
            n
            for n, p in self.api.pods.items()
            if self._ends_at[n] < until or "nodeName" not in p["spec"]
        ]:
            self._finish(name)
        self.sim.run(5)
        self.sim.skip(until - now)
        self.sim.note("time was skipped")
        self.oracle.time_was_skipped()


def test_over_weeks_owners_get_their_gpus_and_strangers_only_borrow_them():
    evictions, borrowers = set(), 0
    for seed in seeds(5):
        weeks = Weeks(seed).run()
        assert weeks.oracle.faults == [], f"seed {seed}:\n{weeks.sim.story(300)}"
        evictions.update(weeks.oracle.evictions)
        borrowers += len(weeks.oracle.borrowers)
    assert (evictions, borrowers > 0) == ({"borrowed", "reserved", "priority"}, True)
