import pytest
import yaml

from gpupin.sources.objects import kueue
from sandbox.kubelets import USE_ANNOTATION
from sandbox.pods import container, pod
from sandbox.processes import free_port, wait_for
from tests.builders import GPU, real_file
from tests.commands.canned import workload
from tests.e2e.cluster import MIG, A, B

SLICE = "nvidia.com/mig-1g.10gb"


def table(result):
    assert result.exit_code == 0, result.output
    return [line.split() for line in result.stdout.splitlines()]


@pytest.fixture
def scene(cluster, team):
    cluster.busy(B.uuids[:1])
    team.create(pod("notebook", pin=A.uuids[0], annotations={USE_ANNOTATION: "10"}))
    team.create(pod("embed", gpus=1, resource=SLICE))
    team.create(pod("cpu", nodeName=A.name))
    wait_for("all to run", lambda: len(team.running()) == 3)
    wait_for(
        "all to be located", lambda: all(j["percent"] for j in cluster.report("jobs", "-A")["jobs"])
    )


def test_the_views_agree_and_what_is_free_is_what_gets_placed(cluster, team, scene):
    nodes = {(row["name"], row["resource"]): row for row in cluster.report("nodes")["nodes"]}
    figures = ("total", "counted", "pinned", "foreign", "free")
    assert [nodes[A.name, GPU][name] for name in figures] == [4, 0, 1, 0, 0]
    assert [nodes[B.name, GPU][name] for name in figures] == [4, 0, 0, 1, 3]
    assert [nodes[MIG.name, SLICE][name] for name in figures] == [2, 1, 0, 0, 1]
    assert [GPU, "NVIDIA", "A100-SXM4-40GB", "3", "3", "yes"] in table(cluster.gpupin("free"))
    assert table(cluster.gpupin("nodes", "-o", "wide"))[0][-2:] == ["WITHHELD", "LOST"]

    rows = {row[0]: row for row in table(cluster.gpupin("gpus", "-o", "wide"))}
    assert {"pinned", f"{team.name}/notebook", "10%", "4.0Gi/40.0Gi"} <= set(rows[A.uuids[0]])
    assert {"1g.10gb", MIG.gpus[0].uuid} <= set(rows[MIG.uuids[1]])
    assert yaml.safe_load(cluster.gpupin("free", "-o", "yaml").stdout) == cluster.report("free")

    team.create(pod("too-large", gpus=4))
    team.wait_until_waiting("too-large")
    team.create(pod("largest", gpus=3))
    assert team.wait_until_running("largest") == B.name


def test_the_load_of_a_request_that_has_just_started_is_not_called_foreign(cluster, team):
    cluster.busy(B.uuids[:1])

    def runs_on_an_idle_gpu():
        team.clear()
        team.create(pod(gpus=1, nodeSelector={"zone": "b"}))
        team.wait_until_running("train")
        return len(cluster.sandbox.kubelets.idle(B)) == 2

    wait_for("the kubelet to pick an idle GPU", runs_on_an_idle_gpu)

    def states_once_both_show():
        rows = cluster.report("gpus", "--node", B.name, "--max-lag-seconds=10")["gpus"]
        return sum(row["percent"] > 0 for row in rows) == 2 and [row["state"] for row in rows]

    states = wait_for("readings of both loads", states_once_both_show)
    assert sorted(states) == ["counted", "foreign", "free", "free"]


def test_jobs_marks_the_idle_and_lists_all_of_a_node(cluster, team, scene):
    def idle():
        return [job["name"] for job in cluster.report("jobs", "-A", "--idle")["jobs"]]

    assert wait_for("a whole idle window", idle) == ["notebook"]
    plain = cluster.gpupin("-n", team.name, "jobs").stdout
    assert "% use, " in plain
    assert "\x1b" not in plain
    assert f"\x1b[31m{team.name}" in cluster.gpupin("jobs", "-A", color=True).stdout
    owners = {
        job["name"][:12]: job["owner"] for job in cluster.report("jobs", "--node", A.name)["jobs"]
    }
    assert owners == {"notebook": None, "cpu": None, "gpupin-agent": "DaemonSet/gpupin-agent"}
    assert "-A shows all" in cluster.gpupin("jobs").stderr


def test_explain(cluster, team, scene, tmp_path):
    manifests = [pod("count", gpus=2), pod("pin", pin=A.uuids[0]), pod("typo", pin=A.uuids[0][:12])]
    (tmp_path / "pods.yaml").write_text(yaml.safe_dump_all(manifests), "utf-8-sig", newline="\r\n")
    result = cluster.gpupin("explain", "-f", str(tmp_path / "pods.yaml"))
    assert result.exit_code == 1
    for line in (
        'spec.schedulerName = "gpupin"',
        "fits      gpu-b",
        "no        gpu-a: has a pinned, reserved or cordoned GPU",
        f"no        gpu-a: has {A.uuids[0]} pinned by another pod",
        f"Did you mean {A.uuids[0]}",
    ):
        assert line in result.stdout
    assert "placed    on gpu-a" in cluster.gpupin("explain", "notebook", "-n", team.name).stdout
    cluster.gpupin("cordon", A.uuids[0])
    running = cluster.gpupin("explain", "notebook", "-n", team.name)
    cluster.gpupin("uncordon", A.uuids[0])
    assert (running.exit_code, "warning   if created now:" in running.stdout) == (0, True)
    team.create(pod("large", gpus=4))
    team.wait_until_waiting("large")
    assert "waits     0/4 nodes" in cluster.gpupin("explain", "pod/large", "-n", team.name).stdout


def test_doctor_and_explain_read_workloads(cluster, team):
    def create(kind, name, template, **spec):
        template["metadata"]["labels"] = labels = {"app": name}
        if kind == "Deployment":
            spec["selector"] = {"matchLabels": labels}
        manifest = workload(kind, template, name, **spec)
        manifest["metadata"]["namespace"] = team.name
        cluster.apply(manifest | {"apiVersion": "batch/v1" if "Job" in kind else "apps/v1"})

    create("CronJob", "nightly", pod(pin=A.uuids[1][:12], restartPolicy="Never"))
    create("Deployment", "web", pod(pin=A.uuids[0], annotations={"gpupin.io/shared": "true"}))
    create("Deployment", "confined", pod(gpus=1, nodeSelector={"zone": "a"}), replicas=0)
    (running,) = wait_for("web to run", team.running)
    found = cluster.gpupin("doctor").stdout
    for words in (
        f"new pods of CronJob {team.name}/nightly would be refused",
        f"Deployment {team.name}/web pins a GPU, and in an update",
        f"Deployment {team.name}/confined can run only on gpu-a",
        f'Deployment {team.name}/web: annotation "gpupin.io/shared" has no effect',
    ):
        assert found.count(words) == 1, found

    told = cluster.gpupin("explain", "deploy/web", "-n", team.name).stdout
    assert f"has pods  {running} on gpu-a" in told
    assert f"waits for gpu-a: {team.name}/{running}" in told
    assert cluster.gpupin("explain", "cj/nightly", "-n", team.name).exit_code == 1

    limits = {"limits": {GPU: 1, "example.com/fpga": 1}}
    team.create(pod("fpga", gpus=1, containers=[container(resources=limits)]))
    team.wait_until_waiting("fpga", "Insufficient example.com/fpga")
    told = cluster.gpupin("explain", "fpga", "-n", team.name).stdout
    assert ("which no node has" in told, "  fits" in told) == (True, False)


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        (["explain", "absent"], None, 'no pod "absent" in namespace default'),
        (["explain", "-f-"], "kind: pod", 'skipped kind "pod"'),
        (
            ["explain", "-f-"],
            "kind: Pod\nspec: {containers: [{env: x}]}",
            "$.spec.containers[0].env",
        ),
        (["explain", "-f-"], "kind: Pod", "has no containers"),
        (["jobs", "--node", "\x1b[2J"], None, r'no node "\x1b[2J"'),
        (["nodes", "--context", "absent"], None, "cannot load a cluster"),
        (["nodes", "--prometheus-url", "prometheus:9090"], None, "should look like http://"),
    ],
)
def test_an_ordinary_mistake_gets_one_clear_line(cluster, arguments, stdin, words):
    result = cluster.gpupin(*arguments, input=stdin)
    assert (result.exit_code, words in result.stderr) == (1, True), result.output


def test_without_prometheus_figures_are_marked(cluster):
    room = cluster.report("free", "--prometheus-url", f"http://127.0.0.1:{free_port()}")[
        "resources"
    ][GPU]
    assert (room["total"], room["measured"], "Connection refused" in room["reason"]) == (
        8,
        False,
        True,
    )


def test_a_user_with_few_rights_sees_what_they_can_and_what_is_missing(cluster, team, scene):
    _, kubeconfig = cluster.user_of(team)
    report = cluster.report("jobs", kubeconfig=kubeconfig)
    assert sorted(job["name"] for job in report["jobs"]) == ["embed", "notebook"]
    assert "you may not list nodes" in report["notes"][0]
    assert f"outside namespace {team.name}" in report["notes"][1]


@pytest.mark.parametrize(
    ("crd", "version"),
    [(None, "v1beta1"), (None, "v1beta2"), ("v0.10.0", "v1beta1"), ("v0.19.2", "v1beta2")],
)
def test_queues(cluster, team, crd, version):
    wait_for("Kueue to be gone", lambda: kueue.NOT_INSTALLED in cluster.gpupin("queues").stderr)
    if crd:
        cluster.apply(real_file(f"kueue/crd-{crd}-clusterqueues.yaml").read_text())
        cluster.wait_for_api(kueue.GROUP, version, "clusterqueues")
    else:
        cluster.define(kueue.GROUP, "ClusterQueue", "clusterqueues", [version])
    assert kueue.NO_QUEUES in cluster.gpupin("queues").stderr
    assert (
        kueue.NO_PERMISSION in cluster.gpupin("queues", kubeconfig=cluster.user_of(team)[1]).stderr
    )

    def flavors(key, *amounts):
        names = (GPU, "whole-gpus", "cpu")
        return [
            {
                "name": f"flavor-{at}",
                "resources": [{"name": n, key: a} for n, a in zip(names, row, strict=True)],
            }
            for at, row in enumerate(amounts)
        ]

    group = {
        "coveredResources": [GPU, "whole-gpus", "cpu"],
        "flavors": flavors("nominalQuota", ("1k", 7, 9), (8, 0, 9)),
    }
    spec = {"cohort" if version == "v1beta1" else "cohortName": "lab", "resourceGroups": [group]}
    status = {
        "admittedWorkloads": 2,
        "reservingWorkloads": 3,
        "pendingWorkloads": 4,
        "flavorsUsage": flavors("total", ("2", 1, 1), (3, 0, 1)),
    }
    path = f"/apis/{kueue.GROUP}/{version}/clusterqueues"
    header = {
        "apiVersion": f"{kueue.GROUP}/{version}",
        "kind": "ClusterQueue",
        "metadata": {"name": "q"},
    }
    cluster.kube.create(path, header | {"spec": spec, "status": status})
    if crd:
        cluster.kube.patch(f"{path}/q/status", {"status": status})
    assert table(cluster.gpupin("queues"))[1:] == [
        ["q", "lab", "BestEffortFIFO", "2", "4", "3", *line, "-"]
        for line in (
            ("flavor-0", GPU, "2", "1000"),
            ("flavor-0", "whole-gpus", "1", "7"),
            ("flavor-1", GPU, "3", "8"),
            ("flavor-1", "whole-gpus", "0", "0"),
        )
    ]
    assert cluster.report("queues")["queues"][0]["resources"][GPU]["quota"] == 1008


def test_a_users_secret_is_not_sent_to_the_installed_url(cluster):
    report = cluster.report("free", "--prometheus-header", "X-Key: secret")
    assert report["notes"] == ["no Prometheus is set; pass --prometheus-url"]
