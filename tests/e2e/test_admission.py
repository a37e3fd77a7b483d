import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.sources.objects.nodes import NODES
from gpupin.sources.objects.restrictions import set_reserved
from sandbox.pods import container, pod
from sandbox.processes import wait_for
from tests.admission.admit import env, variable
from tests.builders import SHARED, gpus
from tests.e2e.cluster import MIG, UNKNOWN, A, B, burst, settled
from tests.e2e.servers import Handler, https_server

STRATEGIC = "application/strategic-merge-patch+json"


def workload(kind, template, **spec):
    template = {"metadata": {"labels": {"app": "x"}}, "spec": template["spec"]}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": "x"}}
    version = "batch/v1" if kind == "Job" else "apps/v1"
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": "x"},
        "spec": spec | {"template": template},
    }


def try_out(cluster, namespace, manifest):
    return cluster.kubectl(
        "-n", namespace.name, "create", "--dry-run=server", "-o=json", "-f-", stdin=manifest
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"pin": f" {B.uuids[0].upper()},"},
        {"initContainers": [container("sidecar", pin=B.uuids[0], restartPolicy="Always")]},
        {
            "annotations": {
                "nvidia.cdi.k8s.io/pod": f"k8s.device-plugin.nvidia.com/gpu={B.uuids[0]}"
            }
        },
        {
            "labels": {"gpu": B.uuids[0]},
            "containers": [
                container(env=env(V={"fieldRef": {"fieldPath": "metadata.labels['gpu']"}}))
            ],
        },
        {"pin": B.uuids[0], "nodeName": B.name},
        {"pin": B.uuids[0], "gpus": 1},
    ],
    ids=["untidy", "sidecar", "nri", "fieldRef", "nodeName", "beside a limit"],
)
def test_each_channel_reaches_the_webhook(team, fields):
    assert (
        team.create(pod(**fields))["metadata"]["labels"][keys.LOCK_LABEL + B.uuids[0]]
        == "exclusive"
    )
    assert team.wait_until_running("train") == B.name


def test_twenty_pins_of_one_slice_run_one_and_shared_pins_run_together(team):
    burst(team, [pod(f"alone-{n}", pin=MIG.uuids[0]) for n in range(20)])
    burst(team, [pod(f"shares-{n}", pin=MIG.uuids[1], annotations=SHARED) for n in range(3)])
    assert sorted(name.split("-")[0] for name in settled(team)) == ["alone", *["shares"] * 3]


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Job", "DaemonSet"])
def test_a_workloads_pod_lands_on_its_node(cluster, team, kind):
    template = pod(pin=B.uuids[0], nodeSelector={"zone": "b"}, tolerations=[{"operator": "Exists"}])
    manifest = workload(kind, template)
    manifest["metadata"]["namespace"] = team.name
    cluster.apply(manifest)
    assert list(wait_for("its pod", team.running).values()) == [B.name]
    assert keys.LOCK_LABEL + B.uuids[0] in team.pods()[0]["metadata"]["labels"]


def test_kubectl_shows_warnings_for_a_template(cluster, team):
    bad = try_out(cluster, team, workload("Job", pod(pin=A.uuids[0][:12])))
    assert (bad.returncode, f"Did you mean {A.uuids[0]}" in bad.stderr) == (0, True)
    assert (
        "strategy: Recreate"
        in try_out(cluster, team, workload("Deployment", pod(pin=A.uuids[0]))).stderr
    )
    recreate = workload("Deployment", pod(pin=A.uuids[0]), strategy={"type": "Recreate"})
    assert try_out(cluster, team, recreate).stderr == ""


def test_a_gated_pod_can_be_released_as_kueue_does(cluster, team):
    team.create(pod(pin=A.uuids[0], schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]))
    cluster.kube.patch(
        f"{team.path}/train", {"spec": {"schedulingGates": None, "nodeSelector": {"zone": "a"}}}
    )
    assert team.wait_until_running("train") == A.name


def test_a_copy_of_a_stored_pod_follows_its_edited_uuid(team):
    stored = team.create(pod(pin=A.uuids[0]))
    stored["spec"]["containers"][0]["env"] = env(V=B.uuids[0])
    copy = {
        "metadata": {"name": "copy", "labels": stored["metadata"]["labels"]},
        "spec": stored["spec"],
    }
    created = team.create(copy)
    assert A.uuids[0] not in json.dumps([created["spec"], created["metadata"]["labels"]])
    assert team.wait_until_running("copy") == B.name


def test_a_lock_cannot_be_forged_or_dropped(cluster, team):
    lock = keys.LOCK_LABEL + A.uuids[0]
    assert "labels" not in team.create(pod("forger", labels={lock: "exclusive"}))["metadata"]
    team.create(pod(pin=A.uuids[0]))
    for path, change in (
        ("train", {"labels": {lock: None}}),
        ("train/status", {"labels": {lock: "shared"}}),
        ("train", {"annotations": SHARED}),
        ("forger", {"labels": {lock: "exclusive"}}),
        ("forger", {"annotations": {"nvidia.cdi.k8s.io": f"nvidia.com/gpu={A.uuids[0]}"}}),
    ):
        with pytest.raises(ApiError, match="is part of the pod's GPU pin"):
            cluster.kube.patch(f"{team.path}/{path}", {"metadata": change})
    assert cluster.kube.patch(f"{team.path}/train", {"metadata": {"labels": {"app": "x"}}})


def test_a_later_webhook_cannot_drop_the_affinity(cluster, team, tmp_path):
    class Meddler(Handler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
            patch = base64.b64encode(b'[{"op": "remove", "path": "/spec/affinity"}]').decode()
            response = {
                "uid": request["uid"],
                "allowed": True,
                "patchType": "JSONPatch",
                "patch": patch,
            }
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            header = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
            self.wfile.write(json.dumps(header | {"response": response}).encode())

    url = cluster.cleanup.enter_context(https_server(Meddler, tmp_path))
    entry = {
        "name": "meddler.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "reinvocationPolicy": "IfNeeded",
        "clientConfig": {
            "url": url,
            "caBundle": base64.b64encode((tmp_path / "ca.crt").read_bytes()).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": team.name}},
        "rules": [
            {
                "apiGroups": [""],
                "apiVersions": ["v1"],
                "resources": ["pods"],
                "operations": ["CREATE"],
            }
        ],
    }
    header = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
    }
    cluster.apply(header | {"metadata": {"name": "z-runs-last"}, "webhooks": [entry]})
    refusal = wait_for("a refusal", lambda: try_out(cluster, team, pod(pin=A.uuids[0])).stderr)
    assert "changed after gpupin had set it (/spec/affinity)" in refusal


def test_namespace_modes(cluster, new_namespace):
    warn, off = (new_namespace({keys.MODE: mode}) for mode in ("warn", "off"))
    waived = try_out(cluster, warn, pod(pin=UNKNOWN))
    assert (waived.returncode, "would be refused" in waived.stderr) == (0, True)
    assert "affinity" in json.loads(try_out(cluster, warn, pod(pin=A.uuids[0])).stdout)["spec"]
    assert "affinity" not in off.create(pod(pin=A.uuids[0]))["spec"]
    assert warn.pods() == []


def test_isolation_covers_pods_and_debug_containers(cluster, new_namespace):
    isolated = new_namespace({keys.ISOLATE: "true"})
    assert variable(isolated.create(pod())) == "void"
    with pytest.raises(ApiError, match="is isolated"):
        isolated.create(pod("greedy", pin="all"))

    def debug(**fields):
        body = {"spec": {"ephemeralContainers": [container(**fields)]}}
        return cluster.kube.patch(f"{isolated.path}/train/ephemeralcontainers", body, STRATEGIC)

    assert variable(debug(name="plain"), kind="ephemeralContainers") == "void"
    with pytest.raises(ApiError, match="is isolated"):
        debug(name="greedy", pin="0")


def test_a_debug_container_cannot_pin_a_strangers_gpu_anywhere(cluster, team):
    team.create(pod())
    body = {"spec": {"ephemeralContainers": [container("debug", pin=A.uuids[0])]}}
    with pytest.raises(ApiError, match="which its pod does not"):
        cluster.kube.patch(f"{team.path}/train/ephemeralcontainers", body, STRATEGIC)


def test_cordon_and_reserve_hold_at_once_and_can_be_undone(cluster, team, new_namespace):
    other, (cordoned, reserved) = new_namespace(), A.uuids[:2]
    assert cluster.gpupin("cordon", cordoned.lower()).stdout == f"{cordoned} on gpu-a cordoned\n"
    assert cluster.gpupin("reserve", reserved, "-n", team.name).exit_code == 0
    for uuid, words in ((cordoned, "is cordoned"), (reserved, "is reserved for other")):
        wait_for(words, lambda u=uuid, w=words: w in try_out(cluster, other, pod(pin=u)).stderr)
    team.create(pod(pin=reserved))
    assert team.wait_until_running("train") == A.name

    cluster.gpupin("uncordon", cordoned)
    cluster.gpupin("release", reserved)
    assert other.create(pod(pin=f"{cordoned},{reserved}"))
    annotations = cluster.kube.get(f"{NODES}/{A.name}")["metadata"]["annotations"]
    assert not {keys.CORDONED, keys.RESERVED} & annotations.keys()


def test_admins_at_once_lose_no_update(cluster):
    names = [f"team-{letter}" for letter in "abcdefgh"]
    cluster.cleanup.callback(cluster.gpupin, "release", A.uuids[0])
    with ThreadPoolExecutor(len(names)) as pool:
        list(
            pool.map(
                lambda name: set_reserved(cluster.kube, A.name, A.uuids[0], {name}.union), names
            )
        )
    assert cluster.report("gpus", "--node", A.name)["gpus"][0]["reservedFor"] == names


def test_a_cordon_with_one_typo_changes_nothing(cluster):
    result = cluster.gpupin("cordon", A.uuids[0], A.uuids[1][:-1] + "x")
    assert (result.exit_code, f"Did you mean {A.uuids[1]}?" in result.stderr) == (1, True)
    assert keys.CORDONED not in cluster.kube.get(f"{NODES}/{A.name}")["metadata"]["annotations"]


def test_a_label_set_by_hand_a_moment_ago_is_enough(cluster, team):
    label = keys.UUID_LABEL + gpus("by-hand").uuids[0]
    cluster.kube.patch(f"{NODES}/system", {"metadata": {"labels": {label: ""}}})
    cluster.cleanup.callback(
        cluster.kube.patch, f"{NODES}/system", {"metadata": {"labels": {label: None}}}
    )
    team.create(pod(pin=gpus("by-hand").uuids[0]))
    assert team.wait_until_running("train") == "system"
