"""A second apply of a bare Pod. Here the author's spec replaces the stored one, field by field."""

import copy

import jsonpatch
import pytest

from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Injection, Routing
from sandbox.pods import container, pod
from tests.admission.admit import INDEX, A, B, admitted, env, expression, required
from webhook.admission import Namespace
from webhook.reapply import decide_reapply

OWN = {
    "schedulerName": "default-scheduler",
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "affinity": required({"matchExpressions": [expression("zone", "In", "a")]}),
}


def applied(manifest, stored, **settings):
    new = copy.deepcopy(stored)
    new["spec"] |= {key: value for key, value in manifest["spec"].items() if key != "containers"}
    new["spec"]["containers"][0] |= manifest["spec"]["containers"][0]
    if annotations := manifest["metadata"].get("annotations"):
        new["metadata"]["annotations"] |= annotations
    found = decide_reapply(new, stored, Namespace("team"), INDEX, AdmissionSettings(**settings))
    return jsonpatch.apply_patch(new, found.patch), found.patch


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"routing": Routing.DEFAULT_SCHEDULER}, *({"injection": each} for each in Injection)],
)
@pytest.mark.parametrize(
    "manifest",
    [
        pod(pin=A, **OWN),
        pod(pin=f"{A.upper()}, {B}", nodeName="one"),
        pod(gpus=1, nodeName="one", **OWN),
        pod(annotations={keys.NRI_ANNOTATION: A}),
        pod(containers=[container(env=env(GPU=A, V="$(GPU)"), args=["$(NVIDIA_VISIBLE_DEVICES)"])]),
    ],
)
def test_an_unchanged_pod_stays_as_it_is_stored(manifest, settings, bound):
    stored = admitted(manifest, **settings)
    stored["spec"] |= {"nodeName": "one"} if bound else {}
    assert applied(manifest, stored, **settings)[0] == stored


def test_a_new_image_is_kept():
    stored = admitted(pod(pin=A, **OWN))
    result, _ = applied(pod(containers=[container(pin=A, image="newer")], **OWN), stored)
    stored["spec"]["containers"][0]["image"] = "newer"
    assert result == stored


@pytest.mark.parametrize(
    ("stored", "manifest"),
    [
        (admitted(pod(pin=A, **OWN)), pod(pin=B, **OWN)),
        (admitted(pod(gpus=1, nodeName="one")), pod(gpus=1, nodeName="two")),
        (admitted(pod(pin=A)), pod(pin=A, nodeSelector={"zone": "a"})),  # as Kueue ungates a pod
        (pod(pin=A), pod(containers=[container(pin=A, image="newer")])),  # older than gpupin
    ],
)
def test_any_other_update_is_left_to_kubernetes(stored, manifest):
    assert applied(manifest, stored)[1] == []
