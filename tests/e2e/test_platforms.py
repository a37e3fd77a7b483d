"""The files in deploy/platforms, as far as a plain API server can judge them."""

import pytest
import yaml

from sandbox.release import CHART
from tests.builders import ROOT
from tests.rendering import containers, render

PLATFORMS = ROOT / "deploy/platforms"
# How each platform gives its version, and what else Helm learns from it.
CLUSTERS = {
    "aks": ["--kube-version=v1.33.3"],
    "eks": ["--kube-version=v1.33.4-eks-4096722"],
    "gke": ["--kube-version=v1.33.5-gke.1080000"],
    "k3s": ["--kube-version=v1.33.4+k3s1"],
    "openshift": ["--kube-version=v1.32.7", "--api-versions=security.openshift.io/v1"],
}


def values_of(platform):
    return yaml.safe_load((PLATFORMS / f"{platform}.yaml").read_text())


def dry_run(cluster, verb, objects):
    """What the API server would store, by kind and name."""
    manifests = {"apiVersion": "v1", "kind": "List", "items": objects}
    flags = ("--dry-run=server", "--validate=strict", "--output=yaml", "--filename=-")
    result = cluster.kubectl(verb, *flags, stdin=manifests)
    assert result.returncode == 0, result.stderr
    documents = yaml.load_all(result.stdout, yaml.CSafeLoader)
    stored = (each for document in documents for each in document.get("items", [document]))
    return {(each["kind"], each["metadata"]["name"]): each for each in stored}


@pytest.mark.slow
def test_the_api_server_accepts_an_upgrade_to_each_values_file(cluster):
    assert {path.stem for path in PLATFORMS.iterdir()} == {*CLUSTERS, "argocd-application"}
    installed = render("--no-hooks")
    others = {
        "podAnnotations": {"team": "platform"},
        "webhook": {"hostNetwork": True},
        "dashboard": {"ingress": {"enabled": True, "host": "gpus.example.com"}},
    }
    upgrades = [(flags, values_of(name)) for name, flags in CLUSTERS.items()] + [([], others)]
    changed, added = [], []
    for flags, values in upgrades:
        for key, each in render("--no-hooks", *flags, values=values).items():
            if each != installed.get(key) and "monitoring.coreos.com" not in each["apiVersion"]:
                (changed if key in installed else added).append(each)
    assert ("DaemonSet", "gpupin-agent") in dry_run(cluster, "replace", changed)
    assert ("Ingress", "gpupin-dashboard") in dry_run(cluster, "create", added)


def test_a_sync_by_argo_cd_keeps_what_gpupin_has_written(cluster):
    """It renders with `helm template` and a version such as 1.34, and applies as kubectl does."""
    application = values_of("argocd-application")["spec"]
    source = application["source"]
    assert ROOT / source["path"] == CHART
    objects = render("--kube-version=1.34", values=source["helm"]["valuesObject"])
    assert objects == render("--kube-version=1.34", values=source["helm"]["valuesObject"])
    written = {(each["kind"], each["name"]) for each in application["ignoreDifferences"]}
    synced = dry_run(cluster, "apply", [objects[key] for key in written])
    assert synced["Secret", "gpupin-ca"]["data"]
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"):
        assert all(
            entry["clientConfig"]["caBundle"] for entry in synced[kind, "gpupin"]["webhooks"]
        )


def test_the_notes_name_an_image_that_cannot_be_pulled(cluster):
    notes = cluster.sandbox.helm("get", "notes", "gpupin", "--namespace=gpupin")
    assert f"{containers(render())['webhook']['image']} cannot be pulled" in notes
    wait = next(line for line in notes.splitlines() if line.startswith("Wait for it:"))
    result = cluster.kubectl(*wait.partition("kubectl")[2].split())
    assert (result.returncode, '"gpupin-webhook" successfully' in result.stdout) == (0, True)
