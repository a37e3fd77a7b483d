import pytest
import yaml

from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Injection, Mixing
from gpupin.sources.objects.manifests import pod_of
from sandbox.hardware import Machine
from sandbox.pods import container, pod
from tests.admission.admit import (
    ELSEWHERE,
    INDEX,
    KEPT,
    MIG,
    ONE,
    A,
    B,
    admitted,
    env,
    expression,
    refusal,
    required,
    variable,
    verdict,
)
from tests.builders import gpus, node_of, real_file
from webhook.admission import Mode, Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex

UNKNOWN = gpus("nowhere").uuids[0]
FROM_SECRET = {"secretKeyRef": {"name": "s", "key": "k"}}
IMPORTS = [{"configMapRef": {"name": "settings"}}]


def test_an_unknown_uuid_is_refused_with_the_nearest_real_one():
    typo = A[:-2] + "00"
    assert refusal(pod(pin=typo)) == (
        f'container "main" pins {typo}, which no node has.\n'
        f"Did you mean {A} (NVIDIA A100-SXM4-40GB, on one)? List them with: gpupin gpus"
    )


@pytest.mark.parametrize(
    "text",
    [A[:12], A[4:], A[:-1], f"GPU-00{A[6:]}", f"MIG-{A[4:]}", f'"{A}"', f"{A[:20]}O{A[21:]}"],
)
def test_a_garbled_uuid_is_refused_with_the_value_meant(text):
    assert f"Did you mean {A} " in refusal(pod(pin=text))


def test_uuids_with_another_separator_are_refused_with_the_list_meant():
    assert f"Did you mean {A},{B}?" in refusal(pod(pin=f"{A};{B}"))


@pytest.mark.parametrize("text", [UNKNOWN, "${GPU_UUID}", "$(NOT_SET)", "GPU-"])
def test_nothing_is_suggested_where_nothing_is_near(text):
    assert refusal(pod(pin=text)).endswith("\nList them with: gpupin gpus")


def test_a_device_that_has_left_is_no_longer_suggested():
    index = DeviceIndex([node_of(ONE)])
    assert index.nearest(A[:12]) == A
    index.directory.drop_node("one")
    assert index.nearest(A[:12]) is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"pin": f"{A},{ELSEWHERE}"}, f"different nodes: {A} is on one; {ELSEWHERE} is on two"),
        ({"pin": A, "initContainers": [container("init", pin=ELSEWHERE)]}, "different nodes"),
        (
            {"pin": MIG.gpus[0].uuid},
            f"split into MIG slices.\nPin one of its slices: {MIG.uuids[0]}",
        ),
        ({"pin": KEPT.uuids[0]}, "on kept, which is cordoned"),
        ({"pin": KEPT.uuids[1]}, "on kept, which is reserved for other namespaces"),
        ({"pin": KEPT.uuids[2]}, "on kept, which is lost"),
        ({"pin": A, "nodeName": "two"}, "on one, but its nodeName two rules that node out"),
        ({"pin": A, "nodeSelector": {"zone": "b"}}, "on one, but its nodeSelector zone=b rules"),
        ({"pin": A, "annotations": {"nvidia.cdi.k8s.io/pod": B}}, "pins different devices in"),
        (
            {"containers": [container(pin=A), container("any", gpus=1)]},
            'container "any" asks for any',
        ),
    ],
)
def test_a_refusal_names_its_cause(fields, words):
    assert words in refusal(pod(**fields))


@pytest.mark.parametrize(
    ("requirement", "allows"),
    [
        (("zone", "In", "a", "b"), True),
        (("zone", "In", "b"), False),
        (("zone", "NotIn", "a"), False),
        (("absent", "NotIn", "a"), True),
        (("absent", "Exists"), False),
        (("zone", "DoesNotExist"), False),
        (("rack", "Gt", "6"), True),
        (("rack", "Lt", "7"), False),
        (("zone", "Gt", "1"), False),
    ],
)
def test_required_affinity_must_allow_the_node(requirement, allows):
    affinity = required({}, {"matchExpressions": [expression(*requirement)]})
    assert (verdict(pod(pin=A, affinity=affinity)).refusals == []) is allows


def test_a_reserved_device_is_for_its_namespaces():
    assert verdict(pod(pin=KEPT.uuids[1]), namespace="vision").refusals == []


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({keys.CORDONED: MIG.gpus[0].uuid}, "cordoned"),
        ({keys.RESERVED: f"{MIG.uuids[0]}=team"}, "reserved"),
    ],
    ids=["its GPU is cordoned", "its reservation is unreadable"],
)
def test_a_slice_is_barred_when(annotations, words):
    devices = DeviceIndex([node_of(MIG, annotations=annotations)])
    found = decide(pod(pin=MIG.uuids[0]), Namespace("team"), devices, AdmissionSettings())
    assert words in found.refusals[0]


def test_a_uuid_on_two_nodes_cannot_be_pinned():
    devices = DeviceIndex([*INDEX.directory.nodes.values(), node_of(Machine("twin", ONE.gpus))])
    found = decide(pod(pin=A), Namespace("team"), devices, AdmissionSettings())
    assert "nodes one and twin both claim" in found.refusals[0]


def test_a_pin_beside_a_limit_wins_under_env_and_is_refused_where_it_would_be_lost():
    assert "the pin wins" in verdict(pod(pin=A, gpus=1)).warnings[0]
    for injection in (Injection.CDI, Injection.NRI):
        assert "the pin would be lost" in refusal(pod(pin=A, gpus=1), injection=injection)


def test_mixing_allow_admits_a_pinning_and_a_counting_container():
    manifest = pod(containers=[container(pin=A), container("any", gpus=1)])
    assert verdict(manifest, mixing=Mixing.ALLOW).refusals == []


def test_a_container_name_that_no_nri_annotation_can_hold_is_refused():
    manifest = pod(containers=[container("x" * 54, pin=A)])
    assert "Shorten it to 53" in refusal(manifest, injection=Injection.NRI)


@pytest.mark.parametrize(
    ("main", "words"),
    [
        (container(pin="all", gpus=1), "may see every GPU"),
        (container(pin="0,1"), "not a checked pin"),
        (container(env=env(V=FROM_SECRET)), "comes from a Secret"),
        (container(env=env(X=FROM_SECRET, V="$(X)")), "comes from a Secret"),
        (container(env=env(V="$(X)"), envFrom=IMPORTS), "comes from envFrom"),
        (container(env=env(V={"fieldRef": {"fieldPath": "metadata.labels['x']"}})), "is not set"),
    ],
)
def test_what_cannot_be_checked_is_a_warning_and_in_isolation_a_refusal(main, words):
    manifest = pod(containers=[main])
    (warning,) = verdict(manifest).warnings
    assert words in warning
    assert "namespace team is isolated" in refusal(manifest, isolated=True)


def test_in_isolation_only_a_container_that_asked_for_nothing_gets_void():
    containers = [container("cpu", envFrom=IMPORTS), container("count", gpus=1)]
    result = admitted(pod(containers=containers, initContainers=[container("init")]), isolated=True)
    assert [variable(result, 0), variable(result, 1)] == ["void", None]
    assert variable(result, kind="initContainers") == "void"


def test_in_isolation_a_count_may_not_import_the_variable():
    assert "envFrom" in refusal(pod(containers=[container(gpus=1, envFrom=IMPORTS)]), isolated=True)
    prefixed = container(gpus=1, envFrom=[IMPORTS[0] | {"prefix": "APP_"}])
    assert verdict(pod(containers=[prefixed]), isolated=True).refusals == []


def test_warn_mode_admits_a_bad_pin_unchanged_and_still_locks_a_good_one():
    bad = verdict(pod(pin=UNKNOWN), mode=Mode.WARN)
    assert (bad.refusals, bad.patch, len(bad.waived)) == ([], [], 1)
    assert admitted(pod(pin=A), mode=Mode.WARN) == admitted(pod(pin=A))


def test_warn_mode_keeps_a_cordoned_pin_away_from_the_extender_that_would_hold_it():
    spec = admitted(pod(pin=KEPT.uuids[0]), mode=Mode.WARN)["spec"]
    assert "affinity" in spec
    assert "schedulerName" not in spec


def test_off_mode_does_nothing():
    found = verdict(pod(pin=UNKNOWN, gpus=1), mode=Mode.OFF)
    assert (found.refusals, found.warnings, found.patch) == ([], [], [])


def test_a_mistyped_annotation_is_pointed_out():
    assert (
        '"yes" and has no effect'
        in verdict(pod(pin=A, annotations={keys.SHARE: "yes"})).warnings[0]
    )


def test_references_that_double_a_value_again_and_again_are_cut_short():
    doubling = {f"X{n + 1}": f"$(X{n})$(X{n})" for n in range(200)}
    manifest = pod(containers=[container(env=env(X0="ab", **doubling, V="$(X200)"))])
    assert "add up to over" in refusal(manifest)


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("all-nim-genaiperf.yaml", "may see every GPU"),
        ("live-pod-valuefrom-fraction.yaml", "comes from a ConfigMap"),
        ("operand-device-plugin.yaml", "may see every GPU"),
        ("hami-specify_uuid_to_use.yaml", "no GPU matches nvidia.com/use-gpuuuid"),
        ("time-slicing-deployment.yaml", None),
        ("kueue-gpu-job.yaml", None),
    ],
)
def test_published_manifests_are_admitted(name, warning):
    found = verdict(pod_of(yaml.safe_load(real_file(f"manifests/{name}").read_text())))
    assert found.refusals == []
    assert warning in found.warnings[0] if warning else found.warnings == []
