"""Selectors under `injection: dra`. What their CEL accepts is tested on the real scheduler."""

import copy

import msgspec
import pytest

from claim_controller.controller import needs_of
from gpupin.model.cluster.selector_annotations import EXCLUDE, HAMI_NUMA_BIND, MODEL, NVLINK, ONE_OF
from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Injection, Routing
from gpupin.sources import dra
from gpupin.sources.objects.pods import WirePod
from sandbox.hardware import A100, H100, L4, Machine, device_uuid
from sandbox.pods import container, pod
from tests.admission import admit
from tests.admission.admit import admitted, refusal, variable, verdict
from tests.admission.test_changes import TEAM, edited
from tests.admission.test_exact import limits
from tests.builders import GPU, node_of, slice_of
from webhook.admission import Mode
from webhook.nearest import DeviceIndex
from webhook.updates import decide_update

DRA = Machine("dra", uses_dra=True).add(L4, 4).add(H100, slices=["3g.40gb"])
PLUGIN = Machine("plugin", labels={"pool": "plugin"}).add(A100, 2).add(L4, 8)
BY_DRA = {"injection": Injection.DRA}
AN_L4 = {MODEL: "L4"}
TOO_MANY = ",".join(device_uuid("GPU", number) for number in range(240))


def use_cluster(monkeypatch, *plugin_nodes):
    index = DeviceIndex([node_of(DRA, agent=False), *map(node_of, plugin_nodes)])
    index.directory.put_slice(slice_of(DRA))
    monkeypatch.setattr(admit, "INDEX", index)


@pytest.fixture(autouse=True)
def both_kinds_of_node(monkeypatch):
    use_cluster(monkeypatch, PLUGIN)


def claims(manifest):
    """How many devices each claim has, and for which containers, as the controller makes it."""
    needs = needs_of(msgspec.convert(manifest, WirePod))
    specs = {need.name: spec for need, spec in needs.items()}
    spec = manifest["spec"]
    return [
        (
            specs[entry["resourceClaimTemplateName"]]["devices"]["requests"][0]["exactly"]["count"],
            [
                each["name"]
                for each in spec.get("initContainers", []) + spec["containers"]
                if {"name": entry["name"]} in each.get("resources", {}).get("claims", [])
            ],
        )
        for entry in spec.get("resourceClaims", [])
    ]


@pytest.mark.parametrize("routing", Routing)
@pytest.mark.parametrize("annotations", [AN_L4, {"nvidia.com/use-gputype": "l4"}])
def test_a_limit_becomes_a_claim_for_the_default_scheduler(routing, annotations):
    manifest = pod(annotations=annotations, containers=[container(gpus=2), container("log")])
    stored = admitted(manifest, routing=routing, **BY_DRA)
    assert (claims(stored), limits(stored)) == ([(2, ["main"])], [{}, {}])
    assert "schedulerName" not in stored["spec"]
    assert stored["spec"]["tolerations"][0]["key"] == keys.GPU_TAINT
    assert verdict(manifest, routing=routing, **BY_DRA).warnings == []


def test_an_init_containers_devices_go_on_to_later_containers():
    manifest = pod(
        annotations=AN_L4,
        initContainers=[
            container("sidecar", gpus=1, restartPolicy="Always"),
            container("init", gpus=2),
        ],
        containers=[container("a", gpus=1), container("b", gpus=2)],
    )
    assert claims(admitted(manifest, **BY_DRA)) == [
        (1, ["sidecar"]),
        (1, ["init", "a"]),
        (1, ["init", "b"]),
        (1, ["b"]),
    ]


def test_a_pin_and_a_limit_can_both_be_claims():
    containers = [container("a", pin=DRA.uuids[0]), container("b", gpus=2)]
    stored = admitted(pod(annotations=AN_L4, containers=containers), **BY_DRA)
    assert claims(stored) == [(1, ["a"]), (2, ["b"])]


def test_node_name_becomes_affinity_since_only_a_scheduler_allocates_claims():
    spec = admitted(pod(gpus=1, annotations=AN_L4, nodeName="dra"), **BY_DRA)["spec"]
    assert ("nodeName" in spec, "nodeAffinity" in spec["affinity"]) == (False, True)


@pytest.mark.parametrize(
    "fields",
    [
        {"gpus": 1},
        {"gpus": 1, "annotations": {MODEL: "A100"}},
        {"gpus": 5, "annotations": AN_L4},
        {"gpus": 1, "annotations": AN_L4, "nodeSelector": {"pool": "plugin"}},
        {"gpus": 1, "annotations": {MODEL: "H100"}, "resource": "nvidia.com/mig-1g.10gb"},
        {"gpus": 2, "annotations": {NVLINK: "required"}},
        {"gpus": 1, "annotations": {EXCLUDE: TOO_MANY}},
    ],
)
def test_what_no_dra_node_can_serve_is_left_to_the_extender(fields):
    stored = admitted(pod(**fields), **BY_DRA)
    assert (claims(stored), limits(stored)) == ([], limits(pod(**fields)))
    assert stored["spec"]["schedulerName"] == keys.SCHEDULER_NAME


def test_with_only_dra_nodes_a_pod_that_nothing_matches_waits_for_a_claim(monkeypatch):
    use_cluster(monkeypatch)
    manifest = pod(gpus=1, annotations={MODEL: "A100"})
    assert claims(admitted(manifest, **BY_DRA)) == [(1, ["main"])]
    assert "no GPU matches" in verdict(manifest, **BY_DRA).warnings[0]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"gpus": 2, "annotations": {NVLINK: "required"}}, f"{NVLINK} cannot be enforced"),
        ({"gpus": 2, "annotations": {HAMI_NUMA_BIND: "true"}}, "numa-bind cannot be enforced"),
        ({"gpus": 1, "annotations": {ONE_OF: TOO_MANY}}, "is too long for a DRA claim"),
        ({"gpus": 33, "annotations": AN_L4}, "over 32 devices"),
        ({"gpus": 1, "annotations": AN_L4, "resource": f"{GPU}.shared"}, "Ask for nvidia.com/gpu"),
        ({"gpus": 1, "annotations": AN_L4, "schedulerName": "volcano"}, "would ignore"),
    ],
)
def test_with_only_dra_nodes_what_a_claim_cannot_say_is_refused(monkeypatch, fields, words):
    use_cluster(monkeypatch)
    assert words in refusal(pod(**fields), **BY_DRA)
    assert claims(admitted(pod(**fields), mode=Mode.WARN, **BY_DRA)) == []


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("annotations", [{MODEL: "A100"}, {MODEL: "L4, T4"}, {}])
def test_a_copy_with_another_selector_is_admitted_like_a_new_pod(annotations, isolated):
    options = {"isolated": isolated, **BY_DRA}
    again = admitted(pod(gpus=2, annotations=AN_L4), **options)
    assert variable(again) == ("void" if isolated else None)
    del again["metadata"]["annotations"][MODEL]
    again["metadata"]["annotations"].update(annotations)
    new = pod(gpus=2, annotations=annotations)
    new["spec"]["containers"][0]["resources"]["requests"] = {GPU: "2"}  # the API server's default
    assert admitted(again, **options) == admitted(new, **options)


def test_a_limit_written_into_a_copy_wins_over_the_record():
    again = admitted(pod(gpus=2, annotations=AN_L4), **BY_DRA)
    again["spec"]["containers"][0]["resources"]["limits"] = {GPU: "3"}
    assert claims(admitted(again, **BY_DRA)) == [(3, ["main"])]


@pytest.mark.parametrize("text", ["{", '{"main": {"cpu": 1}}', '{"main": {"nvidia.com/gpu": -1}}'])
def test_a_forged_record_is_removed(text):
    manifest = pod(annotations={dra.CLAIMED_LIMITS: text}, labels={dra.SELECTOR_LABEL: "true"})
    assert admitted(manifest, **BY_DRA) == pod()


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("annotations", dra.CLAIMED_LIMITS, "{}"),
        ("annotations", dra.CLAIMED_LIMITS, None),
        ("annotations", MODEL, "H100"),
        ("annotations", EXCLUDE, "L4"),
        ("labels", dra.SELECTOR_LABEL, None),
    ],
)
def test_an_update_cannot_change_what_the_templates_are_made_from(kind, key, value):
    stored = admitted(pod(gpus=1, annotations=AN_L4), **BY_DRA)
    changed = edited(stored, ("metadata", kind, key), value)
    assert any(
        key in message
        for message in decide_update(changed, stored, TEAM, AdmissionSettings()).refusals
    )
    noted = edited(stored, ("metadata", "annotations", "note"), "x")
    assert decide_update(noted, stored, TEAM, AdmissionSettings()).refusals == []


def test_no_pod_can_make_the_controller_fill_another_selectors_template():
    forged = copy.deepcopy(admitted(pod(gpus=1, annotations=AN_L4), **BY_DRA))
    forged["metadata"]["annotations"][MODEL] = "H100"
    assert needs_of(msgspec.convert(forged, WirePod)) == {}
