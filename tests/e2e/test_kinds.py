"""Whole GPUs beside replicas of the same name, on the real scheduler."""

from gpupin.model.cluster.selector_annotations import KIND
from gpupin.model.formats import keys
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.builders import GPU, gpus
from tests.e2e.contested import run_all

SHARED = gpus("gpu-shared", 2, replicas=4)


def test_several_gpus_wait_for_whole_cards_unless_replicas_are_asked_for(cluster, team):
    cluster.add(SHARED)
    shared = 'gpupin_free_devices{kind="shared",resource="nvidia.com/gpu"}'
    wait_for("the replicas", lambda: cluster.metrics().get(shared) == 8)
    by_line = {" ".join(line.split()[1:-3]) for line in cluster.gpupin("free").stdout.splitlines()}
    assert {"NVIDIA A100-SXM4-40GB", "NVIDIA A100-SXM4-40GB (shared)"} <= by_line
    assert cluster.report("free", "--kind=shared")["resources"][GPU]["total"] == 0

    run_all(team, pod("first", gpus=4), pod("second", gpus=4))
    limits = {GPU: "1", "nvidia.com/gpumem-percentage": "100", "nvidia.com/gpucores": "100"}
    team.create(pod("hami", gpus=1, containers=[container(resources={"limits": limits})]))
    team.create(pod("three", gpus=3))
    team.wait_until_waiting("three", "only slices or replicas as nvidia.com/gpu")
    team.wait_until_waiting("hami", "match gpupin.io/kind")

    here = {keys.HOSTNAME_LABEL: SHARED.name}
    run_all(
        team,
        pod("asks", gpus=3, annotations={KIND: "shared"}),
        pod("confined", gpus=3, nodeSelector=here),
    )
    freed = team.running()["first"]
    team.finish("first")
    wait_for("both to start", lambda: {"three", "hami"} <= team.running().keys())
    nodes = team.running()
    assert [nodes[name] for name in ("three", "hami")] == [freed] * 2
    assert [nodes[name] for name in ("asks", "confined")] == [SHARED.name] * 2
