"""Nobody is evicted in vain, under both routings that have an extender, with the chart's RBAC."""

import time

import pytest

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.model.formats.period import timestamp
from gpupin.sources.kube.client import Kube
from sandbox import default_scheduler
from sandbox.hardware import A100, Machine
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.builders import GPU
from tests.commands.canned import workload
from tests.e2e.cluster import A, B, burst, scrape, total
from tests.e2e.contested import (
    HERE,
    LINGERS,
    NODE,
    allocatable,
    ending,
    events,
    leading_scheduler,
    local_volume,
    run_all,
    wait_for_its_relay,
    wait_until_told,
)
from tests.e2e.reserving import BORROWS, reserve, wait_for_phase

MACHINE = Machine(NODE, relay=keys.EXACT_MODE).add(A100, 4)
UUIDS = MACHINE.uuids
LOW, HIGH = {"priorityClassName": "low"}, {"priorityClassName": "high"}


@pytest.fixture(
    scope="module", params=["dedicated", pytest.param("default-scheduler", marks=pytest.mark.slow)]
)
def routing(any_cluster, request, tmp_path_factory):
    """The first has two replicas. The second always has one extender."""
    cluster, directory = any_cluster, tmp_path_factory.mktemp("tls")
    cluster.uninstall()
    default_scheduler.make_certificate(cluster.sandbox, directory)
    values = {"routing": request.param, "scheduler": {"replicas": 2}}
    cluster.configure(values | {"dashboard": {"enabled": False}})
    if request.param == "default-scheduler":
        default_scheduler.call_the_extender(cluster.sandbox, directory)
    cluster.sandbox.add(MACHINE)
    wait_for_its_relay(cluster, cluster.sandbox.namespace("trial"), MACHINE)
    yield request.param
    cluster.remove(MACHINE)
    cluster.uninstall()
    cluster.sandbox.plane.run_scheduler({})


@pytest.fixture
def cluster(any_cluster, routing):
    wait_for("the node to be empty", lambda: allocatable(any_cluster, GPU) == len(UUIDS))
    yield any_cluster
    for namespace in any_cluster.namespaces:
        for name in namespace.running():  # some would linger
            namespace.finish(name)
    assert any_cluster.clear() == [], "these devices had two holders"


def holder(at, **fields):
    annotations = {"gpupin.io/one-of": UUIDS[at]} | LINGERS
    return pod(f"holder-{at}", gpus=1, annotations=annotations, **fields)


def evictions_counted(cluster, routing):
    component, scheme = ("scheduler", "http") if routing == "dedicated" else ("extender", "https")
    addresses = (each.address(scheme) for each in cluster.release.pods(component))
    pages = (scrape(f"{scheme}://{host}:{port}") for host, port in addresses)
    return sum(total(page, 'gpupin_evictions_total{reason="priority"}') for page in pages)


def create_quota(cluster, team, gpus, **spec):
    path, hard = f"/api/v1/namespaces/{team.name}/resourcequotas", {f"requests.{GPU}": str(gpus)}
    cluster.kube.create(path, {"metadata": {"name": "gpus"}, "spec": {"hard": hard} | spec})
    wait_for("the quota's status", lambda: cluster.kube.get(f"{path}/gpus")["status"])


def test_one_gpu_costs_one_pod_however_often_the_scheduler_retries(cluster, team, classes):
    run_all(team, pod("pin", pin=UUIDS[0], annotations=LINGERS, **LOW))
    run_all(team, pod("request", gpus=3, **HERE))
    team.create(pod("high", gpus=1, **HIGH, **HERE))
    wait_until_told(cluster, team, "high", "Preempting")
    for name in ("one", "two", "three"):  # each that ends makes the scheduler try again
        run_all(team, pod(name, gpus=1, nodeSelector={"zone": "b"}))
        team.delete(name)
    assert ending(team).keys() == {"pin"}
    team.finish("pin")
    team.wait_until_running("high")
    assert team.running().keys() == {"request", "high"}


def test_the_schedulers_own_victims_are_on_record(cluster, routing, team, classes):
    before = evictions_counted(cluster, routing)
    run_all(team, *(pod(f"low-{n}", gpus=1, **HERE) for n in range(4)))
    team.create(pod("high", gpus=4, **HIGH, **HERE))
    team.wait_until_running("high")
    assert "Evicted 4 pod(s)" in wait_until_told(cluster, team, "high", "Preempting")
    assert events(cluster, team, "Preempted") == {}, "the scheduler has evicted them"
    assert evictions_counted(cluster, routing) == before + 4


def test_nobody_is_evicted_for_a_pod_whose_volume_is_in_use(cluster, team, classes):
    volumes = [local_volume(cluster, team, "ReadWriteOncePod")]
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    run_all(team, pod("writer", volumes=volumes, **HIGH, **tolerant))
    # A pin without a limit, which the scheduler cannot count.
    run_all(team, pod("pin", pin=",".join(UUIDS), annotations={keys.SHARE: "true"}, **LOW))
    team.create(pod("high", gpus=1, volumes=volumes, **HIGH, **HERE))
    assert "ReadWriteOncePod" in wait_until_told(cluster, team, "high", "PreemptionBlocked")
    assert team.running().keys() == {"writer", "pin"}


def test_a_deployment_where_gpupin_is_off_is_not_evicted(cluster, team, new_namespace, classes):
    legacy, labels = new_namespace({keys.MODE: keys.MODE_OFF}), {"app": "serve"}
    template = pod(gpus=4, labels=labels, **HERE)
    manifest = workload("Deployment", template, selector={"matchLabels": labels})
    path = f"/apis/apps/v1/namespaces/{legacy.name}/deployments"
    cluster.kube.create(path, manifest)
    cluster.cleanup.callback(cluster.kube.delete, f"{path}/web")
    before = wait_for("its pod", legacy.running)
    team.create(pod("high", pin=UUIDS[0], **HIGH))
    assert "where gpupin is off" in wait_until_told(cluster, team, "high", "PreemptionBlocked")
    assert (legacy.running(), ending(legacy)) == (before, {})


def test_nobody_is_evicted_while_a_terminating_pod_will_make_room(cluster, team, classes):
    run_all(team, holder(0))
    run_all(team, pod("low", gpus=3, **LOW, **HERE))
    cluster.kube.delete(f"{team.path}/holder-0")
    team.create(pod("high", gpus=1, **HIGH, **HERE))
    assert "terminating pods" in wait_until_told(cluster, team, "high", "NotPreempting")
    team.finish("holder-0")
    team.wait_until_running("high")
    assert team.running().keys() == {"low", "high"}


def test_a_budget_that_allows_one_loses_one_to_three_preemptors(cluster, team, classes):
    labels = {"app": "guarded"}
    run_all(team, *(holder(at, labels=labels) for at in range(3)), holder(3, **LOW))
    budgets = f"/apis/policy/v1/namespaces/{team.name}/poddisruptionbudgets"
    spec = {"selector": {"matchLabels": labels}, "minAvailable": 2}
    cluster.kube.create(budgets, {"metadata": {"name": "guarded"}, "spec": spec})
    wait_for("it", lambda: cluster.kube.get(f"{budgets}/guarded")["status"]["disruptionsAllowed"])
    selectors = ({"gpupin.io/one-of": uuid} for uuid in UUIDS[:3])
    burst(team, [pod(f"high-{n}", gpus=1, annotations=s, **HIGH) for n, s in enumerate(selectors)])
    wait_for("two to be told", lambda: len(events(cluster, team, "PreemptionBlocked")) >= 2)
    wait_for("one to preempt", lambda: events(cluster, team, "Preempting"))
    (victim,) = ending(team)
    assert victim != "holder-3"


def test_a_plan_keeps_its_quota_and_a_scoped_quota_holds(cluster, team, new_namespace, classes):
    """On nodes without a relay, where a pin has no limit for Kubernetes to count."""
    small, barred = new_namespace(), new_namespace()
    create_quota(cluster, small, 1)
    term = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
    create_quota(cluster, barred, 0, scopeSelector={"matchExpressions": [term]})
    run_all(team, pod("low", pin=A.uuids[0], annotations=LINGERS, **LOW))
    with pytest.raises(ApiError, match="ResourceQuota gpus"):
        barred.create(pod("high", pin=A.uuids[0], **HIGH))
    run_all(barred, pod("ordinary", pin=B.uuids[1]))

    small.create(pod("high", pin=A.uuids[0], **HIGH))
    wait_until_told(cluster, small, "high", "Preempting")
    small.create(pod("later", pin=B.uuids[0]))
    small.wait_until_waiting("later", "kept for its pods that wait")
    team.finish("low")
    assert small.wait_until_running("high") == A.name


def refuse_evictions(cluster, team, prefix):
    """Of the pods with such a name, though not in a dry run. Gives a function that ends that."""
    group, metadata = "admissionregistration.k8s.io/v1", {"name": "refuse-evictions"}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/eviction"]}]},
            "validations": [
                {"expression": f"request.dryRun || !request.name.startsWith('{prefix}')"}
            ],
        },
        "validatingadmissionpolicybindings": {
            "policyName": metadata["name"],
            "validationActions": ["Deny"],
        },
    }

    def is_refused():
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": prefix}}
        with pytest.raises(ApiError) as error:
            cluster.kube.create(f"{team.path}/{prefix}/eviction", eviction)
        return error.value.status != 404

    def allow():
        for plural in specs:
            cluster.kube.delete(f"/apis/{group}/{plural}/{metadata['name']}")

    for plural, spec in specs.items():
        cluster.kube.create(f"/apis/{group}/{plural}", {"metadata": metadata, "spec": spec})
    cluster.cleanup.callback(allow)
    wait_for("the policy", is_refused)
    return allow


def kill_leader(cluster, routing):
    if routing == "dedicated":
        leader = leading_scheduler(cluster)
        cluster.kube.delete(
            f"/api/v1/namespaces/gpupin/pods/{leader.name}", {"gracePeriodSeconds": 0}
        )
        leader.thread.join()
    else:
        cluster.crash(*cluster.release.pods("extender"), "extender")


def test_after_a_leader_dies_between_two_victims_the_plan_goes_on(cluster, routing, team, classes):
    shared = {"annotations": {keys.SHARE: "true"} | LINGERS}  # the scheduler sees no victim
    run_all(
        team, pod("first", pin=UUIDS[0], **shared), pod("second-pin", pin=UUIDS[1], **shared, **LOW)
    )
    allow = refuse_evictions(cluster, team, "second")
    wait_for("the pins to be hidden", lambda: allocatable(cluster, GPU) == 2)
    team.create(pod("high", gpus=4, **HIGH, **HERE))
    assert wait_for("a victim", lambda: ending(team)).keys() == {"first"}

    kill_leader(cluster, routing)
    team.create(pod("later", gpus=1, **HERE))
    team.wait_until_waiting("later", "promised to a pod")
    allow()
    wait_for("the second victim", lambda: len(ending(team)) == 2)
    team.finish("first")
    team.finish("second-pin")
    wait_for("the GPUs to be offered again", lambda: allocatable(cluster, GPU) == 4)
    # The cluster's own scheduler ignores that for a pod with gpupin.io/managed, but not a deletion.
    run_all(team, pod("any"))
    team.delete("any")
    assert team.wait_until_running("high") == NODE
    cluster.release.wait_until_ready()


def test_an_owner_gets_its_gpus_although_the_leader_dies_before_the_start(
    cluster, routing, team, new_namespace
):
    vision, labels = new_namespace(), {"app": "guarded"}
    week = {"terminationGracePeriodSeconds": 7 * 24 * 3600}
    run_all(team, holder(0), holder(3))
    start = timestamp(time.time() + 8)
    reserve(cluster, vision, devices=UUIDS[:2], start=start, notice="8s", lend=True)
    wait_for_phase(cluster, "Preparing")
    wait_until_told(cluster, team, "holder-0", "GPUReserved")
    annotations = BORROWS | LINGERS | {"gpupin.io/one-of": UUIDS[1]}
    run_all(team, pod("borrower", gpus=1, annotations=annotations, labels=labels, **week))
    budgets = f"/apis/policy/v1/namespaces/{team.name}/poddisruptionbudgets"
    spec = {"selector": {"matchLabels": labels}, "maxUnavailable": 0}
    cluster.kube.create(budgets, {"metadata": {"name": "guarded"}, "spec": spec})

    kill_leader(cluster, routing)
    vision.create(pod("owner", gpus=3, **HERE))
    wait_for("both to be evicted", lambda: len(ending(team)) == 2)
    assert (ending(team), wait_for_phase(cluster, "Active")["gpus"]) == (
        {"holder-0": 30, "borrower": 120},
        2,
    )
    conditions = {each["type"]: each for each in team.get("borrower")["status"]["conditions"]}
    assert conditions["DisruptionTarget"]["reason"] == "EvictionByGpupin"
    team.finish("holder-0")
    team.finish("borrower")
    assert vision.wait_until_running("owner") == NODE
    cluster.release.wait_until_ready()


@pytest.mark.slow
def test_the_extenders_own_account_may_delete_a_pod_only_as_an_eviction_would(
    cluster, routing, team, tmp_path
):
    if routing == "dedicated":
        pytest.skip("it shares the account of kube-scheduler, which may delete any pod")
    run_all(team, pod("gpu", gpus=1), pod("other"))
    as_it = ("--as=system:serviceaccount:gpupin:gpupin-extender", "-n", team.name)
    assert "only a GPU pod" in cluster.kubectl(*as_it, "delete", "pod", "other").stderr
    assert "DisruptionTarget" in cluster.kubectl(*as_it, "delete", "pod", "gpu").stderr
    token = cluster.kubectl("-n", "gpupin", "create", "token", "gpupin-extender").stdout.strip()
    kubeconfig = cluster.sandbox.plane.write_kubeconfig(tmp_path / "config", token, team.name)
    with pytest.raises(ApiError, match="DisruptionTarget"):
        Kube(str(kubeconfig)).patch(f"{team.path}/gpu/status", {"status": {"phase": "Failed"}})
