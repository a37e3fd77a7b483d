import base64
from datetime import UTC, datetime, timedelta

import pytest

from certs.authority import issue, make_authority
from gpupin.errors import ApiError
from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Pins
from sandbox.pods import container, pod
from tests.builders import SHARED, gpus, node_of, plugin_pod, with_relay
from tests.commands.canned import CannedCluster, workload
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex

A, B = gpus("gpu-a", labels={"zone": "a"}), gpus("gpu-b", labels={"zone": "b"})
ON_A = {"nodeSelector": {"zone": "a"}}
PINNED = pod(pin=A.uuids[0], **ON_A)
RECREATE = {"strategy": {"type": "Recreate"}}
GKE = {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"}
OPERATORS_DRIVER = {"nvidia.com/gpu.deploy.driver": "true"}


@pytest.fixture
def cluster():
    cluster = CannedCluster()
    cluster.add_node(A)
    cluster.add_node(B)
    return cluster


def operator(cluster, **spec):
    cluster.add({"kind": "ClusterPolicy", "metadata": {"name": "policy"}, "spec": spec})


def owned_by(manifest, kind, name):
    manifest["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return manifest


@pytest.mark.parametrize("kind", ["CronJob", "Job", "StatefulSet", "ReplicationController"])
def test_a_workload_with_a_shortened_uuid_is_found_before_it_has_a_pod(cluster, kind):
    cluster.add(workload(kind, pod(pin=A.uuids[0][:12])))
    (found,) = cluster.about("would be refused")
    assert found.startswith(f"warn new pods of {kind} team/web would be refused")
    assert f"Did you mean {A.uuids[0]}" in found


def test_a_workload_is_reported_once_for_all_its_parts(cluster):
    short = pod(pin=A.uuids[0][:12], labels={"pod-template-hash": "1"})
    cluster.add(workload("Deployment", short))
    cluster.add(owned_by(workload("ReplicaSet", short, "web-1"), "Deployment", "web"))
    cluster.add(owned_by(short, "ReplicaSet", "web-1"))
    assert len(cluster.about("would be refused")) == 1


def test_what_will_create_no_refused_pod_is_left_alone(cluster):
    short = pod(pin=A.uuids[0][:12])
    done = {"conditions": [{"type": "Complete", "status": "True"}]}
    cluster.add(workload("Job", short), status=done)
    cluster.add(workload("Deployment", short), "kube-system")
    cluster.add(workload("DaemonSet", plugin_pod([A.uuids[0], B.uuids[0]])))
    assert cluster.about("ok no existing pod or workload would be refused")
    assert not cluster.about("pins a GPU")


@pytest.mark.parametrize(
    ("spec", "words"),
    [({}, "set strategy: Recreate"), ({"replicas": 2}, "only one replica"), (RECREATE, None)],
)
def test_a_pinned_deployment_that_would_hang(cluster, spec, words):
    cluster.add(workload("Deployment", PINNED, **spec))
    found = cluster.about("Deployment team/web pins a GPU")
    assert [words in line for line in found] == [True] * bool(words)


@pytest.mark.parametrize("agent", [True, False])
@pytest.mark.parametrize(
    "pinner", [workload("CronJob", PINNED, "train"), pod(pin=A.uuids[0], nodeName=A.name)]
)
def test_a_workload_that_is_confined_to_a_node_that_a_pin_closes(cluster, agent, pinner):
    for machine in (A, B):
        cluster.add_node(machine, agent=agent)
    cluster.add(pinner)
    cluster.add(workload("Deployment", pod(gpus=1, **ON_A), "confined"))
    cluster.add(workload("Deployment", pod(gpus=1), "anywhere"))
    cluster.add(workload("Deployment", pod(**ON_A), "cpu"))
    (found,) = cluster.about("can run only on")
    assert found.startswith("warn Deployment team/confined can run only on gpu-a")
    assert "team/train" in found
    assert not cluster.about("can run only on", "--mixing=allow")
    assert not cluster.about("can run only on", "--routing=none")
    cluster.add_node(A, **with_relay(A, keys.FENCE_MODE))
    assert not cluster.about("can run only on")


def test_on_stock_gke_a_pin_gets_no_gpu(cluster):
    cluster.add_node(A, labels=GKE)
    cluster.add_node(B, labels=GKE | {"nvidia.com/gpu.deploy.container-toolkit": "true"})
    assert cluster.about("fail a pin gets no GPU on gpu-a: stock GKE")
    assert not cluster.about("ok injection")
    assert cluster.run("doctor").exit_code == 1
    assert cluster.run("doctor", "--pins=deny").exit_code == 0
    cluster.add(workload("CronJob", PINNED))
    assert cluster.about("These pin one: CronJob team/web", "--pins=deny")


def test_on_bottlerocket_a_pin_needs_a_setting(cluster):
    cluster.add_node(A)["status"]["nodeInfo"] = {"osImage": "Bottlerocket OS 1.32.0 (nvidia)"}
    cluster.add_node(B)["status"]["nodeInfo"] = {"osImage": "Ubuntu 24.04"}
    assert cluster.about("warn by default a pin gets no GPU on gpu-a: Bottlerocket")
    assert not cluster.about("ok injection")
    assert not cluster.about("Bottlerocket", "--pins=deny")


def test_a_toolkit_that_ignores_the_variable(cluster):
    name = "ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED"
    operator(cluster, toolkit={"env": [{"name": name, "value": "false"}]})
    assert cluster.about(f"fail the GPU Operator's toolkit has {name}=false")


def test_pins_without_a_limit_would_stall_a_driver_upgrade(cluster):
    cluster.add_node(A, labels=OPERATORS_DRIVER)
    cluster.add(pod("bare", pin=A.uuids[0], nodeName=A.name))
    cluster.add(pod("limited", pin=A.uuids[1], gpus=1, nodeName=A.name))
    cluster.add(pod("hosts-driver", pin=B.uuids[0], nodeName=B.name))
    cluster.add(workload("CronJob", pod(pin=A.uuids[2]), "nightly"))
    cluster.add(workload("CronJob", pod(pin=A.uuids[3], annotations=SHARED), "shared"))
    assert not cluster.about("driver upgrade")
    operator(cluster)
    assert cluster.about("none: CronJob team/nightly, CronJob team/shared, pod team/bare Stop")

    exact = with_relay(A, keys.EXACT_MODE)
    cluster.add_node(A, **exact | {"labels": exact["labels"] | OPERATORS_DRIVER})
    assert cluster.about("none: CronJob team/shared, pod team/bare Stop")
    operator(cluster, driver={"enabled": False})
    assert not cluster.about("driver upgrade")


@pytest.mark.parametrize(
    ("routing", "stuck"),
    [
        (None, ["limited", "named", "relayed"]),
        ("dedicated", ["limited"]),
        ("default-scheduler", ["named"]),
        ("none", ["limited", "named"]),
    ],
)
def test_pods_that_wait_for_a_scheduler_that_is_gone(cluster, routing, stuck):
    if routing:
        cluster.install(routing=routing)
    cluster.add(pod("named", gpus=1, schedulerName="gpupin"))
    cluster.add(pod("running", gpus=1, schedulerName="gpupin", nodeName=A.name))
    cluster.add(pod("limited", gpus=1, resource=keys.MANAGED_RESOURCE))
    cluster.add(pod("relayed", gpus=1, resource=keys.RELAY_RESOURCE))
    cluster.add(workload("Deployment", pod(gpus=1, schedulerName="gpupin")))
    found = cluster.about("fail pods will stay Pending for ever")
    assert sorted(line.split("delete pod ")[1].split(".")[0] for line in found) == stuck
    assert not any("team/running" in line for line in found)
    assert bool(cluster.about("Deployment team/web would stay Pending")) == ("named" in stuck)


def test_an_install_in_another_namespace_is_found_but_not_a_users_imitation(cluster):
    cluster.add({"kind": "ConfigMap", "metadata": {"name": "gpupin"}, "data": {"A": "b"}})
    assert cluster.about("ok gpupin is not installed")
    cluster.install("platform", routing="none")
    assert cluster.about("ok routing is none")
    assert "is in namespace platform" in cluster.run("doctor", "--install-namespace=other").stderr

    configuration = {"kind": "ValidatingWebhookConfiguration", "metadata": {"name": "gpupin"}}
    cluster.add(configuration)
    del cluster.objects["/api/v1", "/namespaces/platform", "configmaps", "gpupin"]
    assert cluster.about("fail gpupin is gone from namespace platform, but its webhook")


def test_a_node_that_passes_its_gpus_to_virtual_machines_fails_nothing(cluster):
    cluster.install()
    labels = {"nvidia.com/gpu.workload.config": "vm-passthrough"}
    cluster.add_node(gpus("vm-host"), agent=False, labels=labels, offers={"nvidia.com/GA100": 3})
    status = {"numberReady": 2, "desiredNumberScheduled": 3}
    agents = workload("DaemonSet", pod(), "gpupin-agent")
    agents["metadata"]["labels"] = keys.component_labels("agent")
    cluster.add(agents, "gpupin", status=status)
    cluster.add(pod("agent", labels=keys.component_labels("agent"), nodeName="vm-host"), "gpupin")
    (found,) = cluster.about("vm-host")
    assert found.startswith("ok not checked")
    assert cluster.about("ok gpupin-agent has 2 of 2")


@pytest.mark.parametrize("reason", ["ErrImagePull", "ImagePullBackOff", "InvalidImageName"])
def test_an_image_that_cannot_be_pulled_is_named_once(cluster, reason):
    cluster.install()
    for name, why in (("one", reason), ("two", reason), ("crashing", "CrashLoopBackOff")):
        state = {"waiting": {"reason": why, "message": "connection refused"}}
        statuses = [{"image": "localhost/gpupin:0.1.0", "state": state}]
        ours = pod(name, labels=keys.component_labels("webhook"))
        cluster.add(ours, "gpupin", status={"containerStatuses": statuses})
    (found,) = cluster.about("cannot be pulled")
    assert found.startswith("fail image localhost/gpupin:0.1.0 cannot be pulled for one, two: ")


@pytest.mark.parametrize(("days", "level"), [(90, "ok"), (20, "warn"), (-1, "fail")])
def test_the_extenders_certificate(cluster, days, level):
    cluster.install(routing="default-scheduler")
    volumes = [{"name": "tls", "secret": {"secretName": "mine"}}]
    template = pod(volumes=volumes, containers=[container()])
    cluster.add(workload("Deployment", template, "gpupin-extender"), "gpupin")
    assert cluster.about("fail Secret mine is missing")

    start = datetime.now(UTC) - timedelta(days=10)
    authority = make_authority(start, timedelta(days=999))
    leaf = issue(authority, ["extender"], start, timedelta(days=10 + days))
    files = {"ca.crt": authority.certificate_pem, "tls.crt": leaf.certificate_pem}
    data = {name: base64.b64encode(pem).decode() for name, pem in files.items()}
    cluster.add({"kind": "Secret", "metadata": {"name": "mine"}, "data": data}, "gpupin")
    assert cluster.about(f"{level} the extender's Secret mine")


def test_an_installed_list_is_read_as_a_list(cluster):
    cluster.add_node(B, offers={"nvidia.com/big": 2, "nvidia.com/small": 2})
    cluster.install(gpu_resource="example.com/other")
    assert cluster.about("offer no resource that gpupin knows")
    cluster.install(gpu_resource="nvidia.com/big\nnvidia.com/small", gpu_taint="a\nb=c")
    assert not cluster.about("offer no resource that gpupin knows")


@pytest.mark.parametrize(
    ("kind", "where", "key", "value", "words"),
    [
        ("Namespace", "labels", keys.MODE, "deny", "did you mean gpupin.io/pins=deny?"),
        ("Namespace", "labels", "gpupin.io/isolated", "true", "did you mean gpupin.io/isolate?"),
        ("Namespace", "annotations", keys.MODE, "off", "it must be a label"),
        ("Node", "labels", "gpupin.io/realy", "exact", "did you mean gpupin.io/relay?"),
        ("Node", "labels", keys.CORDONED, "true", "use gpupin cordon"),
        ("Node", "labels", f"gpupin.io/{A.uuids[0]}", "true", f"uuid.gpupin.io/{A.uuids[0]}?"),
        ("Pod", "annotations", "gpupin.io/shared", "true", "did you mean gpupin.io/share?"),
        ("Pod", "labels", keys.SHARE, "true", "did you mean the annotation gpupin.io/share?"),
        ("Deployment", "annotations", keys.SHARE, "true", "it belongs in its pod template"),
    ],
)
def test_a_mistyped_key_gets_the_name_that_was_meant(cluster, kind, where, key, value, words):
    plain = {"Pod": pod("x"), "Deployment": workload("Deployment", pod(), "x")}
    cluster.add(
        plain.get(kind, {}) | {"kind": kind, "metadata": {"name": "x", where: {key: value}}}
    )
    (found,) = cluster.about("Correct it")
    assert (found.lower().startswith(f"warn {kind.lower()} "), words in found) == (True, True)


def test_a_templates_typo_is_reported_once_and_right_keys_never(cluster):
    typo = {"gpupin.io/stratgy": "spread"}
    cluster.add(workload("StatefulSet", pod(annotations=typo)))
    cluster.add(owned_by(pod("web-0", annotations=typo), "StatefulSet", "web"))
    cluster.add(pod("right", pin=A.uuids[0], annotations=SHARED | {keys.CLAIMED_PINS: "{}"}))
    cluster.add_node(A, **with_relay(A, keys.EXACT_MODE))
    (found,) = cluster.about("Correct it")
    assert found.startswith("warn StatefulSet team/web: annotation")
    assert "did you mean gpupin.io/strategy?" in found


def test_a_dry_run_that_is_rightly_refused_proves_the_webhook(cluster):
    cluster.install(pins="deny")
    assert cluster.about("fail a dry-run pin in namespace team failed")

    def refuse(path, probe, *arguments, **options):
        devices = DeviceIndex([node_of(A), node_of(B)])
        verdict = decide(probe, Namespace("team"), devices, AdmissionSettings(pins=Pins.DENY))
        raise ApiError(400, f"admission webhook denied the request: {verdict.refusals[0]}")

    cluster.create = refuse
    assert cluster.about("ok a dry-run pin was checked, and rightly refused")


def test_an_object_that_cannot_be_read_hides_no_other(cluster):
    odd = pod("odd", gpus=1, schedulerName="gpupin")
    cluster.add(odd, status={"conditions": [{"lastTransitionTime": "0000-01-02T00:00:00Z"}]})
    template = pod()
    template["metadata"]["creationTimestamp"] = "0000-01-02T00:00:00Z"
    cluster.add(workload("Deployment", template, "odd"))
    cluster.add(workload("Deployment", PINNED))
    assert cluster.about("Deployment team/web pins a GPU")
    assert cluster.about("delete pod odd")
