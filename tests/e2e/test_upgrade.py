"""From each released version, taken from git, to this one, under running and arriving pods."""

import itertools
import re
import shutil
import signal
import subprocess
import tarfile
import time
from datetime import datetime

import pytest

from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from sandbox import default_scheduler, release
from sandbox.pods import pod
from sandbox.processes import wait_for
from sandbox.runtime import LocalPod
from tests.builders import ROOT
from tests.e2e.cluster import MIG, A, B
from tests.e2e.contested import LINGERS, ending, leading_scheduler, run_all, wait_until_told
from tests.e2e.reserving import reserve, wait_for_phase

FIRST, SECOND = "f62d01a", "de4d795"  # the commits of the released versions
CA = "/api/v1/namespaces/gpupin/secrets/gpupin-ca"


@pytest.fixture
def released_source(tmp_path, commit):
    archive = ["git", "-C", ROOT, "archive", "--output", tmp_path / "source.tar", commit]
    if not shutil.which("git") or subprocess.run(archive, capture_output=True).returncode:
        pytest.skip(f"this is not a git checkout that has commit {commit}")
    with tarfile.open(tmp_path / "source.tar") as tar:
        tar.extractall(tmp_path / "source", filter="data")
    return tmp_path / "source"


@pytest.fixture
def install_released(cluster, released_source, commit, monkeypatch):
    """Installs the released chart, whose pods then run the released code."""
    environment = LocalPod._environment

    def with_released_code(local, container):
        is_released = container["image"].endswith(":released")
        extra = {"PYTHONPATH": str(released_source)} if is_released else {}
        return environment(local, container) | extra

    monkeypatch.setattr(LocalPod, "_environment", with_released_code)

    def install(values):
        with monkeypatch.context() as patch:
            patch.setattr(release, "CHART", released_source / "deploy/chart")
            if commit == FIRST:
                patch.delitem(cluster.release._base, "relay")
            cluster.configure(values | {"image": {"tag": "released"}})

    cluster.uninstall()
    return install


@pytest.fixture
def released(install_released):
    install_released({})


@pytest.mark.parametrize("commit", [FIRST, SECOND])
def test_an_upgrade_disturbs_no_pod_and_keeps_what_was_stored(cluster, team, released, commit):
    assert "gpupin_braked_pods" not in "".join(cluster.metrics()), "the released code runs"
    cluster.gpupin("cordon", MIG.uuids[0])
    cluster.cleanup.callback(cluster.gpupin, "uncordon", MIG.uuids[0])
    team.create(pod("holder", pin=A.uuids[0]))
    team.create(pod("request", gpus=3, nodeSelector={"zone": "b"}))
    wait_for("both to run", lambda: len(team.running()) == 2)
    team.create(pod("waiter", pin=A.uuids[0]))
    team.wait_until_waiting("waiter")
    ca = cluster.kube.get(CA)["data"]

    if commit == FIRST:
        reusing = ("upgrade", "gpupin", release.CHART, "-n", "gpupin", "--reuse-values")
        with pytest.raises(GpupinError, match="--reset-then-reuse-values"):
            cluster.sandbox.helm(*reusing)
    old_pods = {local.name for local in cluster.sandbox.kubelets.local.values()}
    cluster.configure({}, wait=False)
    shared, numbers = {keys.SHARE: "true"}, itertools.count()

    def old_replicas_are_gone():
        number = next(numbers)
        dry_run = {"dryRun": "All"} if number % 20 else None
        manifest = pod(f"meanwhile-{number}", pin=MIG.uuids[1], annotations=shared)
        cluster.kube.create(team.path, manifest, dry_run)
        return old_pods.isdisjoint(
            each.name for each in list(cluster.sandbox.kubelets.local.values())
        )

    wait_for("the old replicas to go", old_replicas_are_gone)
    cluster.release.wait_until_ready()

    assert cluster.kube.get(CA)["data"] == ca
    assert {"holder": A.name, "request": B.name}.items() <= team.running().items()
    assert "cordoned" in [
        row["state"] for row in cluster.report("gpus", "--node", MIG.name)["gpus"]
    ]
    team.finish("holder")
    assert team.wait_until_running("waiter") == A.name
    assert team.wait_until_running("meanwhile-0") == MIG.name


@pytest.mark.slow
@pytest.mark.parametrize("commit", [SECOND])
def test_preemption_works_beside_a_released_replica_whichever_leads(
    cluster, team, classes, released
):
    (old,) = cluster.release.pods("scheduler")
    path = f"/api/v1/namespaces/gpupin/pods/{old.name}"
    # Without this label its ReplicaSet lets go of it, so that it outlives the rollout.
    cluster.kube.patch(path, {"metadata": {"labels": {"pod-template-hash": None}}})
    cluster.cleanup.callback(cluster.release.wait_until_ready)
    cluster.cleanup.callback(cluster.kube.delete, path, {"gracePeriodSeconds": 0})
    cluster.configure({}, wait=False)
    assert cluster.kubectl("-n", "gpupin", "rollout", "status", "deployment").returncode == 0
    low = {"priorityClassName": "low", "annotations": LINGERS}
    run_all(team, *(pod(f"low-{at}", pin=uuid, **low) for at, uuid in enumerate(A.uuids[:2])))

    def preempts(at):
        team.create(pod(f"high-{at}", pin=A.uuids[at], priorityClassName="high"))
        try:
            wait_for("a victim", lambda: ending(team))
            assert ending(team).keys() == {f"low-{at}"}
        finally:
            team.finish(f"low-{at}")
        return team.wait_until_running(f"high-{at}") == A.name

    assert leading_scheduler(cluster) is old
    assert preempts(0)
    old.processes["kube-scheduler"].signal_all(signal.SIGSTOP)
    wait_for("the new replica to lead", lambda: leading_scheduler(cluster) not in (None, old))
    assert preempts(1)
    wait_until_told(cluster, team, "high-1", "Preempting")


@pytest.mark.slow
@pytest.mark.parametrize("routing", ["dedicated", "default-scheduler"])
@pytest.mark.parametrize("commit", [SECOND])
def test_a_reservation_outlives_a_rollback_and_pods_that_came_meanwhile_get_full_notice(
    cluster, team, new_namespace, install_released, routing, tmp_path
):
    values, vision = {"routing": routing}, new_namespace()
    default_scheduler.make_certificate(cluster.sandbox, tmp_path)
    install_released(values)
    if routing == "default-scheduler":
        default_scheduler.call_the_extender(cluster.sandbox, tmp_path)
        cluster.cleanup.callback(cluster.sandbox.plane.run_scheduler, {})
    cluster.cleanup.callback(cluster.uninstall)
    cluster.configure(values)
    reserve(cluster, vision, nodes=[A.name], notice="10s")
    wait_for_phase(cluster, "Active")

    cluster.sandbox.helm("rollback", "gpupin", "1", "--namespace=gpupin")
    cluster.values = {"rolled": "back"}
    cluster.release.wait_until_ready()
    run_all(team, pod("meanwhile", gpus=4, annotations=LINGERS, nodeSelector={"zone": "a"}))
    assert wait_for_phase(cluster, "Active")["devices"] == sorted(A.uuids)

    upgraded_at = time.time()
    cluster.configure(values)
    vision.create(pod("owner", gpus=1, nodeSelector={"zone": "a"}))
    told = wait_until_told(cluster, team, "meanwhile", "GPUReserved")
    until = datetime.fromisoformat(re.search(r"From (\S+) it", told)[1]).timestamp()
    wait_for("the eviction", lambda: ending(team))
    assert time.time() >= until >= upgraded_at + 9
    team.finish("meanwhile")
    assert vision.wait_until_running("owner") == A.name
