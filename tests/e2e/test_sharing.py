"""Quota and who may pin, with the real quota controller."""

import pytest

from gpupin.errors import ApiError
from gpupin.model.cluster.selector_annotations import MODEL, ONE_OF
from gpupin.model.formats import keys
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.admission.admit import expression, required, variable
from tests.builders import GPU, SHARED
from tests.e2e.cluster import RBAC, A, B, burst, http, settled
from tests.e2e.quotas import set_quota
from tests.e2e.test_admission import STRATEGIC, try_out, workload
from webhook.rules.kueue import QUEUE_LABEL

FULL = "no room in ResourceQuota gpus"
ENV_FROM = [{"configMapRef": {"name": "settings", "optional": True}}]


def findings(cluster, namespace):
    results = cluster.report("doctor")["results"]
    return " ".join(each["finding"] for each in results if namespace.name in each["finding"])


def test_pins_and_requests_share_a_quota_in_whichever_order_they_come(cluster, team):
    set_quota(cluster, team, {f"requests.{GPU}": 2})
    three = pod(pin=",".join(A.uuids[:3]))
    refusal = wait_for("a refusal", lambda: try_out(cluster, team, three).stderr)
    assert f"pins 3 {GPU}, but ResourceQuota gpus allows" in refusal

    burst(team, [pod(f"pin-{n}", pin=uuid) for n, uuid in enumerate(A.uuids)])
    running = settled(team)
    assert len(running) == 2
    waiting = {f"pin-{n}" for n in range(4)} - running.keys()
    for name in waiting:
        team.wait_until_waiting(name, FULL)
    explained = cluster.report("explain", "-n", team.name, min(waiting))["pods"][0]
    assert FULL in explained["nodes"][A.name]
    for name in waiting:
        team.delete(name)

    team.create(pod("request", gpus=1))  # Kubernetes has charged nothing yet, and admits it
    team.wait_until_waiting("request", FULL)
    team.finish(min(running))
    assert team.wait_until_running("request") == B.name

    team.create(pod("late", pin=A.uuids[int(min(waiting)[-1])], annotations=SHARED))
    team.wait_until_waiting("late", FULL)
    set_quota(cluster, team, {f"requests.{GPU}": 3})
    team.wait_until_running("late")
    team.create(pod("too", pin=A.uuids[int(min(waiting)[-1])], annotations=SHARED))
    team.wait_until_running("too")

    set_quota(cluster, team, {f"requests.{GPU}": 1})
    assert f"use 3 {GPU}, 2 of them by pins" in findings(cluster, team)


def test_an_extender_serves_before_it_has_the_right_to_read_quotas(cluster, team):
    """As in an upgrade, where a new replica can start before its role is changed."""
    set_quota(cluster, team, {f"requests.{GPU}": 0})
    role = {"kind": "ClusterRole", "name": team.name}
    subject = {"kind": "ServiceAccount", "name": "default", "namespace": team.name}
    header = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": team.name}}

    def rules(*more):
        resources = ["nodes", "pods", "resourceslices", "resourceclaims", *more]
        return {"rules": [{"apiGroups": ["*"], "resources": resources, "verbs": ["list", "watch"]}]}

    cluster.apply(header | {"kind": "ClusterRole"} | rules())
    cluster.apply(header | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [subject]})
    url = cluster.serve("extender", kubeconfig=cluster.user_of(team)[1])
    manifest = pod(pin=A.uuids[0])
    manifest["metadata"] |= {"namespace": team.name, "uid": "1"}

    def filtered():
        return http("POST", f"{url}/filter", json={"Pod": manifest, "NodeNames": [A.name]})

    wait_for("the pin to pass", lambda: filtered().json().get("NodeNames") == [A.name])
    cluster.kube.patch(f"{RBAC}/clusterroles/{team.name}", rules("resourcequotas"))
    wait_for("the quota to hold", lambda: FULL in filtered().text)


def test_kubectl_warns_that_kueue_will_not_charge_a_pin_without_a_limit(cluster, team):
    def queued(template):
        job = workload("Job", template)
        job["metadata"]["labels"] = {QUEUE_LABEL: "research"}
        result = try_out(cluster, team, job)
        assert result.returncode == 0
        return result.stderr

    warning = queued(pod(pin=A.uuids[0]))
    assert "Kueue will not charge" in warning
    assert f"add resources: {{limits: {{{GPU}: 1}}}}" in warning
    assert "Kueue" not in queued(pod(pin=A.uuids[0], gpus=1))


def test_a_namespace_that_may_not_pin_can_only_request(cluster, new_namespace):
    team = new_namespace({keys.PINS_LABEL: "deny"})
    cdi = {"cdi.k8s.io/x": f"nvidia.com/gpu={A.uuids[0]}"}
    for manifest in (
        pod(pin=A.uuids[0]),
        pod(pin="all"),
        pod(annotations=cdi),
        pod(gpus=1, annotations={ONE_OF: A.uuids[0]}),
    ):
        with pytest.raises(ApiError, match="may not pin"):
            team.create(manifest)
    assert "may not pin" in try_out(cluster, team, workload("Job", pod(pin="0"))).stderr

    team.create(pod(gpus=1, annotations={MODEL: "A100"}))
    team.wait_until_running("train")
    assert variable(team.create(pod("cpu", containers=[container(envFrom=ENV_FROM)]))) == "void"

    for annotations in ({ONE_OF: A.uuids[0]}, cdi):
        with pytest.raises(ApiError, match="may not pin"):
            cluster.kube.patch(f"{team.path}/train", {"metadata": {"annotations": annotations}})

    def debug(**fields):
        body = {"spec": {"ephemeralContainers": [container(**fields)]}}
        return cluster.kube.patch(f"{team.path}/train/ephemeralcontainers", body, STRATEGIC)

    assert variable(debug(name="imports", envFrom=ENV_FROM), kind="ephemeralContainers") == "void"
    with pytest.raises(ApiError, match="may not pin"):
        debug(name="greedy", pin="all")

    allow = {"metadata": {"labels": {keys.PINS_LABEL: "allow"}}}
    cluster.kube.patch(f"/api/v1/namespaces/{team.name}", allow)
    assert team.create(pod("at-once", pin=A.uuids[0]))


def test_an_annotation_for_a_later_debug_container_is_checked_too(cluster, team):
    key = f"{keys.NRI_ANNOTATION}/container.debug"
    team.create(pod(annotations={key: f"nvidia.com/gpu={A.uuids[0]}"}))
    body = {"spec": {"ephemeralContainers": [container("debug")]}}
    with pytest.raises(ApiError, match="which its pod does not"):
        cluster.kube.patch(f"{team.path}/train/ephemeralcontainers", body, STRATEGIC)


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side"])
def test_a_second_apply_of_unchanged_pods_passes(cluster, team, how):
    own = {
        "schedulerName": "default-scheduler",
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "affinity": required({"matchExpressions": [expression("zone", "In", "a")]}),
    }
    pods = [
        pod("runs", pin=f" {A.uuids[0].upper()},", nodeName=A.name, **own),
        pod("placed", annotations={keys.NRI_ANNOTATION: A.uuids[1]}, **own),
        pod("request", gpus=1, nodeName=B.name),
        pod("waits", gpus=5, nodeName=B.name),
    ]

    def apply():
        manifest = {"apiVersion": "v1", "kind": "List", "items": pods}
        return cluster.kubectl("-n", team.name, "apply", how, "-f-", stdin=manifest)

    assert apply().returncode == 0
    assert settled(team).keys() == {"runs", "placed", "request"}
    before = [each["spec"] for each in team.pods()]
    again = apply()
    assert again.returncode == 0, again.stderr
    assert [each["spec"] for each in team.pods()] == before

    pods[:] = [pod("runs", pin=A.uuids[2], nodeName=A.name, **own)]
    assert "Forbidden" in apply().stderr
