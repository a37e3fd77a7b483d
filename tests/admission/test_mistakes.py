"""What is admitted, but is unlikely to do what its author meant."""

import pytest

from gpupin.model.formats import keys
from gpupin.model.formats.stored_assignment import ANNOTATION as ASSIGNED
from gpupin.settings import AdmissionSettings, Routing
from sandbox.pods import container, pod
from tests.admission import admit
from tests.admission.admit import INDEX, ONE, A, admitted, verdict
from tests.admission.test_changes import workload
from tests.builders import node_of
from tests.commands import canned
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex
from webhook.spelling import namespace_typos
from webhook.workloads import decide_workload


def test_a_privileged_pin_sees_every_gpu():
    def warnings(**fields):
        return verdict(pod(containers=[container(**fields)])).warnings

    assert "sees every GPU" in warnings(pin=A, securityContext={"privileged": True})[0]
    assert warnings(pin=A, securityContext={"privileged": False}) == []


SKU = {"key": "sku", "value": "gpu", "effect": "NoSchedule"}


@pytest.mark.parametrize(
    ("taint", "tolerations", "named"),
    [
        (SKU, [], "sku=gpu:NoSchedule"),
        (SKU, [{"key": "sku", "value": "cpu"}], "sku=gpu:NoSchedule"),
        (SKU, [{"key": "sku", "operator": "Exists", "effect": "NoExecute"}], "sku=gpu:NoSchedule"),
        (SKU, [SKU], None),
        (SKU, [{"operator": "Exists"}], None),
        (SKU | {"effect": "PreferNoSchedule"}, [], None),
        ({"key": keys.GPU_TAINT, "value": "present", "effect": "NoSchedule"}, [], None),
        ({"key": keys.GPU_TAINT, "effect": "NoExecute"}, [], "nvidia.com/gpu:NoExecute"),
    ],
)
def test_a_taint_that_keeps_a_pin_waiting_is_named(monkeypatch, taint, tolerations, named):
    monkeypatch.setattr(admit, "INDEX", DeviceIndex([node_of(ONE, taints=[taint])]))
    warnings = verdict(pod(pin=A, tolerations=tolerations)).warnings
    assert f"taint {named}," in warnings[0] if named else warnings == []


@pytest.mark.parametrize("routing", Routing)
def test_a_request_for_another_scheduler_keeps_its_node_name(routing):
    manifest = pod(gpus=1, nodeName="one", schedulerName="volcano")
    assert admitted(manifest, routing=routing) == manifest


@pytest.mark.parametrize(
    ("kind", "key", "meant"),
    [
        ("annotations", "gpupin.io/shared", "gpupin.io/share?"),
        ("annotations", "gpupin.io/stratgy", "gpupin.io/strategy?"),
        ("annotations", "gpupin.io/minMemory", "gpupin.io/min-memory?"),
        ("annotations", "gpupin.com/model", "gpupin.io/model?"),
        ("annotations", "gpupin.io/mode", "a label for namespaces"),
        ("labels", "gpupin.io/share", "the annotation gpupin.io/share?"),
        ("labels", "gpupin.io/pins", "for namespaces"),
        *(
            ("annotations", key, None)
            for key in (ASSIGNED, keys.ADDED_LIMITS, "example.com/shared")
        ),
        ("labels", keys.CLAIMS_LABEL, None),
    ],
)
def test_a_misspelt_key_gets_the_name_that_was_meant(kind, key, meant):
    manifest = pod(gpus=1, **{kind: {key: "true"}})
    for warnings in (verdict(manifest).warnings, workload("Job", manifest).warnings):
        assert warnings[0].endswith(meant) if meant else warnings == []


@pytest.mark.parametrize(
    ("key", "value", "meant"),
    [
        ("mode", "deny", "gpupin.io/pins=deny"),
        ("mode", "Off", "gpupin.io/mode=off"),
        ("mode", "audit", "gpupin.io/mode=enforce or warn or off"),
        ("pins", "denied", "gpupin.io/pins=deny"),
        ("pins", "false", "gpupin.io/pins=allow or deny"),
        ("pin", "deny", "gpupin.io/pins"),
        ("isolated", "true", "gpupin.io/isolate"),
    ],
)
def test_so_does_a_namespaces_label(key, value, meant):
    namespace = Namespace.labelled("team", {f"gpupin.io/{key}": value})
    (warning,) = decide(pod(gpus=1), namespace, INDEX, AdmissionSettings()).warnings
    assert warning.endswith(f"did you mean {meant}?")


def test_valid_labels_are_no_typos():
    assert not any(namespace_typos({keys.MODE: "warn", keys.PINS_LABEL: "deny", "team": "a"}))


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("gpupin.io/exclude", "H1000", '"H1000", which matches no GPU. The nearest are: NVIDIA H1'),
        ("gpupin.io/model", "A100, L40", '"L40", which matches no GPU'),
        ("nvidia.com/nouse-gputype", "Tesla-T4", '"tesla-t4", which matches no GPU'),
        ("gpupin.io/exclude", f"{A[:-4]}0000", f"which no node has. Did you mean {A}"),
        ("nvidia.com/nouse-gpuuuid", A.upper(), f"which no node has. Did you mean {A}"),
    ],
)
def test_an_item_of_a_selector_that_matches_nothing_is_warned_of(key, text, words):
    (warning,) = verdict(pod(gpus=1, annotations={key: text})).warnings
    assert words in warning


@pytest.mark.parametrize("key", ["gpupin.io/model", "gpupin.io/kind", "nvidia.com/use-gputype"])
def test_a_selector_on_a_deployments_own_metadata_is_warned_of(key):
    manifest = canned.workload("Deployment", pod(gpus=1))
    manifest["metadata"]["annotations"] = {key: "A100"}
    (warning,) = decide_workload(manifest, Namespace("team"), INDEX, AdmissionSettings()).warnings
    assert (
        warning == f"annotation {key} has no effect on a workload; it belongs in its pod template"
    )
