"""The servers, called directly."""

import socket
import ssl
from datetime import timedelta

import msgspec
import pytest
from kubernetes.config import incluster_config

from certs.files import write_mutual_tls
from gpupin.model.cluster.directory import Directory
from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings
from gpupin.sources import tables
from gpupin.sources.kube.client import Kube
from gpupin.sources.kube.watch import Watch
from gpupin.sources.objects.nodes import NODES
from sandbox.pods import pod
from sandbox.processes import fetch, wait_for
from scheduler_ext.protocol import PreemptArgs
from tests.e2e.cluster import UNKNOWN, A, B, http
from tests.e2e.wire import FaultyWire
from webhook.cluster import Cluster


@pytest.fixture
def extender(cluster):
    def call(verb, body):
        return http("POST", f"http://{cluster.release.service('scheduler')}/{verb}", json=body)

    return call


@pytest.fixture
def webhook(cluster, tmp_path):
    """One that serves the admin's own files, behind a faulty network."""
    write_mutual_tls(tmp_path, ["127.0.0.1"], timedelta(days=1))
    wire = FaultyWire(cluster, cluster.sandbox.plane.kubeconfig)
    wire.down = True
    files = ("--tls-cert", tmp_path / "tls.crt", "--tls-key", tmp_path / "tls.key")
    url = cluster.serve("webhook", *files, scheme="https", kubeconfig=wire.kubeconfig)

    def call(**options):
        return http("POST", f"{url}/mutate", verify=str(tmp_path / "ca.crt"), **options)

    def connect():
        wire.down = False
        wait_for("it to be ready", lambda: fetch(f"{url}/readyz"))

    call.url, call.wire, call.connect = url, wire, connect
    return call


def review(manifest):
    return {"request": {"uid": "1", "namespace": "default", "object": manifest}}


def test_filter_answers_in_the_form_asked(cluster, extender):
    cluster.busy(A.uuids)
    nodes = [cluster.kube.get(f"{NODES}/{machine.name}") for machine in (A, B)]
    by_name = extender(
        "filter", {"Pod": pod(gpus=1), "Nodes": None, "NodeNames": [A.name, B.name]}
    ).json()
    whole = extender(
        "filter", {"Pod": pod(gpus=1), "Nodes": {"items": nodes}, "NodeNames": None}
    ).json()
    assert (by_name["NodeNames"], by_name["Nodes"]) == ([B.name], None)
    assert (whole["NodeNames"], whole["Nodes"]) == (None, {"items": nodes[1:]})
    scores = extender("prioritize", {"Pod": pod(gpus=1), "Nodes": {"items": nodes}}).json()
    assert scores == [{"Host": A.name, "Score": 0}, {"Host": B.name, "Score": 10}]


def test_preempt_takes_whole_victims_too_and_agrees_to_none_that_it_does_not_know(extender):
    victims = {"Pods": [{"metadata": {"uid": "u"}}], "NumPDBViolations": 1}
    arguments = {"Pod": pod(gpus=1), "NodeNameToVictims": {A.name: victims}}
    assert msgspec.to_builtins(msgspec.convert(arguments, PreemptArgs).candidates()) == {
        A.name: {"Pods": [{"UID": "u"}], "NumPDBViolations": 1}
    }
    assert extender("preempt", arguments).json() == {"NodeNameToMetaVictims": {}}


@pytest.mark.parametrize(
    "body", [{}, [], {"Pod": pod()}, {"Pod": 1, "NodeNames": []}, {"PodName": "../x"}]
)
def test_nonsense_gets_an_error(extender, body):
    for verb, status in (("filter", 200), ("bind", 200), ("prioritize", 400)):
        answer = extender(verb, body)
        assert (answer.status_code, bool(answer.json()["Error"])) == (status, True)


def test_without_mutual_tls_the_verbs_are_for_loopback_alone(cluster):
    host, port = cluster.release.pods("scheduler")[0].address("http")
    with socket.create_connection((host, port), 5, source_address=("127.0.0.6", 0)) as connection:
        connection.sendall(b"POST /bind HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n{}")
        assert connection.recv(100).startswith(b"HTTP/1.1 403")


def test_a_webhook_without_a_current_node_list_never_says_unknown(cluster, webhook):
    assert fetch(f"{webhook.url}/readyz") is None
    assert webhook(json=review(pod(pin=A.uuids[0]))).status_code == 503
    webhook.connect()
    assert not webhook(json=review(pod(pin=UNKNOWN))).json()["response"]["allowed"]

    webhook.wire.watches_flow.clear()
    label = keys.UUID_LABEL + UNKNOWN
    cluster.kube.patch(f"{NODES}/system", {"metadata": {"labels": {label: ""}}})
    cluster.cleanup.callback(
        cluster.kube.patch, f"{NODES}/system", {"metadata": {"labels": {label: None}}}
    )
    assert webhook(json=review(pod(pin=UNKNOWN))).json()["response"]["allowed"]
    webhook.wire.cut()
    assert webhook(json=review(pod(pin=UNKNOWN))).status_code == 503


def test_the_webhook_answers_bad_requests_clearly(webhook):
    webhook.connect()
    for options, words in (
        ({"data": b"{"}, "expected an AdmissionReview"),
        ({"data": b'{"request": {"uid": "\xff"}}'}, "expected an AdmissionReview"),
        ({"json": {}}, "missing required field `request`"),
        ({"json": review(None)}, "request.object is missing"),
        ({"json": review({"spec": {"containers": "x"}})}, "$.spec.containers"),
        ({"json": review(pod(pin=A.uuids[0], tolerations=[1]))}, "$.spec.tolerations[0]"),
    ):
        answer = webhook(**options)
        assert (answer.status_code, words in answer.json()["error"]) == (400, True), answer.text

    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    address = ("127.0.0.1", int(webhook.url.rpartition(":")[2]))
    with socket.create_connection(address, 5) as raw, context.wrap_socket(raw) as connection:
        connection.sendall(b"POST /mutate HTTP/1.1\r\nHost: x\r\nContent-Length: 99999999\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 413"), "before any of the body is sent"


def test_a_silent_watch_is_noticed_and_catches_up(cluster):
    wire, directory = FaultyWire(cluster, cluster.sandbox.plane.kubeconfig), Directory()
    watch = Watch(Kube(str(wire.kubeconfig)), tables.nodes(directory), seconds=1).start()
    cluster.cleanup.callback(watch.stop)
    wait_for("the list", lambda: not watch.problem())
    wire.watches_flow.clear()
    cluster.patch_node(A, {"spec": {"unschedulable": True}}, undo={"spec": {"unschedulable": None}})
    wait_for("the silence to be noticed", lambda: "timed out" in watch.error)
    wire.watches_flow.set()
    wait_for("the change", lambda: directory.nodes[A.name].unavailable == "cordoned")
    assert watch.problem() is None


def test_a_rotated_token_is_picked_up(cluster, tmp_path):
    plane = cluster.sandbox.plane
    kube = Kube(str(plane.write_kubeconfig(tmp_path / "kubeconfig", "expired")))
    plane.write_kubeconfig(tmp_path / "kubeconfig", plane.token)
    assert kube.get(f"{NODES}/{A.name}")["kind"] == "Node"


def test_in_a_pod_the_service_account_is_used(cluster, team, tmp_path, monkeypatch):
    plane = cluster.sandbox.plane
    (tmp_path / "token").write_text(cluster.user_of(team)[0])
    (tmp_path / "namespace").write_text(team.name)
    monkeypatch.setattr("gpupin.sources.kube.client.SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(plane.directory / "ca.crt"))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    kube = Kube()
    assert (kube.namespace, kube.items(team.path)) == (team.name, [])


def test_a_node_list_that_is_too_old_is_not_trusted(cluster, monkeypatch):
    wire = FaultyWire(cluster, cluster.sandbox.plane.kubeconfig)
    view = Cluster(Kube(str(wire.kubeconfig)), AdmissionSettings())
    view.start()
    cluster.cleanup.callback(lambda: [watch.stop() for watch in view._watches])
    wait_for("the list", lambda: not view.problem())
    wire.cut()
    assert view.problem() is None, "a short outage is ridden out"
    monkeypatch.setattr("webhook.cluster.MAX_AGE_SECONDS", 0.5)
    assert "cannot watch" in wait_for("the list to age", view.problem)
