import json

import pytest

from gpupin.model.formats import keys
from sandbox.pods import container, pod
from tests.builders import GPU, SHARED, gpus
from tests.commands.canned import CannedCluster, workload

A, B = gpus("gpu-a", labels={"zone": "a"}), gpus("gpu-b", labels={"zone": "b"})
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture
def cluster():
    cluster = CannedCluster()
    cluster.add_node(A)["status"]["allocatable"]["rdma/hca"] = "2"
    cluster.add_node(B)
    return cluster


def explain(cluster, what, *flags):
    """Each line with its label, and single spaces."""
    arguments = [what] if isinstance(what, str) else ["-f-"]
    result = cluster.run("explain", *arguments, *flags, input=json.dumps(what))
    return [" ".join(line.split()) for line in result.output.splitlines()]


def labelled(label, lines):
    return [line.removeprefix(f"{label} ") for line in lines if line.startswith(f"{label} ")]


def asking(limits, **spec):
    return pod(gpus=1, containers=[container(resources={"limits": limits})], **spec)


@pytest.mark.parametrize(
    ("target", "kind"),
    [
        *((name, "Deployment") for name in ("deploy", "Deployment", "deployments.apps")),
        *(("sts", "StatefulSet"), ("ds", "DaemonSet"), ("rs", "ReplicaSet")),
        *(("rc", "ReplicationController"), ("job", "Job"), ("cj", "CronJob")),
    ],
)
def test_a_workload_is_named_as_for_kubectl(cluster, target, kind):
    cluster.add(workload(kind, pod(gpus=2)))
    lines = explain(cluster, f"{target}/web")
    assert (lines[0], labelled("fits", lines)) == (f"{kind} team/web", ["gpu-a, gpu-b"])


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("deploy/absent", 'no deployment "absent" in namespace team'),
        ("deploy/", 'no deployment ""'),
        ("..", 'no pod ".."'),
        ("svc/web", '"svc" is not one of: pod, deployment'),
        ("manifests/train.yaml", "for a file, use -f"),
    ],
)
def test_a_name_that_leads_nowhere(cluster, target, words):
    assert words in explain(cluster, target)[0]


def test_a_workloads_own_pods_are_shown_and_may_be_in_its_way(cluster):
    template = pod(pin=A.uuids[0])
    cluster.add(workload("CronJob", template))
    for name, job, node in (
        ("old", "web-1", A.name),
        ("new", "web-2", None),
        ("x", "web-b-1", None),
    ):
        owned = pod(name, pin=A.uuids[0], nodeName=node)
        owned["metadata"]["ownerReferences"] = [{"kind": "Job", "name": job, "controller": True}]
        cluster.add(owned)
    lines = explain(cluster, "cronjob/web")
    assert labelled("has pods", lines) == ["new waiting, old on gpu-a"]
    assert labelled("waits for", lines) == ["gpu-a: team/old"]


@pytest.mark.parametrize(
    ("manifest", "in_the_way"),
    [
        (pod(pin=A.uuids[0]), ["gpu-a: lab/pin"]),
        (pod(pin=A.uuids[1], annotations=SHARED), []),
        (pod(pin=B.uuids[0]), ["gpu-b: lab/any"]),
        (pod(gpus=2), ["gpu-a: lab/pin, lab/shared", "gpu-b: lab/any"]),
        (pod(gpus=2, nodeSelector={"zone": "b"}), ["gpu-b: lab/any"]),
        (pod(gpus=1), []),
        (pod(gpus=5), []),
    ],
)
def test_the_blocking_pods_are_named_if_no_node_fits(cluster, manifest, in_the_way):
    cluster.add(pod("pin", pin=A.uuids[0], nodeName=A.name), "lab")
    cluster.add(pod("shared", pin=A.uuids[1], annotations=SHARED, nodeName=A.name), "lab")
    cluster.add(pod("any", gpus=3, nodeName=B.name), "lab")
    assert labelled("waits for", explain(cluster, manifest)) == in_the_way


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({GPU: 1, "example.com/fpga": 1}, 'it asks for "example.com/fpga", which no node has'),
        ({"nvidia.com/gpus": 1}, f"which no node has. Did you mean {GPU}?"),
        (
            {GPU: 1, "rdma/hca": 3},
            "it asks for 3 rdma/hca, and no node has its GPUs and more than 2",
        ),
        ({GPU: 1, "memory": "999Ti"}, "999Ti memory, and no node has its GPUs and more than 512Gi"),
    ],
)
def test_a_resource_that_no_node_has(cluster, limits, cause):
    lines = explain(cluster, asking(limits))
    assert [cause in line for line in labelled("blocked", lines)] == [True]
    assert not labelled("fits", lines)
    assert all(
        cluster.report("explain", "-f-", input=json.dumps(asking(limits)))["pods"][0][
            "nodes"
        ].values()
    )


def test_a_resource_that_only_some_nodes_have(cluster):
    first = container("first", resources={"limits": {"rdma/hca": 2}})
    lines = explain(cluster, asking({GPU: 1, "rdma/hca": 2, "cpu": "500m"}, initContainers=[first]))
    assert labelled("fits", lines) == ["gpu-a"]
    assert labelled("never", lines) == ["gpu-b. To see why, add -o wide"]
    lines = explain(cluster, asking({GPU: 1, "rdma/hca": 1}), "-o", "wide")
    assert labelled("never", lines) == ["gpu-b: has the GPUs, but no rdma/hca"]
    sidecar = first | {"restartPolicy": "Always"}
    assert labelled("blocked", explain(cluster, asking({"rdma/hca": 1}, initContainers=[sidecar])))


def test_a_pod_whose_scheduler_is_gone_does_not_fit(cluster):
    def verdicts(what):
        lines = explain(cluster, what)
        return labelled("fits", lines), " ".join(labelled("blocked", lines))

    cluster.add(pod(gpus=1, schedulerName=keys.SCHEDULER_NAME))
    assert verdicts(pod(gpus=1)) == (["gpu-a, gpu-b"], "")
    fits, blocked = verdicts("train")
    assert (fits, "does not run since gpupin is not installed" in blocked) == ([], True)

    cluster.install()
    scheduler = cluster.add(workload("Deployment", pod(), "gpupin-scheduler"), "gpupin")
    for what in ("train", pod(gpus=1)):
        fits, blocked = verdicts(what)
        assert (fits, "no pod of scheduler gpupin is ready" in blocked) == ([], True)
    scheduler["status"]["readyReplicas"] = 1
    assert verdicts("train") == (["gpu-a, gpu-b"], "")


def test_another_scheduler_is_judged_by_whether_it_has_tried_the_pod(cluster):
    manifest = pod(gpus=1, schedulerName="volcano")
    lines = explain(cluster, manifest)
    assert not labelled("fits", lines)
    assert 'Not checked: whether scheduler "volcano" runs' in labelled("maybe", lines)[0]
    stored = cluster.add(manifest)
    stored["metadata"]["creationTimestamp"] = LONG_AGO
    assert "has never tried it" in labelled("blocked", explain(cluster, "train"))[0]
    stored["status"]["conditions"] = [{"type": "PodScheduled", "reason": "Unschedulable"}]
    assert labelled("fits", explain(cluster, "train"))


def test_a_gated_pod_is_blocked(cluster):
    lines = explain(cluster, pod(gpus=1, schedulingGates=[{"name": "example.com/wait"}]))
    assert '"example.com/wait"' in labelled("blocked", lines)[0]


def test_a_pod_that_waits_is_not_called_refused(cluster):
    cluster.install()
    cluster.add(pod(pin=A.uuids[0], schedulerName=keys.SCHEDULER_NAME, **TOLERANT))
    cluster.add_node(A, annotations={keys.CORDONED: A.uuids[0]})
    lines = explain(cluster, "train")
    assert not labelled("refused", lines)
    assert f"gpu-a: has {A.uuids[0]} cordoned" in labelled("no", lines)


@pytest.mark.parametrize("kind", ["pod", "POD", " Pod "])
def test_a_misspelled_kind(cluster, kind):
    assert explain(cluster, pod() | {"kind": kind})[0].endswith("which is spelled Pod")


def test_more_gpus_than_any_node_has(cluster):
    lines = explain(cluster, pod(gpus=5))
    assert labelled("blocked", lines) == [f"it asks for 5 {GPU}, and no node has more than 4"]
    assert lines[1].startswith("It can never start")
    lines = explain(CannedCluster(), pod(gpus=1))
    assert labelled("blocked", lines) == [f"it asks for 1 {GPU}, and no node has any"]


def test_without_an_extender_a_request_is_judged_as_the_stock_scheduler_will(cluster):
    cluster.install(routing="none")
    cluster.add(pod("pin", pin=A.uuids[0], nodeName=A.name))
    cluster.add(pod("job", gpus=1, nodeName=B.name))
    lines = explain(cluster, pod(gpus=4))
    assert labelled("fits", lines) == ["gpu-a"]
    assert labelled("no", lines) == [f"gpu-b: has too few free {GPU}"]
    (warning,) = labelled("warning", lines)
    assert warning.startswith("its scheduler does not ask gpupin, so it may start on gpu-a, which")


def test_without_an_extender_a_pin_waits_for_the_lock_and_for_nothing_else(cluster):
    cluster.install(routing="none")
    cluster.add(pod("pin", pin=A.uuids[0], nodeName=A.name))
    cluster.add(pod("job", gpus=3, nodeName=A.name))
    lines = explain(cluster, pod(pin=A.uuids[0]))
    assert f"gpu-a: has {A.uuids[0]} pinned by another pod" in labelled("no", lines)
    assert labelled("fits", explain(cluster, pod(pin=A.uuids[1]))) == ["gpu-a"]


ALLOCATE_FAILED = "Pod was rejected: Allocate failed due to {}, which is unexpected"


@pytest.mark.parametrize(
    ("reason", "message", "cause"),
    [
        (
            "UnexpectedAdmissionError",
            ALLOCATE_FAILED.format("rpc error: code = Unknown desc = gpupin: GPU-1 is cordoned"),
            "the relay refused it, since GPU-1 is cordoned",
        ),
        (
            "UnexpectedAdmissionError",
            ALLOCATE_FAILED.format("no healthy devices present; cannot allocate unhealthy devices"),
            "the device plugin or the relay was away, as after a reboot or in a restart",
        ),
        (
            "UnexpectedAdmissionError",
            ALLOCATE_FAILED.format("requested number of devices unavailable for nvidia.com/gpu"),
            "the node had fewer free GPUs than it was still advertising",
        ),
        (
            "OutOfnvidia.com/gpu",
            "Pod was rejected: Node didn't have enough resource: nvidia.com/gpu",
            "the node had fewer free GPUs than it was still advertising",
        ),
    ],
)
def test_a_pod_that_failed_at_its_node_is_told_why_and_what_to_do(cluster, reason, message, cause):
    status = {"phase": "Failed", "reason": reason, "message": message}
    cluster.add(pod("job", gpus=1, nodeName=A.name), status=status)
    lines = explain(cluster, "job")
    assert (labelled("failed", lines), labelled("placed", lines)) == ([f"on gpu-a: {cause}"], [])
    assert "Delete it and create it again" in labelled("hint", lines)[0]


def test_a_pod_that_ran_and_then_failed_was_placed(cluster):
    cluster.add(pod("job", gpus=1, nodeName=A.name), status={"phase": "Failed"})
    assert labelled("placed", explain(cluster, "job")) == ["on gpu-a"]
