"""The example, in JupyterHub's real KubeSpawner. It makes the pod, and no hub or cluster runs."""

import asyncio
import re

import kubespawner.spawner
import msgspec
import pytest
from kubernetes_asyncio.client import ApiClient
from traitlets.config import PyFileConfigLoader

from gpupin.model.allocate.assignment import Assignment
from gpupin.model.allocate.booking import allocate_on
from gpupin.sources.objects.pods import WirePod
from sandbox.hardware import H100, L4, Card, Machine
from sandbox.processes import free_port
from tests.builders import GPU, ROOT
from tests.page import scenes
from tests.page.site import Site

HUBS_OWN = {"key": "hub.jupyter.org/dedicated", "operator": "Exists"}
H100S = "nvidia-com-gpu-nvidia-h100-80gb-hbm3"


@pytest.fixture
def site():
    with Site() as running:
        scenes.lab(running)
        yield running


@pytest.fixture
def spawner(site, monkeypatch):
    monkeypatch.setenv("GPUPIN_DASHBOARD_URL", site.url.rstrip("/"))
    # It would look for a kubeconfig, and so could reach the developer's own cluster.
    monkeypatch.setattr(kubespawner.spawner, "load_config", lambda **settings: None)
    monkeypatch.setattr(kubespawner.spawner, "shared_client", lambda kind: None)

    def make():
        config = PyFileConfigLoader("jupyterhub_config.py", str(ROOT / "deploy/examples"))
        return kubespawner.KubeSpawner(
            config=config.load_config(), tolerations=[HUBS_OWN], _mock=True
        )

    return make


def offered(spawner):
    """The largest amount in the form, by the name and slug of the profile."""
    form = asyncio.run(spawner().get_options_form())
    return {
        (re.search("<h3>(.*)</h3>", part)[1], re.match('(.*?)"', part)[1]): max(
            map(int, re.findall(r'<option value="(\d+)"', part)), default=0
        )
        for part in form.split('<label for="profile-item-')[1:]
    }


def manifest_for(spawner, slug, amount):
    async def submit(new):
        form = {"profile": [slug], f"profile-option-{slug}--amount": [str(amount)]}
        new.user_options = new.options_from_form(form)
        await new.load_user_options()
        async with ApiClient() as client:
            return client.sanitize_for_serialization(await new.get_pod_manifest())

    return asyncio.run(submit(spawner()))


def test_each_model_and_slice_is_offered_up_to_the_most_that_would_start(site, spawner):
    site.world.add(Machine("mixed").add(L4).add(Card("<b>T4", 1024)))
    site.world.add(Machine("odd").add(Card("<b>T4", 1024)))
    found = offered(spawner)
    assert {name: largest for (name, _), largest in found.items()} == {
        "No GPU": 0,
        "&lt;b&gt;T4": 1,
        "NVIDIA A100-SXM4-40GB": 2,
        "NVIDIA H100 80GB HBM3": 6,
        "NVIDIA L4, shared": 1,
        "Any GPU": 6,
        "MIG 1g.5gb of NVIDIA A100-SXM4-40GB": 2,
    }
    for (_, slug), largest in list(found.items())[1:]:
        pod = msgspec.convert(manifest_for(spawner, slug, largest), WirePod).to_model()
        outcomes = [allocate_on(site.world.ledger, pod, name, 0) for name in site.world.machines]
        assert any(isinstance(outcome, Assignment) for outcome in outcomes), slug


def test_the_pod_selects_the_model_and_keeps_the_hubs_tolerations(spawner):
    manifest = manifest_for(spawner, H100S, 4)
    assert manifest["metadata"]["annotations"]["gpupin.io/model"] == "NVIDIA H100 80GB HBM3"
    assert manifest["spec"]["containers"][0]["resources"]["limits"] == {GPU: "4"}
    assert manifest["spec"]["tolerations"] == [HUBS_OWN, {"key": GPU, "value": ""}]
    assert manifest["spec"]["schedulerName"] == "default-scheduler"


def test_dra_devices_are_asked_for_by_the_limits_that_become_claims(site, spawner):
    site.world.add(Machine("dra", uses_dra=True).add(L4, 2).add(H100, slices=["3g.40gb"]))
    slugs = dict(offered(spawner).keys())
    for name, limit in (
        ("NVIDIA L4 (DRA)", GPU),
        ("MIG 3g.40gb of NVIDIA H100 80GB HBM3 (DRA)", "nvidia.com/mig-3g.40gb"),
    ):
        manifest = manifest_for(spawner, slugs[name], 1)
        assert manifest["spec"]["containers"][0]["resources"]["limits"] == {limit: "1"}


def test_without_gpupin_a_notebook_without_a_gpu_still_starts(spawner, monkeypatch):
    monkeypatch.setenv("GPUPIN_DASHBOARD_URL", f"http://127.0.0.1:{free_port()}")
    assert offered(spawner) == {("No GPU", "cpu"): 0}
