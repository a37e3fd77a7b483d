"""What people expect of any chart."""

import shutil
import subprocess

import pytest
import yaml

from sandbox.release import CHART
from tests.builders import ROOT
from tests.rendering import containers, helm, pod_templates, render

RELEASED = "fd645d2"
SERVERS = ("webhook", "extender", "agent", "relay", "claims", "dashboard")
EVERY_OBJECT = (
    "--set=injection=dra,certificates.source=cert-manager,prometheus.clusterRole=view",
    "--set=monitoring.enabled=true,monitoring.grafana.enabled=true,prometheus.url=http://x",
    "--set=dashboard.ingress.enabled=true,dashboard.ingress.host=gpus.example.com",
    "--set=relay.nodeSelector.pool=shared",
)


@pytest.mark.parametrize(
    ("cluster", "tag"),
    [
        ("1.34", "v1.34.0"),  # as Argo CD passes it
        ("v1.30", "v1.30.0"),
        ("1.31+", "v1.31.0"),
        ("1.34.3", "v1.34.3"),
        ("v1.33.4-eks-4096722", "v1.33.4"),
        ("v1.33.5-gke.1080000", "v1.33.5"),
        ("v1.32.10+k3s1", "v1.32.10"),
        ("v1.35.0-rc.1", "v1.35.0"),
    ],
)
def test_the_scheduler_has_the_clusters_version_in_any_form(cluster, tag):
    found = containers(render(f"--kube-version={cluster}"))
    assert found["kube-scheduler"]["image"].endswith(f"/kube-scheduler:{tag}")


@pytest.mark.parametrize(
    ("cluster", "tag", "is_turned_off"),
    [
        ("1.31.4", "", False),  # it has no such gate, and would not start
        ("1.33.0", "", True),
        ("1.36.2", "", True),
        ("1.37.0", "", False),
        ("1.33.4", "v1.31.4", False),
        ("1.34.3", "v1.34.1-eks-1-34-5", True),
    ],
)
def test_asynchronous_preemption_is_off_in_the_schedulers_known_to_have_it(
    cluster, tag, is_turned_off
):
    objects = render(f"--kube-version={cluster}", f"--set=scheduler.image.tag={tag}")
    arguments = containers(objects)["kube-scheduler"]["args"]
    assert ("--feature-gates=SchedulerAsyncPreemption=false" in arguments) == is_turned_off


def test_labels_reach_every_object_and_annotations_every_pod_but_no_selector():
    values = {
        "commonLabels": {"team": "007", "app.kubernetes.io/name": "other"},
        "podAnnotations": {"scrape": "true", "sidecar.istio.io/inject": "true"},
    }
    objects = render(*EVERY_OBJECT, values=values)
    pods = pod_templates(objects)
    assert len(pods) == 9
    for name, found in (objects | pods).items():
        labels = found["metadata"]["labels"]
        assert (labels.get("team"), labels.get("app.kubernetes.io/name")) == ("007", "gpupin"), name
    for pod in pods.values():
        annotations = pod["metadata"]["annotations"]
        assert (annotations["scrape"], annotations["sidecar.istio.io/inject"]) == ("true", "false")
    for (kind, name), found in objects.items():
        if kind in ("Deployment", "DaemonSet"):
            assert found["spec"]["selector"]["matchLabels"] == {
                "app.kubernetes.io/name": "gpupin",
                "app.kubernetes.io/component": name.removeprefix("gpupin-"),
            }


def test_a_digest_names_the_image_of_every_pod():
    digest = f"sha256:{'1' * 64}"
    objects = render(
        *EVERY_OBJECT, f"--set=image.repository=r:5000/g,image.tag=t,image.digest={digest}"
    )
    images = {pod["spec"]["containers"][-1]["image"] for pod in pod_templates(objects).values()}
    assert images == {f"r:5000/g:t@{digest}"}


def test_each_server_gets_its_own_extra_variables_and_volumes():
    values = {
        name: {
            "extraEnv": [{"name": "OWNER", "value": name}],
            "extraVolumes": [{"name": name, "emptyDir": {}}],
            "extraVolumeMounts": [{"name": name, "mountPath": "/extra"}],
        }
        for name in SERVERS
    }
    found = {
        container["name"]: {
            "extraEnv": container["env"][-1:],
            "extraVolumes": pod["spec"]["volumes"][-1:],
            "extraVolumeMounts": container["volumeMounts"][-1:],
        }
        for pod in pod_templates(render("--set=injection=dra", values=values)).values()
        for container in pod["spec"]["containers"]
        if container["name"] in SERVERS
    }
    assert found == values


def test_on_the_hosts_network_a_rollout_of_the_webhook_needs_no_spare_node():
    spec = render("--set=webhook.hostNetwork=true")["Deployment", "gpupin-webhook"]["spec"]
    pod = spec["template"]["spec"]
    assert (pod["hostNetwork"], pod["dnsPolicy"]) == (True, "ClusterFirstWithHostNet")
    assert spec["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_the_ingress_leads_to_the_dashboard():
    tls = [{"secretName": "s", "hosts": ["gpus.example.com"]}]
    ingress = {"className": "c", "annotations": {"a": "b"}, "tls": tls}
    objects = render(*EVERY_OBJECT, values={"dashboard": {"ingress": ingress}})
    metadata, spec = (objects["Ingress", "gpupin-dashboard"][part] for part in ("metadata", "spec"))
    assert (metadata["annotations"], spec["ingressClassName"], spec["tls"]) == (
        {"a": "b"},
        "c",
        tls,
    )
    (rule,) = spec["rules"]
    backend = rule["http"]["paths"][0]["backend"]["service"]
    (port,) = objects["Service", backend["name"]]["spec"]["ports"]
    assert (rule["host"], backend["port"]["name"]) == ("gpus.example.com", port["name"])


def test_as_a_subchart_it_can_keep_out_of_its_parents_namespace(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts/gpupin")
    dependency = {"name": "gpupin", "version": "*", "alias": "gpus", "condition": "gpus.enabled"}
    parent = {"apiVersion": "v2", "name": "hub", "version": "1.0.0", "dependencies": [dependency]}
    (tmp_path / "Chart.yaml").write_text(yaml.safe_dump(parent))
    own = [flag.replace("=", "=gpus.", 1).replace(",", ",gpus.") for flag in EVERY_OBJECT]
    flags = ("--namespace=parents", "--set=global.x=y,gpus.namespaceOverride=gpupin", *own)
    as_subchart = render(*flags, "--set=gpus.enabled=true", chart=tmp_path)
    assert as_subchart == render(*EVERY_OBJECT)
    assert render(*flags, "--set=gpus.enabled=false", chart=tmp_path) == {}


def test_an_upgrade_that_reuses_the_released_values_works_like_any_other(tmp_path):
    """`helm upgrade --reuse-values` puts the old chart's values.yaml in place of the new one."""
    show = ["git", "-C", ROOT, "show", f"{RELEASED}:deploy/chart/values.yaml"]
    if not shutil.which("git") or (old := subprocess.run(show, capture_output=True)).returncode:
        pytest.skip(f"this is not a git checkout that has commit {RELEASED}")
    chart = shutil.copytree(CHART, tmp_path / "chart")
    (chart / "values.yaml").write_bytes(old.stdout)
    flags = ("--set=injection=dra,monitoring.enabled=true,prometheus.url=http://x",)
    reused, fresh = render(*flags, chart=chart), render(*flags, "--set-json=dashboard.viewers=[]")
    # For a variable that is left out, the servers have the chart's default.
    settings = [objects.pop(("ConfigMap", "gpupin"))["data"] for objects in (reused, fresh)]
    assert settings[0].items() < settings[1].items()
    for pod in (*pod_templates(reused).values(), *pod_templates(fresh).values()):
        pod["metadata"]["annotations"].pop("checksum/settings", None)
    assert reused == fresh
    refusal = helm("--set=relay.nodeSelector.pool=shared", chart=chart).stderr
    assert "Use --reset-then-reuse-values" in refusal


def test_false_and_zero_reach_the_servers():
    data = render("--set=preemption=false,nodeHoldSeconds=0")["ConfigMap", "gpupin"]["data"]
    assert (data["GPUPIN_PREEMPTION"], data["GPUPIN_NODE_HOLD_SECONDS"]) == ("false", "0")
