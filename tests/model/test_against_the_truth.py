"""The ledger against a simulated node that knows the truth. Its kubelet picks devices at random,
readings run up to 45 s late, with or without pod labels, and the ledger restarts.

The assumptions that it makes are those under "What the free count assumes" in docs/internals.md.
"""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from gpupin.model.allocate.availability import free_replicas, requestable
from gpupin.model.allocate.booking import book
from gpupin.settings import Mixing
from tests.builders import SHARED, World, gpus
from tests.simulation import seeds

NODE = gpus("n", 6)
DEVICES = range(6)
LAG = 45
device = st.sampled_from(DEVICES)


class Truth(RuleBasedStateMachine):
    @initialize(labels=st.booleans(), mixing=st.sampled_from(Mixing), dice=st.randoms())
    def start(self, labels, mixing, dice):
        self.labels, self.mixing, self.dice = labels, mixing, dice
        self.world = World(NODE, mixing=mixing)
        self.pods, self.requests, self.pins = {}, {}, {}  # all by pod name
        self.outside = set()
        self.stopped_at = {}  # when each device's outside use last stopped
        self.shown = set()  # the outside use that the ledger has had every chance to know
        self.was_shared = False  # an ordinary pod got a device that others used
        self.past = [(0, set(), {})]
        self.seen_up_to, self.serial = 0, 0
        self.world.read("n")

    def requested(self):
        return {each for devices in self.requests.values() for each in devices}

    def pinned(self):
        return {each for each, _ in self.pins.values()}

    def remember(self):
        named = {each: name for name, devices in self.requests.items() for each in devices}
        busy = self.outside | self.requested() | self.pinned()
        self.past.append((self.world.now, busy, named if self.labels else {}))

    def try_to_place(self, **fields):
        self.serial += 1
        self.world.wait(1)
        pod = self.world.pod(f"pod-{self.serial}", **fields)
        passed = self.world.placement.filter(pod, ["n"], self.world.now).passed
        assert bool(passed) == (book(self.world.ledger, pod, "n", self.world.now) is None)
        if passed:
            self.pods[pod.name] = replace(pod, node="n", bound_at=self.world.now)
            self.world.ledger.put_pod(self.pods[pod.name])
        return pod.name if passed else None

    @rule(amount=st.integers(1, 3))
    def a_request_arrives(self, amount):
        if name := self.try_to_place(gpus=amount):
            assert amount <= len(set(DEVICES) - self.requested() - self.shown)
            assert self.mixing is Mixing.ALLOW or not self.pins
            picked = set(self.dice.sample(sorted(set(DEVICES) - self.requested()), amount))
            self.requests[name] = picked
            may_look_busy = {each for each, at in self.stopped_at.items() if at > self.seen_up_to}
            if picked & (self.outside | may_look_busy | self.pinned()):
                self.was_shared = True
                self.shown -= picked
            self.remember()

    @rule(wanted=device, shared=st.booleans())
    def a_pin_arrives(self, wanted, shared):
        if name := self.try_to_place(
            pin=NODE.uuids[wanted], annotations=SHARED if shared else None
        ):
            assert all(shared and too for each, too in self.pins.values() if each == wanted)
            if self.mixing is Mixing.FORBID:
                assert wanted not in self.requested()
                assert wanted not in self.shown
            self.was_shared |= wanted in self.requested()
            self.shown.discard(wanted)
            self.pins[name] = (wanted, shared)
            self.remember()

    @precondition(lambda self: self.pods)
    @rule(which=st.integers(0, 10))
    def a_pod_ends(self, which):
        name = sorted(self.pods)[which % len(self.pods)]
        for table in (self.pods, self.requests, self.pins):
            table.pop(name, None)
        self.world.end(name)
        self.remember()

    @precondition(lambda self: self.requests)
    @rule(which=st.integers(0, 10), amount=st.integers(1, 6), late=st.integers(0, LAG))
    def a_job_makes_way_for_the_next(self, which, amount, late):
        self.calm_down()
        self.a_pod_ends(sorted(self.pods).index(sorted(self.requests)[which % len(self.requests)]))
        self.a_reading_arrives(after=1, late=late)
        self.a_request_arrives(amount)

    @invariant()
    def no_more_is_offered_than_is_free(self):
        assert self.world.free("n") <= len(set(DEVICES) - self.requested() - self.shown)

    @rule(where=device, on_a_calm_node=st.booleans())
    def outside_use_starts(self, where, on_a_calm_node):
        if where in self.outside | self.requested() | self.pinned():
            return
        if on_a_calm_node:
            self.calm_down()
        self.world.wait(1)
        self.outside.add(where)
        self.remember()
        if on_a_calm_node:
            self.a_reading_arrives(after=1, late=0)
            if self.labels or not self.was_shared:
                self.shown.add(where)

    @rule(where=device)
    def outside_use_stops(self, where):
        self.world.wait(1)
        if where in self.outside:
            self.outside.remove(where)
            self.stopped_at[where] = self.world.now
        self.shown.discard(where)
        self.remember()

    @rule(after=st.integers(1, 30), late=st.integers(0, LAG))
    def a_reading_arrives(self, after, late):
        self.seen_up_to = max(self.seen_up_to, self.world.now + after - late)
        _, busy, named = next(past for past in reversed(self.past) if past[0] <= self.seen_up_to)
        self.world.read("n", busy, named, after)

    @rule()
    def the_ledger_restarts(self):
        now, self.world = self.world.now, World(NODE, mixing=self.mixing)
        self.world.now = now
        for pod in self.pods.values():
            self.world.ledger.put_pod(pod)
        self.a_reading_arrives(after=1, late=LAG)

    def calm_down(self):
        for _ in range(4):
            self.a_reading_arrives(after=30, late=LAG)

    def teardown(self):
        if not hasattr(self, "world"):
            return
        for where in DEVICES:
            self.outside_use_stops(where)
        self.calm_down()
        if self.labels or not self.was_shared:
            found = self.world.resource("n")
            assert requestable(found, free_replicas(found)) == len(
                set(DEVICES) - self.requested() - self.pinned()
            )
        while self.pods:
            self.a_pod_ends(0)
        self.calm_down()
        assert self.world.free("n") == len(DEVICES)


class OnlyPods(Truth):
    """Short jobs follow each other, and all load is theirs."""

    outside_use_starts = the_ledger_restarts = None

    @invariant()
    def no_load_is_taken_for_outside_use(self):
        assert self.world.ledger.state("n").outside_use == 0

    @invariant()
    def evicting_every_pod_would_free_every_device(self):
        assert self.world.fits_without(self.pods, "n", gpus=len(DEVICES))


TestTruth, TestOnlyPods = Truth.TestCase, OnlyPods.TestCase
TestTruth.settings = settings(max_examples=len(seeds(250)), stateful_step_count=50)
TestOnlyPods.settings = settings(max_examples=300, stateful_step_count=50)
