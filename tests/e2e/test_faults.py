"""Each ends with every pod that fits placed; the `cluster` fixture checks for double bookings."""

import signal
import threading
import time
from collections import Counter

import pytest

from gpupin.model.formats import keys
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.builders import gpus
from tests.e2e.cluster import MIG, A, B, burst, counts
from tests.e2e.wire import FaultyWire

LEASE = "/apis/coordination.k8s.io/v1/namespaces/gpupin/leases/gpupin-scheduler"


def weather(cluster, team, fault):
    """Counts for 5 free GPUs and pins for 3 slices, three times too many, with a fault between."""
    cluster.busy(A.uuids[:3])
    pins = [pod(f"pin-{number}", pin=MIG.uuids[number % 3]) for number in range(9)]
    burst(team, pins[:2] + counts(2, "early"))
    wait_for("the first pod", team.running)
    arrivals = threading.Thread(target=burst, args=(team, pins[2:] + counts(13)))
    arrivals.start()
    fault(arrivals)
    arrivals.join()
    cluster.wait_until_full(A, B, MIG)
    # Not every pod need say why it waits: the scheduler drops what it cannot write in an outage.
    team.create(pod("last", gpus=1))
    team.wait_until_waiting("last", "nodes are available")
    nodes = Counter(found["spec"].get("nodeName") for found in team.pods())
    assert (nodes[B.name], nodes[MIG.name], cluster.overfilled) == (4, 3, [])


@pytest.fixture
def wire(cluster):
    """Puts the installed extender behind a faulty network."""
    (local,) = cluster.release.pods("scheduler")
    kubeconfig = local.directory / "kubeconfig"
    direct = kubeconfig.read_text()
    cluster.cleanup.callback(cluster.crash, local, "extender")
    cluster.cleanup.callback(kubeconfig.write_text, direct)
    faulty = FaultyWire(cluster, kubeconfig)
    kubeconfig.write_text(faulty.kubeconfig.read_text())
    cluster.crash(local, "extender")
    kubeconfig.write_text(direct)
    faulty.log = local.processes["extender"].log
    return faulty


def test_the_extender_is_killed_in_mid_burst(cluster, team):
    weather(
        cluster, team, lambda _: cluster.crash(cluster.release.pods("scheduler")[0], "extender")
    )


@pytest.mark.slow
def test_the_api_server_restarts(cluster, team):
    def restart(arrivals):
        arrivals.join()
        restart_api(cluster)

    weather(cluster, team, restart)


def restart_api(cluster):
    process = cluster.sandbox.plane.processes["kube-apiserver"]
    process.stop()
    process.start()
    cluster.sandbox.plane.wait_for_api()


@pytest.mark.slow
def test_a_410_with_a_node_deleted_in_the_gap(cluster, team, wire):
    extra = gpus("gpu-extra")
    cluster.add(extra)
    wait_for(
        "the new node", lambda: cluster.total('gpupin_free_gpus{resource="nvidia.com/gpu"}') == 12
    )
    wire.cut()
    team.create(pod(gpus=4, nodeSelector={"zone": "a"}))
    team.wait_until_waiting("train", "ledger is not current")
    cluster.sandbox.remove(extra)
    restart_api(cluster)  # its watch cache then starts after the versions that the extender has
    wire.down = False
    assert team.wait_until_running("train") == A.name
    assert "too old resource version" in wire.log.read_text()
    wait_for(
        "the node to go", lambda: cluster.total('gpupin_free_gpus{resource="nvidia.com/gpu"}') == 4
    )


def test_a_binding_whose_reply_is_lost_keeps_its_booking(cluster, team, wire):
    cluster.sandbox.kubelets.pod_labels = False  # or a pod on a busy GPU would free the idle one
    cluster.busy(A.uuids + B.uuids[:3])
    wire.watches_flow.clear()
    wire.lose_binding_replies = True
    team.create(pod("first", gpus=1))
    team.wait_until_running("first")
    wait_for("a second try", lambda: wire.bindings >= 2)
    wire.lose_binding_replies = False
    team.create(pod("second", gpus=1))
    team.wait_until_waiting("second", "too few free")
    wire.watches_flow.set()
    wait_for("the booking to be confirmed", lambda: cluster.metrics()["gpupin_bookings"] == 0)
    team.finish("first")
    assert team.wait_until_running("second") == B.name


def test_a_pod_that_the_watch_shows_late_is_woken_all_the_same(cluster, team, wire):
    def wakeups():
        return cluster.metrics()["gpupin_wakeups_total"]

    cluster.busy(A.uuids + B.uuids)
    wire.watches_flow.clear()
    team.create(pod(gpus=4))
    team.wait_until_waiting("train")
    time.sleep(3)  # how late the watch is
    before = wakeups()
    cluster.busy(A.uuids)
    wait_for("a wake-up", lambda: wakeups() > before)
    assert team.wait_until_running("train") == B.name
    assert cluster.metrics()["gpupin_unanswered_wakeups_total"] == 0


@pytest.mark.parametrize("successor", ["train", "other"], ids=["recreated", "deleted"])
def test_a_pod_goes_between_filter_and_bind(cluster, team, wire, successor):
    wire.bindings_flow.clear()
    team.create(pod(pin=A.uuids[0]))
    wait_for("its Binding to be under way", lambda: wire.bindings)
    team.delete("train")
    team.create(pod(successor, pin=B.uuids[0]))
    wire.bindings_flow.set()
    assert team.wait_until_running(successor) == B.name
    team.create(pod("all-of-a", gpus=4))
    assert team.wait_until_running("all-of-a") == A.name


@pytest.mark.parametrize("outage", [pytest.param("down", marks=pytest.mark.slow), "hung"])
def test_prometheus_fails_and_comes_back(cluster, team, outage):
    prometheus = cluster.sandbox.prometheus.process
    cluster.busy(A.uuids)
    prometheus.stop() if outage == "down" else prometheus.signal_all(signal.SIGSTOP)
    try:
        wait_for(
            "the readings to go stale", lambda: cluster.metrics()["gpupin_unmeasured_nodes"] == 3
        )
        team.create(pod("blind", gpus=4, nodeSelector={"zone": "b"}))
        assert team.wait_until_running("blind") == B.name
    finally:
        prometheus.start() if outage == "down" else prometheus.signal_all(signal.SIGCONT)
    cluster.busy(A.uuids)
    team.create(pod("sighted", gpus=1))
    assert "busy outside Kubernetes" in team.wait_until_waiting("sighted")


def test_a_node_is_deleted_in_mid_burst(cluster, team):
    extra = gpus("gpu-extra", labels={"zone": "c"})
    cluster.add(extra)
    team.create(pod("stranded", gpus=1, nodeSelector={"zone": "c"}))
    team.wait_until_running("stranded")  # so `binpack` sends the burst there first
    arrivals = threading.Thread(target=burst, args=(team, counts(14)))
    arrivals.start()
    wait_for("the burst to begin", lambda: len(team.pods()) > 1)
    cluster.sandbox.remove(extra)
    arrivals.join()

    def on_the_others():
        return sorted(node for node in team.running().values() if node != extra.name)

    wait_for("all that fits", lambda: len(on_the_others()) >= 8)
    assert on_the_others() == [A.name] * 4 + [B.name] * 4
    for found in team.pods():  # no kubelet is left to see them off
        cluster.kube.delete(f"{team.path}/{found['metadata']['name']}", {"gracePeriodSeconds": 0})


def test_pods_that_never_met_gpupin_are_counted(cluster, team, new_namespace):
    """A count placed by another scheduler, and a pin with no lock, as from before the install."""
    old = new_namespace({keys.MODE: "off"})
    cluster.busy(B.uuids[:1])
    old.create(pod("pin", pin=A.uuids[0], nodeName=A.name))
    old.create(pod("count", gpus=2, nodeSelector={"zone": "b"}))
    wait_for("both to run", lambda: len(old.running()) == 2)
    assert old.get("count")["spec"]["schedulerName"] == "default-scheduler"
    team.create(pod("same", pin=A.uuids[0]))
    team.wait_until_waiting("same", "pinned by another pod")
    team.create(pod("three", gpus=3))
    team.wait_until_waiting("three")
    cluster.sandbox.kubelets.outside_use.clear()
    old.clear()
    assert [team.wait_until_running(name) for name in ("same", "three")] == [A.name, B.name]


def test_the_standby_takes_over_in_mid_burst(cluster, team):
    (leader,) = cluster.release.pods("scheduler")
    cluster.configure({"scheduler": {"replicas": 2}})
    holder = wait_for("a leader", lambda: cluster.kube.get(LEASE)["spec"]["holderIdentity"])

    def freeze_the_leader(_):
        for process in leader.processes.values():
            process.signal_all(signal.SIGSTOP)
            cluster.cleanup.callback(process.signal_all, signal.SIGKILL)
        wait_for(
            "another leader", lambda: cluster.kube.get(LEASE)["spec"]["holderIdentity"] != holder
        )

    weather(cluster, team, freeze_the_leader)
