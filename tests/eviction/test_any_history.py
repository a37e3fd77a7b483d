"""Whatever comes, goes and fails, nobody is evicted in vain. `oracle.py` is the judge."""

import random
from collections import Counter

from gpupin.model.cluster.quota import Quota
from gpupin.model.formats import keys
from sandbox.pods import container, pod
from tests.builders import GPU, gpus
from tests.eviction.api import copy_of, is_ending
from tests.eviction.cluster import STUCK, Cluster
from tests.eviction.oracle import Oracle
from tests.eviction.scheduler import BARRED_FROM, amount
from tests.simulation import seeds

BUSY_SECONDS, QUIET_SECONDS = 70, 200
QUOTA = Quota("small", "gpus", {GPU: 2})
SERVED = {"app": "serve"}


class History:
    def __init__(self, seed):
        setup = random.Random(f"setup {seed}")
        modes = [setup.choice(keys.RELAY_MODES), *setup.choices([*keys.RELAY_MODES, None], k=2)]
        machines = [gpus(name, setup.choice([2, 4])) for name in "abc"]
        self.cluster = Cluster(seed, modes, machines, [QUOTA], has_lease=setup.random() < 0.7)
        self.sim, self.api, self.choose = (
            self.cluster.sim,
            self.cluster.api,
            self.cluster.sim.random,
        )
        self.oracle = Oracle(self.cluster)
        self._bypassing_node = self.choose.choice([None, None, "a"])
        self._kill_in_mid_plan()

    def run(self):
        labels = {keys.MODE: keys.MODE_OFF}
        self.api.objects["/api/v1/namespaces/switched-off"] = {"metadata": {"labels": labels}}
        if self.choose.random() < 0.3:
            self._create("legacy", self._replica(pod(gpus=1, nodeName="b")), "switched-off")
        self.sim.every(0.3, 1, self._replace_pods)
        self.sim.run(3)
        self.api.add_budget("team", SERVED, min_available=2)
        for _ in range(9):
            self._create("low", self._any_pod(self.choose.choice([-10, 0, 0, 10])))
            self.sim.run(0.5)
        self.sim.run(5)
        for name in [
            name for name, each in self.api.pods.items() if "nodeName" not in each["spec"]
        ][2:]:
            self.api.delete(name)
        for _ in range(self.choose.randint(5, 16)):
            self.sim.within(BUSY_SECONDS, self._something_happens)
        self.sim.run(BUSY_SECONDS + QUIET_SECONDS)
        self.oracle.judge_the_end()
        return self

    def _any_pod(self, priority, size=None):
        choose = self.choose
        size = size or choose.choice([1, 1, 1, 2, 2, 4])
        limits, pin = {"cpu": str(choose.choice([1, 1, 2, 4]))}, None
        if choose.random() < 0.35:
            machine = choose.choice([n.machine for n in self.cluster.nodes.values() if n.mode])
            pin = ",".join(choose.sample(machine.uuids, min(size, 2)))
        else:
            limits[GPU] = str(size)
        return pod(
            containers=[container(pin=pin, resources={"limits": limits})],
            priority=priority,
            terminationGracePeriodSeconds=choose.choice([0, 5, 30, 30, 30, 30, 30, 100, 100, 3600]),
            annotations={STUCK: ""} if choose.random() < 0.03 else None,
        )

    def _create(self, kind, manifest, namespace="team"):
        if name := self.cluster.create(kind, manifest, namespace):
            spec, annotations = manifest["spec"], manifest["metadata"].get("annotations", "")
            times = spec.get("priority", 0), spec.get("terminationGracePeriodSeconds", 30)
            self.sim.note(f"{name} in {namespace}: {times} {spec['containers'][0]} {annotations}")

    def _something_happens(self):
        choose, draw = self.choose, self.choose.random()
        if draw < 0.55:
            self._urgent_pod()
        elif draw < 0.68:
            self._create("low", self._any_pod(0), choose.choice(["team", "small"]))
        elif draw < 0.76:
            limits = {"cpu": str(choose.choice([2, 4]))}
            self._create("cpu-only", pod(containers=[container(resources={"limits": limits})]))
        elif draw < 0.94:
            name = choose.choice([name for name in self.api.pods if not name.startswith("legacy")])
            self.sim.note(f"its user deletes {name}")
            self.api.delete(name)
        else:
            self.cluster.stop_scheduler(choose.choice([20, 90]))

    def _urgent_pod(self):
        choose = self.choose
        manifest = self._any_pod(choose.choice([100, 100, 1000]))
        if choose.random() < 0.2:
            barred = " ".join(choose.sample(list(self.cluster.nodes), choose.randint(1, 3)))
            manifest["metadata"]["annotations"] = {BARRED_FROM: barred}
        if choose.random() < 0.05:
            manifest["spec"]["preemptionPolicy"] = "Never"
        namespace = choose.choice(["team", "team", "small"])
        for _ in range(choose.choice([1, 1, 1, 4])):  # the pods of one job come together
            self._create("high", copy_of(manifest), namespace)

    def _replica(self, manifest, labels=None):
        owner = {"kind": "ReplicaSet", "name": "set", "controller": True}
        metadata = {"ownerReferences": [owner], "labels": dict(labels or {})}
        return manifest | {"metadata": metadata}

    def _replace_pods(self):
        """Two Deployments. The second has a scheduler of its own, which only counts."""
        live = Counter(n.rpartition("-")[0] for n, p in self.api.pods.items() if not is_ending(p))
        if live["serve"] < 3:
            limits = {"cpu": "1", GPU: "1"}
            manifest = pod(containers=[container(resources={"limits": limits})])
            self._create("serve", self._replica(manifest, SERVED))
        if (name := self._bypassing_node) and not live["bypassing"]:
            there = (p for p in self.api.pods.values() if p["spec"].get("nodeName") == name)
            allocatable = self.cluster.nodes[name].node["status"]["allocatable"][GPU]
            if sum(amount(each, GPU) for each in there) < int(allocatable):
                self._create("bypassing", self._replica(pod(gpus=1, nodeName=name)))

    def _kill_in_mid_plan(self):
        judge = self.api.before_eviction

        def before_eviction(name):
            judge(name)
            if self.choose.random() < 0.15:
                self.cluster.kill_leader()

        self.api.before_eviction = before_eviction


def test_nobody_is_evicted_in_vain():
    rounds = []
    for seed in seeds(10):
        history = History(seed).run()
        assert history.oracle.faults == [], f"seed {seed}:\n{history.sim.story(200)}"
        rounds += history.oracle.rounds
    # The oracle would also be content if nothing had happened, or if every failure had an excuse.
    assert {who for each in rounds for who in each.by} == {"the scheduler", "the extender"}
    assert sum(each.excuse is None for each in rounds) > len(rounds) / 3
