"""`drain`, `support-bundle` and the services' logs, on the real control plane."""

import json
import ssl
import stat
import tarfile
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

import pytest

from gpupin.background import spawn
from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.sources.objects.nodes import NODES
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from sandbox.telemetry import QuietServer
from tests.e2e.cluster import MIG, UNKNOWN, A, B


@pytest.fixture(autouse=True)
def no_cordon_stays(cluster):
    for machine in (A, B, MIG):
        undo = {"metadata": {"annotations": {keys.CORDONED: None, keys.CORDON_NOTES: None}}}
        cluster.cleanup.callback(cluster.kube.patch, f"{NODES}/{machine.name}", undo)


def start(team, *pods):
    for each in pods:
        team.create(each)
    for each in pods:
        team.wait_until_running(each["metadata"]["name"])


def log_of(cluster, component, name):
    return "".join(each.processes[name].log.read_text() for each in cluster.release.pods(component))


def test_cordon_takes_an_index_and_names_the_pod_that_has_the_card(cluster, team):
    start(team, pod("train", pin=A.uuids[2]))
    result = cluster.gpupin("cordon", "--node", A.name, "2")
    assert result.stdout == f"{A.uuids[2]} on {A.name} cordoned\n"
    assert f"{team.name}/train has {A.uuids[2]}, and runs on" in result.stderr
    for arguments, words in {
        ("2",): "needs its node too",
        ("--node", A.name, "9"): f"no GPU with index 9: 0 is {A.uuids[0]}",
        ("--node", B.name, A.uuids[0]): "no node has",
        ("--node", "gpu-z", "0"): 'there is no node "gpu-z"',
    }.items():
        assert words in cluster.gpupin("cordon", *arguments).stderr


def test_drain_evicts_the_pods_of_a_cards_slices_and_keeps_kubectls_safeguards(cluster, team):
    first, second, _ = (part.uuid for part in MIG.gpus[0].slices)
    scratch = [{"name": "scratch", "emptyDir": {}}]
    start(
        team,
        pod("one", pin=first),
        pod("two", pin=second, volumes=scratch),
        pod("other", pin=A.uuids[0]),
    )
    card, go_on = ("--node", MIG.name, "0"), ("--force", "--delete-emptydir-data")

    tried = cluster.gpupin("drain", *card, *go_on, "--dry-run")
    assert tried.stdout == f"would evict {team.name}/one, {team.name}/two\n"
    assert keys.CORDONED not in cluster.kube.get(f"{NODES}/{MIG.name}")["metadata"]["annotations"]
    assert "one has no controller" in cluster.gpupin("drain", *card).stderr
    assert "two would lose its emptyDir" in cluster.gpupin("drain", *card, "--force").stderr
    assert len(team.running()) == 3

    result = cluster.gpupin("drain", *card, *go_on)
    assert result.stdout.endswith(f"{MIG.gpus[0].uuid} on {MIG.name} drained\n")
    assert [each["metadata"]["name"] for each in team.pods()] == ["other"]


def test_drain_waits_for_a_disruption_budget(cluster, team):
    start(team, pod("serve", pin=A.uuids[0], labels={"app": "serve"}))
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "serve"}}}
    budgets = f"/apis/policy/v1/namespaces/{team.name}/poddisruptionbudgets"
    cluster.kube.create(budgets, {"metadata": {"name": "serve"}, "spec": spec})
    result = cluster.gpupin("drain", A.uuids[0], "--force", "--timeout-seconds=1")
    assert (result.exit_code, list(team.running())) == (1, ["serve"])
    assert "disruption budget" in result.stdout
    assert "The cordon stays" in result.stderr


def test_drain_evicts_nobody_on_a_guess(cluster, team):
    cluster.sandbox.kubelets.pod_labels = False
    start(team, pod("job", gpus=1, nodeSelector={"zone": "a"}))
    result = cluster.gpupin("drain", A.uuids[0], "--force")
    assert f"it is not known whether {team.name}/job has {A.uuids[0]}" in result.stderr
    assert (result.exit_code, list(team.running())) == (1, ["job"])


def test_each_decision_is_logged_once_with_its_pod_node_and_device(cluster, team, classes):
    uuid = B.uuids[1]
    start(team, pod("low", pin=uuid, priorityClassName="low"))
    start(team, pod("high", pin=uuid, priorityClassName="high"))
    with pytest.raises(ApiError):
        team.create(pod("typo", pin=UNKNOWN))
    cluster.gpupin("cordon", B.uuids[3])
    cordoned = f"{B.uuids[3]} on {B.name} is cordoned"
    wait_for("the cordon's line", lambda: cordoned in log_of(cluster, "scheduler", "extender"))

    extender, webhook = (
        log_of(cluster, "scheduler", "extender"),
        log_of(cluster, "webhook", "webhook"),
    )
    for line in (
        f"bound {team.name}/low to {B.name}, with {uuid}",
        f"{team.name}/low ({uuid}) from {B.name} for {team.name}/high (priority)",
        f"bound {team.name}/high to {B.name}, with {uuid}",
        cordoned,
    ):
        assert extender.count(line) == 1
    assert webhook.count(f"admitted pod {team.name}/low, which pins {uuid}") == 1
    assert webhook.count(f"refused pod {team.name}/typo: ") == 1
    assert f"{team.name}/train" not in webhook  # a dry run of `classes`
    assert cluster.metrics()["gpupin_extender_leading"] == 1


def test_the_longest_wait_is_a_metric(cluster, team):
    team.create(pod("huge", gpus=5))
    series = f'gpupin_longest_wait_seconds{{namespace="{team.name}"}}'
    wait_for("the wait to show", lambda: cluster.metrics().get(series, 0) > 0)
    team.delete("huge")
    wait_for("it to go", lambda: series not in cluster.metrics())


@pytest.fixture
def logs_of_the_system_node(cluster):
    """Its kubelet's log route, which the real API server calls."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            *_, name, which = urlsplit(self.path).path.split("/")
            log = cluster.sandbox.directory / "pods" / name / f"{which}.log"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                log.read_bytes() + b"cannot reach https://me:hunter2@prom/?key=hunter2\n"
            )

        def log_message(self, *arguments):
            pass

    directory, context = cluster.sandbox.plane.directory, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "api.crt", directory / "api.key")
    with QuietServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        spawn(lambda: server.serve_forever(0.05))
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": server.server_port}},
        }
        cluster.kube.patch(f"{NODES}/system/status", {"status": status})
        yield
        cluster.kube.patch(f"{NODES}/system/status", {"status": dict.fromkeys(status)})
        server.shutdown()


def test_the_bundle_has_what_a_report_needs_and_no_secret(
    cluster, team, logs_of_the_system_node, tmp_path
):
    secret = container(pin=A.uuids[1], args=["--password=hunter2"], image="me:hunter2")
    secret["env"].append({"name": "HF_TOKEN", "value": "hunter2"})
    manifest = pod(
        "train", containers=[secret], annotations={"token": "hunter2"}, labels={"a": "hunter2"}
    )
    assert cluster.kubectl("apply", "-n", team.name, "-f", "-", stdin=manifest).returncode == 0
    team.wait_until_running("train")
    team.create(pod("no-gpu-here"))
    about = {"kind": "Pod", "namespace": team.name, "uid": team.get("train")["metadata"]["uid"]}
    event = {"involvedObject": about, "reason": "Unhealthy", "message": "curl -u me:hunter2"}
    cluster.kube.create(
        f"/api/v1/namespaces/{team.name}/events", {"metadata": {"name": "e"}} | event
    )

    file = tmp_path / "bundle.tar.gz"
    result = cluster.gpupin("support-bundle", str(file))
    assert "It holds the names of nodes" in result.stdout
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    with tarfile.open(file) as archive:
        files = {m.name.partition("/")[2]: archive.extractfile(m).read().decode() for m in archive}
    documents = {
        name[:-5]: json.loads(text) for name, text in files.items() if name.endswith(".json")
    }

    assert not [name for name, text in files.items() if "hunter2" in text or "no-gpu-here" in text]
    assert documents.keys() == {
        *("versions", "settings", "doctor", "gpus", "nodes", "relays", "holds", "plans"),
        *("reservations", "pods", "events"),
    }
    (train,) = (each for each in documents["pods"] if each["metadata"]["name"] == "train")
    assert train["spec"]["containers"][0]["env"] == [secret["env"][0]]
    assert {"Scheduled", "Unhealthy"} <= {each["reason"] for each in documents["events"]}
    assert keys.INVENTORY in documents["nodes"][0]["metadata"]["annotations"]
    (log,) = (text for name, text in files.items() if name.endswith("/extender.log"))
    assert f"bound {team.name}/train" in log
    assert "Not collected: logs/gpupin-agent-" in files["README.txt"]  # its node has no such route
    assert "File exists" in cluster.gpupin("support-bundle", str(file)).stderr
