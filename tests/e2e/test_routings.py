"""Install, upgrade and uninstall for each routing. Doctor's look before installing is here too."""

from functools import partial

import pynvml
import pytest
import requests

from gpupin.errors import ApiError, GpupinError
from gpupin.model.formats import keys
from gpupin.sources.objects.nodes import NODES
from sandbox import default_scheduler
from sandbox.pods import pod
from sandbox.processes import wait_for
from sandbox.programs import tool
from sandbox.runtime import UNPULLABLE
from tests.admission.admit import variable
from tests.e2e.cluster import MIG, UNKNOWN, A, B, burst, counts, http, settled

HELM_4 = "kubernetes-helm=4.2.0"
LEAN = {"dashboard": {"enabled": False}}


@pytest.fixture
def cluster(any_cluster):
    """With gpupin not installed."""
    any_cluster.uninstall()
    yield any_cluster
    assert any_cluster.reset() == []


def upgrade_and_uninstall(cluster, team, values):
    """Neither touches a running pod, and nothing of gpupin's is in the way afterwards."""
    running = team.running()
    cluster.configure(values | {"injection": "nri"})
    assert (
        variable(
            wait_for(
                "the webhook",
                lambda: team.create(pod("nri", pin=A.uuids[0], schedulingGates=[{"name": "a/b"}])),
            )
        )
        == "void"
    )
    cluster.uninstall()
    assert team.running() == running
    assert (
        cluster.kubectl(
            "get",
            "clusterroles,mutatingwebhookconfigurations",
            "-l",
            "app.kubernetes.io/name=gpupin",
        ).stdout
        == ""
    )
    assert wait_for(
        "a GPU pod to be let in", lambda: team.create(pod("after", pin=UNKNOWN, nodeName=A.name))
    )


@pytest.mark.parametrize("helm", [pytest.param(3, marks=pytest.mark.slow), 4])
def test_after_an_install_with_a_wrong_image_an_uninstall_lets_gpu_pods_in_and_says_what_to_do(
    cluster, team, helm, monkeypatch
):
    if helm == 4:
        monkeypatch.setattr(cluster.sandbox, "helm_program", tool(HELM_4) / "helm")
    image = {"repository": f"{UNPULLABLE}gpupin", "pullTimeoutSeconds": 2}
    cluster.release.install({"image": image}, wait=False)
    trial = partial(cluster.kube.create, team.path, pod(gpus=1), {"dryRun": "All"})
    uninstall = partial(cluster.sandbox.helm, "uninstall", "gpupin", "--namespace=gpupin")
    try:
        wait_for("doctor", lambda: "cannot be pulled" in cluster.gpupin("doctor").stdout)
        with pytest.raises(ApiError, match="failed calling webhook"):
            trial()
        with pytest.raises(GpupinError, match="cannot-pull-its-image-so-uninstall-with-no-hooks"):
            uninstall()
        assert wait_for("a GPU pod to be let in", trial)["spec"]["schedulerName"] != "gpupin"
    finally:
        uninstall("--no-hooks")
        wait_for("gpupin's pods to go", lambda: not cluster.sandbox.kubelets.local)
        cluster.release.close()


def test_before_installing_doctor_lists_what_would_be_refused_or_collide(cluster, team):
    for machine in (A, B):
        labels = dict.fromkeys(keys.UUID_LABEL + uuid for uuid in machine.uuids)
        cluster.kube.patch(
            f"{NODES}/{machine.name}",
            {"metadata": {"labels": labels, "annotations": {keys.INVENTORY: None}}},
        )
    for name, pin in (
        ("one", A.uuids[0]),
        ("two", A.uuids[0]),
        ("fine", A.uuids[1]),
        ("short", A.uuids[2][:12]),
    ):
        team.create(pod(name, pin=pin, nodeName=A.name))
    wait_for("all to run", lambda: len(team.running()) == 4)
    team.create(pod("left", gpus=1, schedulerName=keys.SCHEDULER_NAME))
    output = cluster.gpupin("doctor").stdout
    assert "gpupin is not installed" in output
    assert f"kubectl -n {team.name} delete pod left" in output
    assert "  blocked " in cluster.gpupin("explain", "left", "-n", team.name).stdout
    assert f"more than one holder: {team.name}/one, {team.name}/two" in output
    assert (
        output.count("would be refused"),
        f"pod {team.name}/short would be refused" in output,
    ) == (1, True)
    assert len(cluster.reset()) == 1


@pytest.mark.slow
def test_dedicated_with_mixing_allowed_by_helm_4_while_an_agent_is_down(cluster, team, monkeypatch):
    monkeypatch.setattr(cluster.sandbox, "helm_program", tool(HELM_4) / "helm")
    values = LEAN | {"mixing": "allow"}
    cluster.sandbox.rewire(MIG, {"InitWithFlags": pynvml.NVML_ERROR_DRIVER_NOT_LOADED})
    cluster.cleanup.callback(cluster.sandbox.rewire, MIG)
    cluster.configure(values, wait=False)
    assert cluster.kubectl("-n", "gpupin", "rollout", "status", "deployment").returncode == 0
    assert not all(agent.ready for agent in cluster.release.pods("agent"))
    cluster.sandbox.rewire(MIG)
    cluster.release.wait_until_ready()

    team.create(pod("pin", pin=A.uuids[0]))
    assert team.wait_until_running("pin") == A.name
    burst(team, counts(7))
    wait_for("all to run", lambda: len(team.running()) == 8)
    assert sorted(team.running().values()) == [A.name] * 4 + [B.name] * 4
    # That is the price of `allow`: the kubelet may have picked the pinned device.
    collided = bool(cluster.sandbox.kubelets.double_booked)
    wait_for("the metric to agree", lambda: cluster.total("gpupin_collisions") == collided)
    cluster.sandbox.kubelets.double_booked.clear()
    upgrade_and_uninstall(cluster, team, values)


@pytest.mark.slow
def test_none_with_the_admins_own_certificate_and_cdi(cluster, team, tmp_path):
    cluster.gpupin("certs", "--out", str(tmp_path), "--host", "gpupin-webhook.gpupin.svc")
    default_scheduler.store_certificate(cluster.sandbox, "own", tmp_path)
    cluster.apply(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "nvidia"},
            "handler": "nvidia",
        }
    )
    certificates = {
        "source": "secret",
        "secretName": "own",
        "caBundle": (tmp_path / "ca.crt").read_text(),
    }
    values = LEAN | {"routing": "none", "injection": "cdi", "certificates": certificates}
    cluster.configure(values)
    spec = burst(team, [pod(name, pin=B.uuids[0]) for name in ("one", "two")])[0]["spec"]
    assert (spec["schedulerName"], spec["runtimeClassName"]) == ("default-scheduler", "nvidia")
    assert list(settled(team).values()) == [B.name]
    assert cluster.gpupin("doctor").exit_code == 0
    upgrade_and_uninstall(cluster, team, values)


@pytest.mark.slow
def test_the_default_scheduler_over_mutual_tls(cluster, team, classes, tmp_path):
    default_scheduler.make_certificate(cluster.sandbox, tmp_path)
    values = LEAN | {"routing": "default-scheduler"}
    cluster.sandbox.kubelets.outside_use = dict.fromkeys(A.uuids + B.uuids[:1], 80)
    cluster.configure(values)
    url = f"https://{cluster.release.service('extender')}"
    wait_for("readings", lambda: cluster.total("gpupin_foreign_gpus", "extender", "https") == 5)
    burst(team, counts(5))
    team.wait_until_waiting("job-0", f"Insufficient {keys.MANAGED_RESOURCE}")
    assert "does not call the extender" in cluster.gpupin("doctor").stdout

    default_scheduler.call_the_extender(cluster.sandbox, tmp_path)
    cluster.cleanup.callback(cluster.sandbox.plane.run_scheduler, {})
    cluster.wait_until_full(B)
    assert (set(settled(team).values()), cluster.overfilled) == ({B.name}, [])
    assert "does not call the extender" not in cluster.gpupin("doctor").stdout
    before = team.running()
    team.create(pod("high", gpus=1, priorityClassName="high"))
    assert team.wait_until_running("high") == B.name
    cluster.wait_until_full(B)
    assert len(before.keys() - settled(team).keys()) == 1

    trust = {"verify": str(tmp_path / "ca.crt"), "json": {}}
    assert http("POST", f"{url}/bind", **trust).status_code == 403
    cluster.gpupin("certs", "--out", str(tmp_path / "other"))
    with pytest.raises(requests.ConnectionError):
        http(
            "POST",
            f"{url}/bind",
            cert=(tmp_path / "other/client.crt", tmp_path / "other/client.key"),
            **trust,
        )
    upgrade_and_uninstall(cluster, team, values)
