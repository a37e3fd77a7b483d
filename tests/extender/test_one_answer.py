"""The extender, `explain` and the free count agree, whatever state the cluster is in.

The extender's ledger lives through every change, with its cache. The commands' ledger is built
anew for each question, from what the API server holds: objects, and the published holds.
"""

from unittest import mock

import msgspec
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from msgspec.structs import replace

from gpupin.explain.cluster import Cluster
from gpupin.explain.node_fit import node_fit
from gpupin.model.allocate.booking import book
from gpupin.model.formats import keys
from gpupin.model.formats.relay_status import RelayDevice, RelayStatus
from gpupin.model.reports.availability import availability
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.view import View
from gpupin.model.state.ledger import Ledger
from gpupin.model.waiting.hold_review import review_holds
from gpupin.settings import Mixing
from gpupin.sources.objects.config_maps import ConfigMap
from gpupin.sources.objects.holds import PublishedHolds
from scheduler_ext.evict.plans import hold_for
from tests.builders import GPU, SHARED, World, constraints_of, gpus
from tests.simulation import seeds

MACHINES = {name: gpus(name, 3) for name in ("a", "b")}
A = MACHINES["a"]
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
node = st.sampled_from(sorted(MACHINES))
position = st.integers(0, 2)
positions = st.sets(position, max_size=2)
uuid = st.builds(lambda name, at: MACHINES[name].uuids[at], node, position)
demand = st.one_of(
    st.fixed_dictionaries({"gpus": st.integers(1, 3)}),
    st.fixed_dictionaries({"pin": uuid, "annotations": st.sampled_from([None, SHARED])}),
)
pod_fields = st.builds(
    lambda fields, priority, namespace: fields | {"priority": priority, "namespace": namespace},
    demand,
    st.sampled_from([0, 10]),
    st.sampled_from(["team", "other"]),
)


class ConfigMapStore:
    """The one call that publishing makes."""

    found = ConfigMap()

    def patch(self, path, body):
        self.found = msgspec.convert(body, ConfigMap)


class Agreement(RuleBasedStateMachine):
    @initialize(mixing=st.sampled_from(Mixing))
    def start(self, mixing):
        self.world, self.store, self.serial = World(mixing=mixing), ConfigMapStore(), 0
        self.ledger = self.world.ledger
        self.published = PublishedHolds(self.store, self.ledger, "gpupin")
        for machine in MACHINES.values():
            self.world.add(machine)

    @invariant()
    def no_state_is_out_of_date(self):
        for name in MACHINES:
            kept, new = self.ledger.state(name), self.ledger._state_of(self.ledger._facts[name])
            assert replace(kept, waiters=()) == replace(new, waiters=())  # but for holds' renewal

    def new_name(self):
        self.serial += 1
        self.world.wait(1)
        return f"pod-{self.serial}"

    @rule(fields=pod_fields, preempts_on=st.none() | node)
    def a_pod_is_scheduled(self, fields, preempts_on):
        new = self.world.pend(self.new_name(), **fields)
        passed, _ = self.world.placement.filter(new, list(MACHINES), self.world.now)
        if passed:
            assert book(self.world.ledger, new, passed[0], self.world.now) is None
            self.ledger.put_pod(replace(new, node=passed[0], bound_at=self.world.now))
        else:
            self.ledger.put_pod(replace(new, unschedulable=True))
            if preempts_on and not new.demand.pins:
                victims = tuple(self.ledger.pods_on(preempts_on))
                hold_for(self.ledger, new, preempts_on, victims, self.world.now, self.world.now)

    @rule(which=st.integers(0, 20))
    def a_pod_ends_or_gives_up(self, which):
        if uids := sorted(self.ledger.pod_uids()):
            self.world.end(uids[which % len(uids)])

    @rule(name=node, busy=positions, after=st.sampled_from([1, 30, 70]))
    def readings_arrive(self, name, busy, after):
        self.world.read(name, busy, after=after)

    @rule(name=node, cordoned=positions, reserved=positions, allocatable=st.integers(2, 3))
    def a_node_changes(self, name, cordoned, reserved, allocatable):
        uuids = MACHINES[name].uuids
        annotations = {
            keys.CORDONED: ",".join(uuids[at] for at in cordoned),
            keys.RESERVED: msgspec.json.encode({uuids[at]: ["team"] for at in reserved}).decode(),
        }
        self.world.add(MACHINES[name], annotations=annotations, offers={GPU: (3, allocatable)})

    @rule(name=node)
    def a_relay_reports(self, name):
        pods = list(self.ledger.pods_on(name))
        holders = [each.uid for each in pods for _, n in each.demand.limits for _ in range(n)]
        devices = []
        for each in MACHINES[name].uuids:
            if pins := tuple(p.uid for p in pods if each in p.demand.pins):
                fields = {"pinned_by": pins, "reason": "pinned", "hidden": True}
            else:
                fields = {"holders": (holders.pop(),)} if holders else {}
            devices.append(RelayDevice(uuid=each, resource=GPU, **fields))
        found = self.ledger.directory.nodes[name]
        self.ledger.directory.put_node(replace(found, relay=RelayStatus(devices=tuple(devices))))

    def commands_ledger(self):
        review_holds(self.ledger, self.world.now)
        self.published.publish()
        fresh = Ledger(self.ledger.settings)
        for name, found in self.ledger.directory.nodes.items():
            fresh.directory.put_node(found)
            # What a command cannot know of the past is stated in the docs, and not compared here.
            fresh._facts[name].history = self.ledger._facts[name].history.copy()
            fresh._facts[name].briefly_pinned = self.ledger._facts[name].briefly_pinned
        for known in self.ledger.pods():
            fresh.put_pod(known)
        PublishedHolds(self.store, fresh, "gpupin").table().put(self.store.found)
        return fresh

    @invariant()
    def explain_and_the_free_count_say_what_the_extender_says(self):
        self.world.wait(1)
        fresh = self.commands_ledger()
        for asked in [*self.ledger.waiting_pods(), *self.new_pods()]:
            passed, refused = self.extenders_answer(asked)
            said = {name: text.replace("node(s) had", "has") for name, text in refused.items()}
            fits = {
                name: node_fit(Cluster(fresh), fresh.state(name), asked, constraints_of(**TOLERANT))
                for name in MACHINES
            }
            assert {name: fit.reason for name, fit in fits.items()} == dict.fromkeys(passed) | said
        for row in node_rows(View(fresh, self.world.now)):
            for amount in range(1, 5):
                passed, _ = self.extenders_answer(self.world.pod(gpus=amount))
                assert (row.name in passed) == (amount <= row.free)

    def new_pods(self):
        for priority in (0, 20):
            yield self.world.pod(gpus=1, priority=priority)
            yield self.world.pod(pin=A.uuids[0], annotations=SHARED, priority=priority)

    def extenders_answer(self, asked):
        """Filter may give a waiting pin a hold, which the commands would know a moment later."""
        with mock.patch.object(self.ledger, "hold"):
            return self.world.placement.filter(asked, list(MACHINES), self.world.now)


TestAgreement = Agreement.TestCase
TestAgreement.settings = settings(max_examples=len(seeds(25)), stateful_step_count=30)


def explained(world, **fields):
    fields = {"gpus": 1, **TOLERANT} | fields
    return node_fit(
        world.cluster, world.ledger.state("a"), world.pod(**fields), constraints_of(**fields)
    )


def test_a_node_that_is_out_of_service_has_nothing_free_in_any_figure():
    world = World()
    world.add(A, unschedulable=True)
    rows = list(node_rows(View(world.ledger, world.now)))
    assert (rows[0].free, availability(rows, None)[GPU].total) == (0, 0)
    tolerations = [{"key": keys.GPU_TAINT, "operator": "Exists"}]
    assert explained(world, tolerations=tolerations).reason == "has the GPUs, but is cordoned"


@pytest.mark.parametrize(
    ("toleration", "fits"),
    [
        ({"key": "sku", "value": "gpu"}, True),
        ({"key": "sku", "operator": "Exists", "effect": "NoSchedule"}, True),
        ({"operator": "Exists"}, True),
        ({"key": "sku", "value": "cpu"}, False),
        ({"key": "sku", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": keys.GPU_TAINT, "operator": "Exists"}, False),
    ],
)
def test_the_pods_tolerations_decide_in_explain(toleration, fits):
    world = World()
    world.add(A, taints=[{"key": "sku", "value": "gpu", "effect": "NoSchedule"}])
    reason = explained(world, tolerations=[toleration]).reason
    assert reason is None if fits else "is tainted sku=gpu, which the pod does not" in reason
