"""What explain and doctor say of preemption."""

import json
import time

import pytest

from gpupin.model.formats import keys
from gpupin.model.formats.plans import Pause, Plans
from gpupin.model.state.holds import Hold
from sandbox.pods import pod
from tests.builders import GPU, gpus
from tests.commands.canned import CannedCluster

A, B = gpus("gpu-a", labels={"zone": "a"}), gpus("gpu-b", labels={"zone": "b"})
OURS = {"schedulerName": keys.SCHEDULER_NAME}


@pytest.fixture
def cluster():
    cluster = CannedCluster()
    cluster.add_node(A)
    cluster.add_node(B)
    cluster.add({"kind": "Namespace", "metadata": {"name": "team"}})
    for name, value, policy in (("urgent", 9, None), ("patient", 9, "Never"), ("low", -1, None)):
        found = {"kind": "PriorityClass", "metadata": {"name": name}}
        cluster.add(found, value=value, preemptionPolicy=policy)
    return cluster


def run_pin(cluster, name, machine, **fields):
    manifest = pod(name, pin=machine.uuids[0], nodeName=machine.name, **fields)
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    return cluster.add(manifest, "lab", status=ready)


def preempts(cluster, *flags, name=None, **spec):
    manifest = pod(gpus=4, **{"priorityClassName": "urgent"} | spec)
    shown = cluster.run("explain", name or "-f-", *flags, input=json.dumps(manifest)).output
    lines = (" ".join(line.split()) for line in shown.splitlines())
    return [line.removeprefix("preempts ") for line in lines if line.startswith("preempts ")]


def about(words, cluster):
    return [line for line in cluster.findings() if words in line]


def test_explain_names_the_victims(cluster):
    run_pin(cluster, "dear", A, priority=5)
    run_pin(cluster, "cheap", B, priority=-1)
    assert preempts(cluster) == ["gpu-b: would evict lab/cheap"]
    assert preempts(cluster, nodeSelector={"zone": "a"}) == ["gpu-a: would evict lab/dear"]
    assert not preempts(cluster, priorityClassName="low")
    assert not preempts(cluster, priorityClassName="patient")
    assert not preempts(cluster, "--preemption=false")


def test_explain_says_when_victims_tie(cluster):
    run_pin(cluster, "one", A)
    run_pin(cluster, "other", B)
    assert preempts(cluster) == ["gpu-a: would evict lab/one, or other pods that tie with them"]


def test_explain_goes_by_budgets(cluster):
    run_pin(cluster, "dear", A, priority=5)
    run_pin(cluster, "cheap", B, labels={"app": "cheap"})
    budget = {"kind": "PodDisruptionBudget", "metadata": {"name": "cheap"}}
    status = {"desiredHealthy": 1, "disruptionsAllowed": 0}
    cluster.add(budget, "lab", spec={"selector": {"matchLabels": {"app": "cheap"}}}, status=status)
    assert preempts(cluster) == ["gpu-a: would evict lab/dear"]
    (found,) = preempts(cluster, nodeSelector={"zone": "b"})
    assert found.startswith("nobody: the pods that hold what it needs are protected")


def test_explain_shows_a_plan_that_is_under_way(cluster):
    run_pin(cluster, "one", A)
    run_pin(cluster, "other", B)
    uid = cluster.add(pod(gpus=4, priority=9, **OURS))["metadata"]["uid"]
    cluster.publish(Hold(uid, A.name, time.time() + 60, preempted=True))
    assert preempts(cluster, name="train") == [
        "gpu-a: pods are ending there, and their GPUs are kept for it"
    ]


@pytest.mark.parametrize(
    ("was_taken", "cause", "finding"),
    [
        (False, "and it did not start", "team/train, which then did not start"),
        (True, "a pod of StatefulSet lab/serve", "but StatefulSet lab/serve took the GPUs back"),
    ],
)
def test_both_tell_of_evictions_that_were_in_vain(cluster, was_taken, cause, finding):
    cluster.install()
    scheduler = {"kind": "Deployment", "metadata": {"name": "gpupin-scheduler"}}
    cluster.add(scheduler, "gpupin", spec={"template": {"spec": {}}}, status={"readyReplicas": 1})
    run_pin(cluster, "other", B)
    taker = run_pin(cluster, "serve-0", A)["metadata"]
    taker["ownerReferences"] = [{"kind": "StatefulSet", "name": "serve", "controller": True}]
    uid = cluster.add(pod(gpus=4, priority=9, **OURS))["metadata"]["uid"]
    assert about(finding, cluster) == []
    taken_by, now = taker["uid"] if was_taken else None, time.time()
    pause = Pause(failures=1, since=now, until=now + 600, taken_by=taken_by)
    cluster.store_plans(Plans(pauses={uid: pause}))
    assert any(cause in line for line in preempts(cluster, name="train"))
    assert len(about(finding, cluster)) == 1


@pytest.mark.parametrize(
    ("hard", "values", "is_limited"),
    [
        ({f"requests.{GPU}": "0"}, ["urgent"], True),
        ({"pods": "1"}, ["urgent", "other"], True),
        ({f"requests.{GPU}": "0"}, ["other"], False),
        ({"requests.cpu": "0"}, ["urgent"], False),
    ],
)
def test_doctor_says_who_may_use_a_class_that_evicts_others(cluster, hard, values, is_limited):
    term = {"scopeName": "PriorityClass", "operator": "In", "values": values}
    spec = {"hard": hard, "scopeSelector": {"matchExpressions": [term]}}
    cluster.add({"kind": "ResourceQuota", "metadata": {"name": "urgent"}}, spec=spec)
    (found,) = about("PriorityClass", cluster)
    if is_limited:
        assert found.startswith("ok every PriorityClass that evicts others is limited")
    else:
        assert "may use PriorityClass urgent (9), and so evict others' GPU pods: team" in found
