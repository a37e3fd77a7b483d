"""Two extenders, of which only one may bind at a time."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from sandbox.pods import pod
from sandbox.processes import fetch, wait_for
from scheduler_ext.bind.term import TERM_ANNOTATION
from tests.e2e.cluster import A, http, scrape
from tests.e2e.wire import FaultyWire

ACCOUNTS = "/api/v1/namespaces/gpupin/serviceaccounts"


class Extender:
    """One that is run by hand behind a faulty network. The test is its scheduler."""

    def __init__(self, cluster, namespace):
        plane = cluster.sandbox.plane
        file = plane.write_kubeconfig(plane.directory / "by-hand", plane.token, namespace)
        self.wire = FaultyWire(cluster, file)
        self.url = cluster.serve("extender", kubeconfig=self.wire.kubeconfig)
        wait_for("it to be ready", lambda: fetch(f"{self.url}/readyz"))

    def bind(self, found):
        """Gives the error, or an empty string."""
        metadata = found["metadata"]
        names = {"PodNamespace": metadata["namespace"], "PodName": metadata["name"]}
        body = names | {"PodUID": metadata["uid"], "Node": A.name}
        return http("POST", f"{self.url}/bind", json=body).json()["Error"]

    def bookings(self):
        return scrape(self.url)["gpupin_bookings"]


@pytest.fixture
def rivals(new_namespace):
    """Their namespace, and two pods that pin one GPU, which no real scheduler will place."""
    namespace = new_namespace({keys.MODE: "off"})
    manifests = (pod(name, pin=A.uuids[0], schedulerName="by-hand") for name in ("one", "two"))
    return namespace, *map(namespace.create, manifests)


def bound(namespace):
    return [found["metadata"]["name"] for found in namespace.pods() if "nodeName" in found["spec"]]


def test_the_api_server_refuses_a_binding_that_arrives_after_a_takeover(cluster, rivals):
    namespace, one, two = rivals
    old, new = Extender(cluster, "gpupin"), Extender(cluster, "gpupin")
    old.wire.bindings_flow.clear()
    with ThreadPoolExecutor() as pool:
        pool.submit(old.bind, one)
        (delayed,) = wait_for("the Binding to be on its way", lambda: old.wire.binding_bodies[:1])
        assert new.bind(two) == ""
    with pytest.raises(ApiError, match="another gpupin extender has taken over"):
        cluster.kube.create(f"{namespace.path}/one/binding", json.loads(delayed))
    old.wire.bindings_flow.set()
    wait_for("the old one to give up", lambda: old.bookings() == 0)
    assert bound(namespace) == ["two"]


@pytest.mark.slow
def test_without_the_chart_a_lost_binding_is_not_sent_again_unchecked(cluster, rivals):
    namespace, one, two = rivals
    old, new = Extender(cluster, "default"), Extender(cluster, "default")  # with no term object
    old.wire.watches_flow.clear()
    old.wire.cut_at_next_binding = True
    assert "cannot reach" in old.bind(one)
    assert new.bind(two) == ""
    old.wire.down = False
    wait_for("it to check the node twice", lambda: old.wire.count(b"spec.nodeName") >= 3)
    old.wire.watches_flow.set()
    wait_for("it to give up", lambda: old.bookings() == 0)
    assert (bound(namespace), old.wire.bindings) == (["two"], 1)


@pytest.mark.parametrize("home", ["gpupin", "default"], ids=["chart", "no chart"])
def test_a_new_leader_catches_up_before_its_first_bind(cluster, rivals, home):
    namespace, one, two = rivals
    new = Extender(cluster, home)
    new.wire.watches_flow.clear()
    # As a released extender writes it: with no term.
    binding = {"metadata": {"name": "one"}, "target": {"name": A.name}}
    cluster.kube.create(f"{namespace.path}/one/binding", binding)
    assert "lacks a pod on node gpu-a" in new.bind(two)
    new.wire.watches_flow.set()
    wait_for("the real reason", lambda: A.uuids[0] in new.bind(two))
    assert bound(namespace) == [one["metadata"]["name"]]


def test_without_its_parameter_the_policy_refuses_nobody(cluster, team, rivals):
    namespace, *_ = rivals
    team.create(pod("before", gpus=1))
    team.wait_until_running("before")
    stale = {"name": "one", "annotations": {TERM_ANNOTATION: "1"}}

    def bind_in_a_past_term():
        binding = {"metadata": stale, "target": {"name": A.name}}
        return cluster.kube.create(f"{namespace.path}/one/binding", binding, {"dryRun": "All"})

    with pytest.raises(ApiError, match="has taken over"):
        bind_in_a_past_term()
    metadata = cluster.kube.get(f"{ACCOUNTS}/gpupin-binder")["metadata"]
    kept = {key: metadata[key] for key in ("name", "labels", "annotations")}
    cluster.kube.delete(f"{ACCOUNTS}/gpupin-binder")
    cluster.cleanup.callback(cluster.kube.create, ACCOUNTS, {"metadata": kept})
    wait_for("the policy to stand aside", bind_in_a_past_term)
    team.create(pod("cpu"))
    team.create(pod("gpu", gpus=1))
    wait_for("both schedulers to bind", lambda: len(team.running()) == 3)


def test_a_leader_whose_extender_is_frozen_gives_way(cluster, team):
    (leader,) = cluster.release.pods("scheduler")
    team.create(pod("before", gpus=1))
    team.wait_until_running("before")
    cluster.configure({"scheduler": {"replicas": 2}})
    extender = leader.processes["extender"]
    extender.signal_all(signal.SIGSTOP)
    cluster.cleanup.callback(cluster.release.wait_until_ready)
    cluster.cleanup.callback(extender.signal_all, signal.SIGCONT)
    team.create(pod("after", gpus=1))
    team.wait_until_running("after")
    assert "so it may not lead" in leader.processes["kube-scheduler"].log.read_text()
