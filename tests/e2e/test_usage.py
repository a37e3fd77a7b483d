"""From a pod to `gpupin usage` and `gpupin jobs`, through all the real parts between."""

import time
from unittest import mock

import pytest

from gpupin.model.formats.period import HOUR
from gpupin.model.formats.processes import ANNOTATION
from gpupin.sources.kube.dashboard import TOKEN_HEADER
from gpupin.sources.objects.nodes import NODES
from sandbox.kubelets import USE_ANNOTATION
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.e2e.cluster import A, B, http

pytestmark = pytest.mark.slow

USER = "hub.jupyter.org/username"
VALUES = {"userLabels": [USER]}


def test_what_a_pod_holds_and_wastes_reaches_those_who_may_see_it(cluster, team, new_namespace):
    created_at = time.time()
    team.create(pod("notebook", pin=A.uuids[0], annotations={USE_ANNOTATION: "10", USER: "ada"}))
    admin, stranger = cluster.through_service_proxy(), cluster.editor_of(new_namespace())

    def idle_jobs():
        jobs = cluster.report("jobs", "-A", "--idle", kubeconfig=admin)["jobs"]
        return [job for job in jobs if job["idleSeconds"] > 6]  # more than the window

    (job,) = wait_for("the job to have been idle for a while", idle_jobs)
    assert job["name"] == "notebook"
    assert job["wastedGpuHours"] > 0
    wasted = f'gpupin_idle_wasted_gpu_seconds{{namespace="{team.name}"}}'
    wait_for("its metric", lambda: cluster.metrics().get(wasted))

    since = ("usage", "--since", "10m")

    def recorded():
        report = cluster.report(*since, kubeconfig=admin)
        return any(row["namespace"] == team.name for row in report["usage"]) and report

    report = wait_for("its usage", recorded)
    (row,) = (row for row in report["usage"] if row["namespace"] == team.name)
    assert 0 < row["heldHours"] * HOUR < report["until"] - created_at + report["stepSeconds"]
    assert row["usedHours"] < row["idleHours"]
    table = cluster.gpupin(*since, kubeconfig=stranger).stdout
    assert "(others)" in table
    assert team.name not in table
    url = f"http://{cluster.release.service('dashboard')}/internal/usage"
    assert team.name not in http("GET", url).text

    def people(kubeconfig):
        rows = cluster.report(*since, "--by=user,model", kubeconfig=kubeconfig)["usage"]
        return {row["user"] for row in rows} - {None}

    assert [people(each) for each in (admin, cluster.editor_of(team), stranger)] == [
        {"ada"},
        {"ada"},
        set(),
    ]
    forged = {TOKEN_HEADER: cluster.user_of(team)[0]}
    assert '"ada"' not in http("GET", url, params={"by": "namespace,user"}, headers=forged).text
    cluster.namespaces.remove(team)
    cluster.kubectl("delete", "namespace", team.name)
    assert team.name in cluster.gpupin(*since, kubeconfig=admin).stdout
    assert "such as 7d" in http("GET", url, params={"since": "7"}).json()["problem"]
    assert http("GET", url, params={"by": "pod"}).status_code == 400


def test_the_process_behind_outside_use_shows_only_to_an_admin(cluster, team):
    uuid, name = B.uuids[0], "miner\x1b[2J"
    cluster.sandbox.rewire(B, processes={uuid: {4242: name}})
    cluster.cleanup.callback(cluster.sandbox.rewire, B)
    team.create(pod("sees-all", pin="all", nodeName=B.name))
    cluster.busy([uuid])

    def explained():
        rows = cluster.report("jobs", "-A")["outsideUse"]
        return rows and rows[0]["processes"] and rows[0]["since"] and rows

    (row,) = wait_for("the process", explained)
    assert row["processes"] == [{"pid": 4242, "name": name, "user": mock.ANY}]
    assert row["suspects"] == [f"{team.name}/sees-all"]
    assert "miner\\x1b[2J (4242" in cluster.gpupin("jobs", "-A").stdout

    findings = [result["finding"] for result in cluster.report("doctor")["results"]]
    (finding,) = (
        text for text in findings if f"{uuid} on {B.name} is in outside use since" in text
    )
    assert "(PID 4242)" in finding
    assert f"; suspects: {team.name}/sees-all" in finding

    url = f"http://{cluster.release.service('dashboard')}/api/v1/jobs"

    def page(token):
        return http("GET", url, headers={"Authorization": f"Bearer {token}"}).text

    wait_for("the dashboard to show it", lambda: "miner" in page(cluster.sandbox.plane.token))
    token, _ = cluster.user_of(team)
    for seen in (page(token), http("GET", url).text, str(cluster.kube.get(f"{NODES}/{B.name}"))):
        assert uuid in seen
        assert "miner" not in seen


def test_the_agent_may_change_nothing_of_a_pod_but_that_annotation_on_its_own(cluster):
    own, other, *_ = cluster.release.pods("agent")

    def refusal(local, verb, *change):
        as_agent = ("--kubeconfig", own.directory / "kubeconfig", "-n", "gpupin")
        return cluster.kubectl(
            *as_agent, verb, "pod", local.name, "--dry-run=server", *change
        ).stderr

    annotate = ("annotate", f"{ANNOTATION}={{}}", "--overwrite")
    assert refusal(own, *annotate) == ""
    assert "only its own pod" in refusal(other, *annotate)
    assert "only the annotation" in refusal(own, "annotate", "other=x")
    assert "only the annotation" in refusal(own, "label", "other=x")
    image = '{"spec": {"containers": [{"name": "agent", "image": "other"}]}}'
    assert "only the annotation" in refusal(own, "patch", "--patch", image)
