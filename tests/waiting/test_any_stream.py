"""Small pods keep coming, with a delay on every path and a failover. A large one starts in time."""

import pytest

from gpupin.model.formats import keys
from sandbox.pods import pod
from tests.builders import gpus
from tests.eviction.cluster import LEASE_SECONDS, Cluster
from tests.simulation import seeds

AFTER, LONGEST_RUN, GRACE = 10, 90, 5
# Once for the pods that are there, and once for those that end before their deadlines.
LATEST_START = AFTER + 2 * (LONGEST_RUN + GRACE) + LEASE_SECONDS + 30


def large_pod_starts(seed, **settings):
    modes = [(keys.EXACT_MODE, keys.FENCE_MODE, None)[(seed + at) % 3] for at in range(2)]
    cluster = Cluster(seed, modes, [gpus("a"), gpus("b")], [], has_lease=True, **settings)
    sim, api, ending = cluster.sim, cluster.api, set()
    chance = sim.random

    def keep_a_backlog():
        if sum("nodeName" not in each["spec"] for each in api.pods.values()) < 4:
            deadline, borrows = {"activeDeadlineSeconds": LONGEST_RUN}, {keys.BORROW: "true"}
            fields = chance.choice([{}, {}, deadline, {"annotations": borrows}])
            manifest = pod(gpus=1, terminationGracePeriodSeconds=GRACE, **fields)
            cluster.create("small", manifest, chance.choice(["team", "other"]))

    def end_in_time(name, manifest):
        if manifest and "nodeName" in manifest["spec"] and name not in {*ending, large}:
            ending.add(name)
            is_borrower = keys.BORROWED in manifest["metadata"]["annotations"]
            seconds = 10 * LONGEST_RUN if is_borrower else chance.uniform(30, LONGEST_RUN)
            sim.at(sim.now + seconds, lambda: name in api.pods and api.delete(name))

    def check_victim(name):
        victim = api.pods[name]
        assert victim["metadata"]["annotations"].get(keys.BORROWED) == keys.THE_LINE, sim.story()
        evicted_from.add(victim["spec"]["nodeName"])

    large, evicted_from = None, set()
    api.before_eviction = check_victim
    api.pod_watches.append(end_in_time)
    sim.every(0.5, 1, keep_a_backlog)
    sim.run(30)
    large, created_at = cluster.create("large", pod(gpus=4)), sim.now
    sim.within(LONGEST_RUN, cluster.kill_leader)
    while sim.now < created_at + LATEST_START and api.pods[large]["status"]["phase"] != "Running":
        sim.run(1)
    assert evicted_from <= {api.pods[large]["spec"].get("nodeName")}, sim.story()
    return api.pods[large]["status"]["phase"] == "Running"


@pytest.mark.parametrize("seed", seeds(6))
def test_with_the_line_it_starts_and_only_borrowers_on_its_node_are_evicted(seed):
    assert large_pod_starts(seed, line_after_seconds=AFTER)


def test_without_it_does_not():
    assert not large_pod_starts(0)
