"""The commands for someone with Kubernetes' `edit` role in one namespace, and no other right."""

import pytest

from gpupin.errors import ApiError
from gpupin.sources.kube.client import Kube
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.builders import GPU
from tests.e2e.cluster import A, B

PROXY = "/api/v1/namespaces/gpupin/services/{}/proxy"


def test_an_editor_gets_the_admins_answers_without_others_names(cluster, team, new_namespace):
    others = new_namespace()
    cluster.gpupin("reserve", A.uuids[3], "-n", f"{team.name},{others.name}")
    cluster.cleanup.callback(cluster.gpupin, "release", A.uuids[3])
    cluster.busy(B.uuids[:1])
    team.create(pod("mine", pin=A.uuids[0]))
    others.create(pod("secret-pin", pin=A.uuids[1]))
    others.create(pod("secret-slice", gpus=1, resource="nvidia.com/mig-1g.10gb"))
    wait_for("all to run", lambda: len(team.running() | others.running()) == 3)
    editor, admin = cluster.editor_of(team), cluster.through_service_proxy()

    def devices(kubeconfig):
        return {row["uuid"]: row for row in cluster.report("gpus", kubeconfig=kubeconfig)["gpus"]}

    def states(kubeconfig):
        return {uuid: row["state"] for uuid, row in devices(kubeconfig).items()}

    wait_for("the slice's holder", lambda: "counted" in states(None).values())
    wait_for("one answer", lambda: states(editor) == states(admin) == states(None))
    seen = devices(editor)
    assert [seen[uuid]["holders"] for uuid in A.uuids[:2]] == [[f"{team.name}/mine"], [None]]
    assert seen[A.uuids[3]]["reservedFor"] == [team.name]
    assert (seen[B.uuids[0]]["state"], seen[B.uuids[0]]["percent"]) == ("foreign", 80)
    assert devices(admin)[A.uuids[1]]["holders"] == [f"{others.name}/secret-pin"]
    free = cluster.report("free", kubeconfig=editor)
    assert (free["resources"][GPU]["largest"], free["notes"]) == (3, [])

    doctors = [cluster.gpupin("doctor", kubeconfig=each).stdout for each in (admin, None, editor)]
    assert "ok    commands reach the dashboard" in doctors[0]
    assert "warn  gpupin's dashboard is turned off, not running" in doctors[1]
    assert "fail  nothing was checked" in doctors[2]

    team.create(pod("late", pin=A.uuids[1]))
    team.wait_until_waiting("late")
    told = cluster.gpupin("explain", "late", kubeconfig=editor).stdout
    assert "waits for gpu-a: 1 pod that you may not see" in told
    told = cluster.gpupin("explain", "late", "-n", team.name, kubeconfig=admin).stdout
    assert f"gpu-a: {others.name}/secret-pin" in told

    # Names are kept back by the dashboard, not by the command, which a user could change.
    kube = Kube(str(editor))
    dashboard = PROXY.format("gpupin-dashboard:http")
    texts = [str(kube.get(f"{dashboard}/internal/{part}")) for part in ("objects", "readings")]
    for command in (["gpus"], ["nodes"], ["jobs", "-A"]):
        texts.append(cluster.gpupin(*command, "-o", "wide", kubeconfig=editor).output)
    for text in texts:
        assert "gpu-a" in text
        assert "secret" not in text
        assert others.name not in text
    for forbidden in (
        lambda: kube.get("/api/v1/nodes"),
        lambda: kube.get(PROXY.format("gpupin-scheduler:http") + "/metrics"),
        lambda: kube.create(f"{dashboard}/internal/objects", {}),
    ):
        with pytest.raises(ApiError, match="forbidden"):
            forbidden()
