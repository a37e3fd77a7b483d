"""The scheduler's own scores only break the extender's ties."""

from gpupin.model.formats import keys
from sandbox.pods import container, pod
from tests.builders import GPU
from tests.e2e.cluster import A, B

EITHER_ZONE = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}]}
PREFERRED = {
    "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": EITHER_ZONE}]
}


def test_of_two_equal_nodes_the_fuller_one_wins_unless_the_pod_spreads(team):
    def run(name, **fields):
        team.create(pod(name, gpus=1, **fields))
        return team.wait_until_running(name)

    heavy = container(resources={"limits": {GPU: "1", "cpu": "60", "memory": "480Gi"}})
    run("light", nodeSelector={"zone": "a"})
    run("heavy", nodeSelector={"zone": "b"}, containers=[heavy])
    assert run("tied") == B.name
    # A pod with preferences gets the extender's smallest steps, and those must still decide.
    spread = {"annotations": {keys.STRATEGY: "spread"}, "affinity": {"nodeAffinity": PREFERRED}}
    assert run("spread", **spread) == A.name
