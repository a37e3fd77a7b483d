"""Installing, running and removing gpupin, with the real helm."""

import base64
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pynvml
import pytest
from cryptography import x509
from msgspec.structs import replace

from certs.managed import WEBHOOK_CONFIGURATIONS, ManagedCertificates
from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.nodes import NODES
from sandbox.hardware import H100, Card, Machine
from sandbox.pods import pod
from sandbox.processes import wait_for
from tests.builders import ROOT, gpus
from tests.e2e.cluster import UNKNOWN, A, B

VALUES = {"webhook": {"replicas": 2}, "dashboard": {"enabled": False}}
MUTATING = f"{WEBHOOK_CONFIGURATIONS[0]}/gpupin"
SECRETS = "/api/v1/namespaces/gpupin/secrets"


@contextlib.contextmanager
def stream_of_pods(cluster, namespace):
    """Gives the errors of pinned pods that are created all the while."""
    errors, admitted, done = [], [], threading.Event()

    def create():
        while not done.wait(0.05):
            try:
                admitted.append(
                    cluster.kube.create(namespace.path, pod(pin=A.uuids[0]), {"dryRun": "All"}, 30)
                )
            except ApiError as error:
                errors.append(error)

    thread = threading.Thread(target=create)
    thread.start()
    try:
        yield errors
    finally:
        done.set()
        thread.join()
    assert admitted
    assert all("affinity" in each["spec"] for each in admitted)


def trusted(cluster):
    bundle = cluster.kube.get(MUTATING)["webhooks"][0]["clientConfig"].get("caBundle")
    return set(x509.load_pem_x509_certificates(base64.b64decode(bundle))) if bundle else set()


def labelled(cluster, machine):
    labels = cluster.kube.get(f"{NODES}/{machine.name}")["metadata"]["labels"]
    return {key.removeprefix(keys.UUID_LABEL) for key in labels if key.startswith(keys.UUID_LABEL)}


def findings(cluster, *flags):
    results = cluster.report("doctor", *flags)["results"]
    return "\n".join(
        f"{r['level']} {r['finding']} {r['remedy']}" for r in results if r["level"] != "ok"
    )


def test_the_agent_follows_its_hardware(cluster, team):
    machine = Machine("gpu-new").add(Card("N" * 67, 1024), 2).add(H100, slices=["3g.40gb"])
    cluster.add(machine)
    wait_for("its labels", lambda: set(machine.uuids) < labelled(cluster, machine))
    old_slice = machine.uuids[2]

    machine.gpus[2:] = Machine("gpu-new").add(H100, 2).add(H100, slices=["2g.20gb"]).gpus[2:]
    cluster.sandbox.rewire(machine)
    wait_for("the new slice", lambda: machine.uuids[2] in labelled(cluster, machine))
    before = labelled(cluster, machine)
    assert old_slice not in before

    machine.gpus[0] = replace(machine.gpus[0], lost=True)
    cluster.sandbox.rewire(machine)
    wait_for("the loss", lambda: f"gpu-new has lost {machine.uuids[0]}" in findings(cluster))
    cluster.sandbox.rewire(machine, {"InitWithFlags": pynvml.NVML_ERROR_DRIVER_NOT_LOADED})
    wait_for("it not to be ready", lambda: "gpupin-agent has 3 of 4" in findings(cluster))
    assert labelled(cluster, machine) == before
    cluster.sandbox.rewire(machine)
    cluster.release.wait_until_ready()


def test_the_agent_may_change_only_its_own_keys_on_its_own_node(cluster):
    (found,) = cluster.kube.items(
        "/api/v1/namespaces/gpupin/pods", {"fieldSelector": f"spec.nodeName={A.name}"}
    )
    agent = Kube(
        str(cluster.sandbox.kubelets.local[found["metadata"]["uid"]].directory / "kubeconfig")
    )
    for machine, patch, words in (
        (
            B,
            {"metadata": {"labels": {keys.UUID_LABEL + UNKNOWN: "true"}}},
            "the node that it runs on",
        ),
        (A, {"metadata": {"labels": {"zone": None}}}, "only its UUID labels"),
        (A, {"metadata": {"annotations": {keys.CORDONED: UNKNOWN}}}, "only its UUID labels"),
        (A, {"spec": {"unschedulable": True}}, "only its UUID labels"),
    ):
        with pytest.raises(ApiError, match=words):
            agent.patch(f"{NODES}/{machine.name}", patch)


def test_doctor_is_content_and_then_finds_each_fault(cluster):
    wait_for("a clean bill", lambda: findings(cluster) == "")
    assert cluster.gpupin("doctor").exit_code == 0

    bare = gpus("gpu-bare").node()
    del bare["metadata"]["labels"]
    twin = {"metadata": {"name": "twin", "labels": {keys.UUID_LABEL + B.uuids[0]: ""}}}
    for node in (bare, twin):
        cluster.apply({"apiVersion": "v1", "kind": "Node", **node})
    cluster.define("nvidia.com", "ClusterPolicy", "clusterpolicies")
    policy = {"metadata": {"name": "p"}, "spec": {"cdi": {"enabled": True}}}
    cluster.kube.create(
        "/apis/nvidia.com/v1/clusterpolicies",
        {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", **policy},
    )
    found = findings(cluster, "-n", "kube-system")
    for words in (
        "fail GPU nodes without UUID labels, whose GPUs cannot be pinned: gpu-bare",
        "fail no kubernetes.io/hostname label on gpu-bare",
        f"fail {B.uuids[0]} is on more than one node",
        "warn Prometheus has no recent reading of some GPUs on gpu-bare",
        "Set injection=cdi.",
    ):
        assert words in found
    assert "dry-run" not in found, "it is tried in a namespace that the webhook is called for"
    assert "RuntimeClass nvidia, which does not exist" in findings(cluster, "--injection=cdi")
    assert cluster.gpupin("doctor").exit_code == 1


@pytest.mark.slow
def test_doctor_tells_the_truth_at_each_stage_of_a_migration(cluster, team):
    def label(*arguments):
        assert cluster.kubectl("label", "namespace", "--overwrite", *arguments).returncode == 0

    def expect(*phrases):
        wait_for(str(phrases), lambda: all(words in says() for words in phrases))
        assert cluster.gpupin("doctor").exit_code == 0

    def says():
        return " ".join(cluster.gpupin("doctor").stdout.split())

    cluster.cleanup.callback(label, "--all", f"{keys.MODE}-")
    cluster.busy([A.uuids[0]])

    label("--all", f"{keys.MODE}=off")
    expect("gpupin is off in every namespace", "Nothing keeps pods off it yet")
    label(team.name, f"{keys.MODE}=warn")
    checked = f"in namespace {team.name} was checked and locked"
    expect(checked, "It counts as taken, though not for pods of namespaces in mode off")
    label("--all", f"{keys.MODE}-")
    expect("It counts as taken. Without a relay the kubelet can still hand it out")


def test_while_the_webhook_is_down_only_gpu_pods_wait(cluster, team):
    pinned = pod("held", pin=A.uuids[0])
    pinned["metadata"]["finalizers"] = ["example.com/hold"]
    team.create(pinned)
    team.wait_until_running("held")
    operator = cluster.sandbox.namespace("gpu-operator")
    scale = ("-n", "gpupin", "scale", "deployment/gpupin-webhook")
    cluster.kubectl(*scale, "--replicas=0")
    cluster.cleanup.callback(cluster.release.wait_until_ready)
    cluster.cleanup.callback(cluster.kubectl, *scale, "--replicas=2")
    cluster.release.wait_until_ready()

    with pytest.raises(ApiError, match="failed calling webhook"):
        team.create(pod(gpus=1))
    for number, fields in enumerate(
        [{}, {"pin": "void"}, {"pin": "none"}, {"pin": ""}, {"gpus": 0}]
    ):
        team.create(pod(f"cpu-{number}", **fields))
    cluster.kube.patch(f"{team.path}/held", {"metadata": {"finalizers": None}})
    for namespace in (operator, *map(cluster.sandbox.namespace, ("kube-system", "gpupin"))):
        assert cluster.kube.create(namespace.path, pod(pin="all"), {"dryRun": "All"})
    assert "fail a dry-run pin in namespace default failed" in findings(cluster)
    assert "held" in team.running()


@pytest.mark.slow
def test_a_rolling_restart_fails_no_admission(cluster, team):
    before = {local.name for local in cluster.release.pods("webhook")}
    with stream_of_pods(cluster, team) as errors:
        cluster.kubectl("-n", "gpupin", "rollout", "restart", "deployment/gpupin-webhook")
        cluster.release.wait_until_ready()
    assert errors == []
    assert before.isdisjoint(local.name for local in cluster.release.pods("webhook"))


def test_the_bundle_comes_back_after_a_gitops_sync_and_after_the_emergency_switch(cluster, team):
    before = trusted(cluster)
    wipe = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
    cluster.kube.patch(MUTATING, wipe, "application/json-patch+json")
    wait_for("the bundle", lambda: trusted(cluster) == before)

    switch = "delete mutatingwebhookconfiguration,validatingwebhookconfiguration gpupin"
    assert switch in (ROOT / "docs/operations.md").read_text()
    assert cluster.kubectl(*switch.split()).returncode == 0
    wait_for(
        "a bad pin to be let in",
        lambda: team.create(pod(pin=UNKNOWN, nodeSelector={"zone": "none"})),
    )
    assert "the webhook is turned off" in findings(cluster)
    team.clear()
    cluster.values = None
    cluster.configure(VALUES)
    wait_for("a clean bill", lambda: findings(cluster) == "")
    assert trusted(cluster) == before


def test_replicas_that_start_at_once_agree_on_one_ca(cluster):
    replicas = [
        ManagedCertificates(cluster.kube, "raced", "absent", ["x"], timedelta(days=1))
        for _ in range(6)
    ]
    with ThreadPoolExecutor(len(replicas)) as pool:
        list(pool.map(ManagedCertificates.sync, replicas))
    data = cluster.kube.get("/api/v1/namespaces/default/secrets/raced")["data"]
    (certificate,) = (value for name, value in data.items() if name.endswith(".crt"))
    authority = x509.load_pem_x509_certificate(base64.b64decode(certificate))
    assert {replica.leaf.certificate.issuer for replica in replicas} == {authority.subject}


@pytest.mark.slow
def test_a_ca_rotation_fails_no_admission(cluster, team):
    def start_anew(values):
        cluster.configure(values)
        old = trusted(cluster)
        cluster.kube.patch(f"{SECRETS}/gpupin-ca", {"data": None})
        wait_for(
            "a new CA",
            lambda: trusted(cluster).isdisjoint(old) and "dry-run" not in findings(cluster),
        )

    start_anew(VALUES | {"certificates": {"caLifetimeSeconds": 30}})
    cluster.cleanup.callback(start_anew, VALUES)
    first = trusted(cluster)
    with stream_of_pods(cluster, team) as errors:
        wait_for("the first CA to expire", lambda: trusted(cluster).isdisjoint(first))
        # The API server keeps its connections, so make it shake hands with the new leaves too.
        cluster.kubectl("-n", "gpupin", "rollout", "restart", "deployment/gpupin-webhook")
        cluster.release.wait_until_ready()
    assert errors == []
