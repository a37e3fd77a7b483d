import json

import pytest

from gpupin.model.formats import keys
from gpupin.settings import Injection, Routing
from sandbox.pods import container, pod
from tests.admission.admit import (
    DRA,
    ELSEWHERE,
    MIG,
    A,
    B,
    admitted,
    env,
    expression,
    on_device,
    required,
    variable,
    verdict,
)
from tests.builders import SHARED
from webhook.edits.manifest import POD_ANTI_TERMS, node_terms, read

ZONE = expression("zone", "In", "a")
BY_NAME = expression("metadata.name", "In", "one")
PREFERRED = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}
NRI = "nvidia.cdi.k8s.io/container.main"


def locks(manifest):
    labels = manifest["metadata"].get("labels", {})
    return {key.removeprefix(keys.LOCK_LABEL): value for key, value in labels.items()}


def test_a_pin_gets_affinity_lock_toleration_and_scheduler():
    result = admitted(pod(pin=A))
    assert node_terms(result["spec"]) == [{"matchExpressions": [on_device(A)]}]
    assert locks(result) == {A: "exclusive"}
    assert read(result["spec"], POD_ANTI_TERMS) == [
        {
            "labelSelector": {"matchExpressions": [expression(keys.LOCK_LABEL + A, "Exists")]},
            "namespaceSelector": {},
            "topologyKey": "kubernetes.io/hostname",
        }
    ]
    assert [toleration["key"] for toleration in result["spec"]["tolerations"]] == ["nvidia.com/gpu"]
    assert result["spec"]["schedulerName"] == "gpupin"


def test_a_shared_pin_repels_only_exclusive_ones():
    result = admitted(pod(pin=A, annotations=SHARED))
    (term,) = read(result["spec"], POD_ANTI_TERMS)
    assert locks(result) == {A: "shared"}
    assert term["labelSelector"]["matchExpressions"] == [
        expression(keys.LOCK_LABEL + A, "In", "exclusive")
    ]


@pytest.mark.parametrize(
    ("affinity", "terms"),
    [
        ({}, [{"matchExpressions": [on_device(A)]}]),
        (None, [{"matchExpressions": [on_device(A)]}]),
        ({"nodeAffinity": PREFERRED}, [{"matchExpressions": [on_device(A)]}]),
        (
            required({"matchExpressions": [ZONE]}, {}, {"matchFields": [BY_NAME]}),
            [
                {"matchExpressions": [ZONE, on_device(A)]},
                {},
                {"matchFields": [BY_NAME], "matchExpressions": [on_device(A)]},
            ],
        ),
    ],
)
def test_the_pin_goes_into_every_term_that_can_match(affinity, terms):
    assert node_terms(admitted(pod(pin=A, affinity=affinity))["spec"]) == terms


@pytest.mark.parametrize(
    "fields",
    [
        {"initContainers": [container("init", pin=A)]},
        {"initContainers": [container("sidecar", pin=A, restartPolicy="Always")]},
        {"containers": [container(env=env(V=ELSEWHERE) + env(V=A))]},
        {"containers": [container(env=env(START=A[:9], V=f"$(START){A[9:]}"))]},
        {"pin": f"nvidia.com/gpu={A}"},
        {"annotations": {NRI: f"k8s.device-plugin.nvidia.com/gpu={A}"}},
        {"annotations": {"nvidia.cdi.k8s.io/pod": f"k8s.device-plugin.nvidia.com/gpu={A}"}},
        {"annotations": {"nvidia.cdi.k8s.io": f"k8s.device-plugin.nvidia.com/gpu={A}"}},
        {"pin": A, "schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]},
    ],
)
def test_every_way_to_pin(fields):
    assert locks(admitted(pod(**fields))) == {A: "exclusive"}


def test_several_devices_and_slices_can_be_pinned():
    assert locks(admitted(pod(pin=",".join(MIG.uuids)))).keys() == set(MIG.uuids)


def test_the_container_gets_the_clean_form():
    assert variable(admitted(pod(pin=f" {A.lower()}, {B.upper()},{A},\n"))) == f"{A},{B}"


@pytest.mark.parametrize("value", [A, "void", "all"])
def test_a_value_from_an_annotation_is_fixed_so_that_an_edit_cannot_move_it(value):
    source = {"fieldRef": {"fieldPath": "metadata.annotations['gpu']"}}
    result = admitted(pod(annotations={"gpu": value}, containers=[container(env=env(V=source))]))
    assert result["spec"]["containers"][0]["env"] == env(V=value)


def test_a_copy_with_another_uuid_loses_the_old_affinity_and_lock():
    copy = admitted(
        pod(pin=A, affinity=required({"matchExpressions": [expression("zone", "Exists")]}))
    )
    copy["spec"]["containers"][0]["env"] = env(V=ELSEWHERE)
    result = json.dumps(admitted(copy))
    assert A not in result
    assert "zone" in result
    assert keys.LOCK_LABEL + ELSEWHERE in result


@pytest.mark.parametrize("keeps_labels", [True, False])
def test_a_copy_without_the_pin_has_no_affinity_or_lock(keeps_labels):
    copy = admitted(pod(pin=A))
    del copy["spec"]["containers"][0]["env"]
    if not keeps_labels:
        del copy["metadata"]["labels"]
    result = admitted(copy)
    assert "affinity" not in result["spec"]
    assert locks(result) == {}


def test_a_uuid_affinity_written_by_hand_is_kept():
    affinity = required({"matchExpressions": [on_device(A)]})
    assert admitted(pod(gpus=1, affinity=affinity))["spec"]["affinity"] == affinity


@pytest.mark.parametrize("demand", [{"pin": A}, {"gpus": 1}])
def test_node_name_becomes_affinity_with_a_warning(demand):
    manifest = pod(nodeName="one", **demand)
    result = admitted(manifest)
    assert "nodeName" not in result["spec"]
    assert node_terms(result["spec"])[0]["matchFields"] == [BY_NAME]
    assert "nodeName became node affinity" in verdict(manifest).warnings[0]


@pytest.mark.parametrize(
    "manifest",
    [
        pod(),
        pod(pin="void"),
        pod(gpus=0),
        pod(gpus=1024, resource="nvidia.com/gpumem"),
        pod(pin=A, nodeName="two", annotations={"kubernetes.io/config.mirror": "x"}),
    ],
)
def test_pods_that_are_left_alone(manifest):
    assert admitted(manifest) == manifest


def test_another_scheduler_is_kept_with_the_lock_and_a_warning():
    manifest = pod(pin=A, schedulerName="volcano")
    result = admitted(manifest)
    assert (result["spec"]["schedulerName"], locks(result)) == ("volcano", {A: "exclusive"})
    assert 'scheduler "volcano" does not ask gpupin' in verdict(manifest).warnings[0]


@pytest.mark.parametrize("demand", [{"pin": A}, {"gpus": 1, "resource": "nvidia.com/mig-1g.10gb"}])
def test_default_scheduler_routing_adds_the_managed_limit(demand):
    spec = admitted(pod(**demand), routing=Routing.DEFAULT_SCHEDULER)["spec"]
    assert spec["containers"][0]["resources"]["limits"][keys.MANAGED_RESOURCE] == "1"
    assert "schedulerName" not in spec


def test_routing_none_locks_pins_and_leaves_counts_alone():
    assert "schedulerName" not in admitted(pod(pin=A), routing=Routing.NONE)["spec"]
    assert verdict(pod(gpus=1, nodeName="one"), routing=Routing.NONE).patch == []


def test_cdi_injection_writes_names_of_one_kind_and_a_runtime_class():
    result = admitted(pod(pin=f"{A},nvidia.com/gpu={B}"), injection=Injection.CDI)
    assert variable(result) == f"runtime.nvidia.com/gpu={A},runtime.nvidia.com/gpu={B}"
    assert result["spec"]["runtimeClassName"] == "nvidia"
    own = admitted(pod(pin=A, runtimeClassName="nvidia-cdi"), injection=Injection.CDI)
    assert own["spec"]["runtimeClassName"] == "nvidia-cdi"


def test_nri_injection_moves_the_pin_to_the_annotation():
    result = admitted(pod(pin=A), injection=Injection.NRI)
    assert result["metadata"]["annotations"][NRI] == f"k8s.device-plugin.nvidia.com/gpu={A}"
    assert (variable(result), locks(result)) == ("void", {A: "exclusive"})


@pytest.mark.parametrize("injection", [Injection.CDI, Injection.NRI, Injection.DRA])
def test_references_to_the_variable_keep_their_meaning(injection):
    uuid, reference = DRA.uuids[0] if injection is Injection.DRA else A, "$(NVIDIA_VISIBLE_DEVICES)"
    main = container(env=env(V=uuid, CUDA=reference), args=[reference, f"${reference}"])
    (result,) = admitted(pod(containers=[main]), injection=injection)["spec"]["containers"]
    assert (result["env"][-1]["value"], result["args"]) == (uuid, [uuid, f"${reference}"])


@pytest.mark.parametrize(
    ("annotations", "source"), [(None, "resourceClaimTemplateName"), (SHARED, "resourceClaimName")]
)
def test_dra_injection_gives_a_claim_to_just_the_container_that_pins(annotations, source):
    uuid = DRA.uuids[0]
    name = f"gpupin-{uuid.lower()}"
    manifest = pod(
        annotations=annotations, containers=[container(pin=uuid, gpus=1), container("log")]
    )
    result = admitted(manifest, injection=Injection.DRA)
    assert result["spec"]["resourceClaims"] == [{"name": name, source: name}]
    assert result["spec"]["containers"] == [
        container(resources={"claims": [{"name": name}]}),
        container("log"),
    ]
    assert json.loads(result["metadata"]["annotations"][keys.CLAIMED_PINS]) == {"main": uuid}
    assert not {"affinity", "schedulerName"} & result["spec"].keys()


def test_a_copy_of_a_dra_pod_follows_its_new_pin_to_a_node_of_the_other_kind():
    copy = admitted(pod(pin=DRA.uuids[0]), injection=Injection.DRA)
    copy["spec"]["containers"][0]["env"] = env(V=A)
    assert admitted(copy, injection=Injection.DRA) == admitted(pod(pin=A))
