"""What the chart renders. The end-to-end tests run it."""

import json

import pytest
import yaml

from gpupin import __version__
from gpupin.settings import (
    AdmissionSettings,
    IdleSettings,
    LedgerSettings,
    PrometheusSettings,
    Routing,
)
from gpupin_cli.installed import EXEMPT_BY_DEFAULT
from scheduler_ext.configuration import scheduler_configuration
from tests.rendering import containers, helm, render


def as_variable(default):
    if isinstance(default, tuple):
        return "\n".join(default)
    return (
        json.dumps(default)
        if isinstance(default, bool)
        else str("" if default is None else default)
    )


def test_its_defaults_are_the_commands():
    objects = render()
    data = objects["ConfigMap", "gpupin"]["data"]
    for settings in (AdmissionSettings(), LedgerSettings(), PrometheusSettings(), IdleSettings()):
        for name, default in vars(settings).items():
            assert data.get(f"GPUPIN_{name.upper()}", "") == as_variable(default)
    assert data["EXEMPT_NAMESPACES"].split() == [*EXEMPT_BY_DEFAULT, "gpupin"]
    configuration = yaml.safe_load(objects["ConfigMap", "gpupin-scheduler"]["data"]["config.yaml"])
    assert configuration == scheduler_configuration(
        "http://127.0.0.1:8888", Routing.DEDICATED, "gpupin"
    )


def test_image_versions_follow_gpupins_and_the_clusters():
    found = containers(render())
    assert found["kube-scheduler"]["image"].endswith(":v1.33.4")
    assert found["webhook"]["image"].endswith(f":{__version__}")


def test_on_openshift_every_container_but_the_relay_is_restricted_and_has_no_fixed_uid():
    flags = (
        "--api-versions=security.openshift.io/v1",
        "--set=agent.privileged=false,injection=dra",
    )
    found = containers(render(*flags))
    assert found.pop("relay")["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert len(found) == 6
    for container in found.values():
        security = container["securityContext"]
        assert (security["runAsNonRoot"], security["readOnlyRootFilesystem"]) == (True, True)
        assert "runAsUser" not in security
        assert {"readinessProbe", "livenessProbe", "resources"} <= container.keys()


def test_prometheus_credentials_stay_out_of_the_public_settings():
    values = {
        "secretName": "s",
        "tokenFile": "/etc/gpupin/prometheus/t",
        "headers": {"X-Key": "a: b"},
        "clusterRole": "view",
    }
    objects = render(f"--set-json=prometheus={json.dumps(values)}")
    assert "X-Key" not in json.dumps(objects["ConfigMap", "gpupin"])
    for name in ("extender", "dashboard"):
        wanted = {
            "--prometheus-header=X-Key: a: b",
            "--prometheus-token-file=/etc/gpupin/prometheus/t",
        }
        assert wanted <= set(containers(objects)[name]["args"])
    assert objects["ClusterRoleBinding", "gpupin-scheduler-prometheus"]["roleRef"]["name"] == "view"


def test_with_cert_manager_the_webhook_writes_nothing():
    objects = render("--set=certificates.source=cert-manager")
    annotations = objects["MutatingWebhookConfiguration", "gpupin"]["metadata"]["annotations"]
    assert annotations["cert-manager.io/inject-ca-from"] == "gpupin/gpupin-webhook"
    secret = objects["Certificate", "gpupin-webhook"]["spec"]["secretName"]
    assert secret in json.dumps(objects["Deployment", "gpupin-webhook"])
    assert "patch" not in json.dumps(objects["ClusterRole", "gpupin-webhook"])


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("routing=other", "routing"),
        ("promethues.url=http://x", "promethues"),
        ("prometheus.url=https://me:secret@x", "url"),
        ("certificates.source=secret", "so set certificates."),
        ("image.digest=abc", "digest"),
        ("commonLabels.count=3", "commonLabels"),
        ("namespaceOverride=Team_A", "namespaceOverride"),
        ("agent.extraEnv[0].value=x", "name"),
        ("gpuTaints={sku=gpu:NoSchedule}", "gpuTaints"),
        ("dashboard.ingress.enabled=true", "so set dashboard.ingress.host"),
        ("webhook.hostNetwork=true,webhook.port=10250", "is the kubelet's"),
    ],
)
def test_a_bad_value_is_refused(value, words):
    result = helm(f"--set={value}")
    assert (result.returncode, words in result.stderr) == (1, True)


def test_helm_template_gives_each_object_once():
    """The hooks that remove the webhooks have their names, so applied they would replace them."""
    documents = filter(None, yaml.load_all(helm().stdout, yaml.CSafeLoader))
    names = [(found["kind"], found["metadata"]["name"]) for found in documents]
    assert sorted(names) == sorted(set(names))
