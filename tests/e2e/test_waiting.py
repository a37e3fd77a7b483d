"""The line and reclaim, on the real control plane and Prometheus, each across a failover."""

import signal
from datetime import datetime

from gpupin.model.formats import keys
from sandbox.kubelets import USE_ANNOTATION
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.e2e.cluster import A, B, http
from tests.e2e.contested import events, run_all, wait_until_told
from tests.e2e.reserving import BORROWS

VALUES = {
    "line": {"afterSeconds": 1},
    "reclaim": {"noticeSeconds": 12},
    "userLabels": ["user"],
    "scheduler": {"replicas": 2},
}
ON_A, ON_B = ({"nodeSelector": {keys.HOSTNAME_LABEL: each.name}} for each in (A, B))
IDLE = {USE_ANNOTATION: "0", "user": "ada"}


def test_a_large_pod_gets_its_node_and_an_idle_one_gives_way(cluster, team, new_namespace):
    hub = new_namespace({keys.RECLAIM_UNUSED_AFTER: "4s"})
    run_all(hub, pod("idle", gpus=1, annotations=IDLE, **ON_B), pod("busy", gpus=1, **ON_B))
    run_all(team, pod("small", gpus=1, activeDeadlineSeconds=3600, **ON_A))
    team.create(pod("large", gpus=4, **ON_A))
    api = f"http://{cluster.release.service('dashboard')}/api/v1"

    def place():
        rows = http("GET", f"{api}/waiting").json()["waiting"]
        return next((row["line"] for row in rows if (row["line"] or {}).get("heldNode")), None)

    held = wait_for("a hold", place)
    assert (held["heldNode"], held["startsBy"] > held["heldSince"]) == (A.name, True)
    team.create(pod("later", gpus=1, **ON_A))
    team.wait_until_waiting("later", "held for a pod that has waited long")
    run_all(team, pod("short", gpus=1, activeDeadlineSeconds=600, **ON_A))
    run_all(team, pod("guest", gpus=1, annotations=BORROWS, **ON_A))
    assert "borrows from a large pod" in wait_until_told(cluster, team, "guest", "Borrowing")

    reclaim = ("reclaim", "-n", hub.name, "--prometheus-url", cluster.sandbox.prometheus.url)
    (row,) = wait_for("a report", lambda: cluster.report(*reclaim)["pods"])
    assert (row["name"], row["user"], row["noticeUntil"]) == ("idle", "ada", None)
    cluster.kubectl("label", "namespace", hub.name, f"{keys.RECLAIM}=evict")
    wait_until_told(cluster, hub, "idle", "ReclaimNotice")
    until = wait_for("its record", lambda: cluster.report(*reclaim)["pods"][0]["noticeUntil"])

    lease = cluster.kube.get(
        "/apis/coordination.k8s.io/v1/namespaces/gpupin/leases/gpupin-scheduler"
    )
    leader = next(
        p for p in cluster.release.pods("scheduler") if p.name in lease["spec"]["holderIdentity"]
    )
    cluster.cleanup.callback(cluster.release.wait_until_ready)
    for process in leader.processes.values():
        process.signal_all(signal.SIGSTOP)
        cluster.cleanup.callback(process.signal_all, signal.SIGCONT)
    assert "notice: unused" in cluster.gpupin("jobs", kubeconfig=cluster.editor_of(hub)).stdout
    team.create(pod("job", gpus=3, **ON_B))
    team.finish("small")
    team.finish("short")

    assert (team.wait_until_running("large"), team.wait_until_running("job")) == (A.name, B.name)
    assert (team.running().keys(), hub.running().keys()) == ({"large", "job"}, {"busy"})
    assert "left unused" in events(cluster, hub, "Preempted")["idle"]
    assert events(cluster, hub, "ReclaimCancelled") == {}
    (evicted_at,) = (
        datetime.fromisoformat(each["firstTimestamp"]).timestamp()
        for each in cluster.kube.items(f"/api/v1/namespaces/{hub.name}/events")
        if each["reason"] == "Preempted"
    )
    assert evicted_at >= int(until)
