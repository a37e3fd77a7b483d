"""What each account may not do, although RBAC alone would let it. Each try is a dry run."""

import json

import pytest

from tests.e2e.accounts import try_as
from tests.test_chart import containers, render

ANOTHER = {
    "name": "other.example.com",
    "clientConfig": {"url": "https://127.0.0.1:1"},
    "sideEffects": "None",
    "admissionReviewVersions": ["v1"],
}


@pytest.mark.parametrize("kind", ["mutating", "validating"])
def test_the_webhook_may_change_only_its_ca_bundle(cluster, kind):
    def refusal(op, path, value=None):
        patch = json.dumps([{"op": op, "path": path, "value": value}])
        target = (f"{kind}webhookconfiguration", "gpupin")
        return try_as(cluster, "webhook", "patch", *target, "--type=json", "-p", patch)

    assert refusal("add", "/webhooks/1/clientConfig/caBundle", "YQ==") == ""
    for change in (
        ("add", "/webhooks/0/rules/0/resources", ["*"]),
        ("add", "/webhooks/1/clientConfig", ANOTHER["clientConfig"]),
        ("remove", "/webhooks/0/matchConditions"),
        ("add", "/webhooks/-", ANOTHER),
        ("remove", "/webhooks/0"),
        ("add", "/metadata/finalizers", ["example.com/keep"]),
    ):
        assert "only the caBundle" in refusal(*change), change


def test_the_scheduler_may_not_take_the_default_schedulers_lease(cluster):
    header = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease"}
    lease = header | {"metadata": {"name": "kube-scheduler", "namespace": "kube-system"}}
    assert "only its own lease" in try_as(cluster, "scheduler", "create", "-f-", stdin=lease)
    cluster.apply(lease)
    taken = lease | {"spec": {"holderIdentity": "gpupin"}}
    assert "only its own lease" in try_as(cluster, "scheduler", "replace", "-f-", stdin=taken)


def test_a_password_in_the_url_of_prometheus_stays_out_of_the_public_settings():
    """The schema refuses such a URL, but GitOps tools can be told to skip the schema."""
    url = "https://me:s3cret@thanos.example/api"
    objects = render("--skip-schema-validation", f"--set=prometheus.url={url}")
    public = objects["ConfigMap", "gpupin"]["data"]
    assert public["GPUPIN_PROMETHEUS_URL"] == "https://thanos.example/api"
    for name in ("extender", "dashboard"):
        arguments = containers(objects)[name]["args"]
        assert f"--prometheus-url={url}" in arguments
