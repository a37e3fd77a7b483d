"""Updates, the final object, ephemeral containers and workload templates."""

import copy

import jsonpatch
import pytest

from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Injection
from sandbox.pods import container, pod
from tests.admission.admit import INDEX, A, B, admitted, env, variable, verdict
from tests.builders import SHARED
from webhook.admission import Mode, Namespace
from webhook.edits.manifest import erase, write
from webhook.review import Request, reply
from webhook.updates import decide_ephemeral, decide_update
from webhook.workloads import decide_workload

TEAM = Namespace("team")
LOCK = ("metadata", "labels", keys.LOCK_LABEL + A)


def edited(manifest, path, value):
    result = copy.deepcopy(manifest)
    erase(result, path) if value is None else write(result, path, value)
    return result


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (LOCK, None),
        (LOCK, "shared"),
        (("metadata", "labels", keys.LOCK_LABEL + B), "exclusive"),
        (("metadata", "annotations", keys.SHARE), "true"),
        (("metadata", "annotations", "nvidia.cdi.k8s.io/pod"), f"nvidia.com/gpu={B}"),
        (("metadata", "annotations", keys.CLAIMED_PINS), "{}"),
    ],
)
def test_neither_an_update_nor_a_later_webhook_can_change_a_pin(path, value):
    before = admitted(pod(pin=A))
    after = edited(before, path, value)
    assert path[-1] in decide_update(after, before, TEAM, AdmissionSettings()).refusals[0]
    assert verdict(after).on_final_object(Mode.ENFORCE).refusals


@pytest.mark.parametrize(
    ("path", "value"),
    [
        (("spec", "affinity"), None),
        (("spec", "nodeName"), "one"),
        (("spec", "containers"), [container(pin=B)]),
    ],
)
def test_a_later_webhook_cannot_undo_the_spec(path, value):
    final = verdict(edited(admitted(pod(pin=A)), path, value)).on_final_object(Mode.ENFORCE)
    assert "changed after gpupin had set it" in final.refusals[0]


def test_a_later_webhook_may_add_what_is_its_own():
    manifest = admitted(pod(pin=A))
    manifest["spec"]["containers"].insert(0, container("mesh"))
    manifest["spec"]["tolerations"].append({"key": "spot", "operator": "Exists"})
    assert verdict(manifest).on_final_object(Mode.ENFORCE).refusals == []


def test_a_finalizer_can_be_removed_from_a_pod_whose_gpu_is_gone():
    after = pod(pin="GPU-00000000-0000-0000-0000-000000000000")
    found = decide_update(
        after, edited(after, ("metadata", "finalizers"), ["x/y"]), TEAM, AdmissionSettings()
    )
    assert (found.refusals, found.patch) == ([], [])


def debug(debugger, *, isolated, **settings):
    before = admitted(pod(pin=A))
    before["spec"]["ephemeralContainers"] = [container("older", pin="all")]
    after = copy.deepcopy(before)
    after["spec"]["ephemeralContainers"].append(debugger)
    namespace = Namespace("team", isolated=isolated)
    found = decide_ephemeral(after, before, namespace, INDEX, AdmissionSettings(**settings))
    return found, jsonpatch.apply_patch(after, found.patch)


def test_a_debug_container_may_see_its_pods_devices_and_no_others():
    assert debug(container("debug", pin=A), isolated=True)[0].refusals == []
    assert (
        "which its pod does not" in debug(container("debug", pin=B), isolated=False)[0].refusals[0]
    )


def test_a_debug_containers_pin_follows_the_injection_where_it_can():
    _, result = debug(container("debug", pin=A), isolated=False, injection=Injection.CDI)
    assert variable(result, 1, "ephemeralContainers") == f"runtime.nvidia.com/gpu={A}"
    found, _ = debug(container("debug", pin=A), isolated=False, injection=Injection.NRI)
    assert "may get no GPU" in found.warnings[0]


def test_in_isolation_a_debug_container_gets_void_and_may_not_ask_for_all():
    _, result = debug(container("debug"), isolated=True)
    assert [variable(result, at, "ephemeralContainers") for at in (0, 1)] == ["all", "void"]
    assert len(debug(container("debug", env=env(V="all")), isolated=True)[0].refusals) == 1


def workload(kind, template, **spec):
    spec = spec | {"template": template}
    manifest = {
        "kind": kind,
        "spec": {"jobTemplate": {"spec": spec}} if kind == "CronJob" else spec,
    }
    return decide_workload(manifest, TEAM, INDEX, AdmissionSettings())


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"])
def test_a_bad_pin_in_a_template_is_reported_and_not_refused(kind):
    found = workload(kind, pod(pin=A[:12]))
    assert (found.refusals, found.patch) == ([], [])
    assert f"Did you mean {A}" in found.waived[0]


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("Deployment", {"replicas": 1}, "set strategy: Recreate"),
        ("Deployment", {"replicas": 2, "strategy": {"type": "Recreate"}}, "strategy: Recreate"),
        ("Deployment", {"replicas": 1, "strategy": {"type": "Recreate"}}, None),
        ("Deployment", {"strategy": {"rollingUpdate": {"maxUnavailable": 1}}}, None),
        ("StatefulSet", {"replicas": 3}, "only one replica"),
        ("StatefulSet", {"replicas": 1}, None),
        ("CronJob", {"parallelism": 2}, "one at a time"),
        ("DaemonSet", {}, "fits one node"),
    ],
)
def test_pods_that_would_wait_for_each_other_are_pointed_out(kind, spec, words):
    warnings = workload(kind, pod(pin=A), **spec).warnings
    assert words in warnings[0] if words else warnings == []


def test_replicas_may_share():
    assert workload("Deployment", pod(pin=A, annotations=SHARED), replicas=3).warnings == []


def test_a_waived_refusal_is_a_one_line_warning_and_an_audit_annotation():
    response = reply(Request("1"), verdict(pod(pin=A[:12]), mode=Mode.WARN))["response"]
    (warning,) = response["warnings"]
    assert (response["allowed"], warning.isprintable()) == (True, True)
    assert warning == f"gpupin: would be refused: {response['auditAnnotations']['would-refuse']}"
