"""Who may pin, quota at apply, and Kueue."""

import copy

import pytest

from gpupin.model.cluster.quota import Quota
from gpupin.model.cluster.selector_annotations import (
    EXCLUDE,
    HAMI_NOUSE_UUID,
    HAMI_USE_UUID,
    MODEL,
    ONE_OF,
)
from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings, Injection, Mixing, Pins, Routing
from sandbox.pods import container, pod
from tests.admission import admit
from tests.admission.admit import DRA, INDEX, MIG, A, B, admitted, env, refusal, variable, verdict
from tests.builders import GPU, SHARED, gpus, node_of, plugin_pod, with_relay
from webhook.admission import Mode, Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex
from webhook.rules.kueue import QUEUE_LABEL
from webhook.updates import decide_ephemeral, decide_update
from webhook.workloads import decide_workload

DENY = {"pins": Pins.DENY}
ENV_FROM = [{"secretRef": {"name": "settings"}}]
NRI = keys.NRI_ANNOTATION


@pytest.mark.parametrize(
    ("label", "default", "denied"),
    [
        (None, Pins.ALLOW, False),
        (None, Pins.DENY, True),
        ("allow", Pins.DENY, False),
        ("deny", Pins.ALLOW, True),
        ("Deny", Pins.ALLOW, True),
    ],
)
def test_the_label_beats_the_default(label, default, denied):
    namespace = Namespace.labelled("team", {keys.PINS_LABEL: label} if label else {})
    assert (
        bool(decide(pod(pin=A), namespace, INDEX, AdmissionSettings(pins=default)).refusals)
        == denied
    )


@pytest.mark.parametrize(
    "manifest",
    [
        *(pod(pin=text) for text in (A, A[:12], "0", "0:1", "all", "ALL", "0000:3b:00.0")),
        *(pod(pin=f"runtime.nvidia.com/gpu={name}") for name in (A, "all", "1")),
        pod(pin="all", gpus=1),
        pod(pin=A, annotations=SHARED),
        pod(pin=A, schedulerName="volcano"),
        pod(initContainers=[container("init", pin=A)]),
        pod(containers=[container(env=env(V={"configMapKeyRef": {"name": "c", "key": "k"}}))]),
        pod(containers=[container(env=env(V={"fieldRef": {"fieldPath": "metadata.labels['x']"}}))]),
        pod(containers=[container(env=env(V="$(GPU)"), envFrom=ENV_FROM)]),
        pod(annotations={f"{NRI}/pod": f"nvidia.com/gpu={A}"}),
        pod(annotations={f"{NRI}/container.later": "nvidia.com/gpu=all"}),
        pod(annotations={"cdi.k8s.io/mine": f"nvidia.com/gpu={A}"}),
        pod(annotations={keys.CLAIMED_PINS: f'{{"main": "{DRA.uuids[0]}"}}'}),
        pod(gpus=1, annotations={ONE_OF: A}),
        pod(gpus=1, annotations={HAMI_USE_UUID: A}, schedulerName="hami-scheduler"),
        plugin_pod([A]),
    ],
)
def test_where_pins_are_denied_no_way_of_naming_a_device_passes(manifest):
    assert "namespace team may not pin" in refusal(manifest, **DENY)


@pytest.mark.parametrize(
    "manifest",
    [
        pod(gpus=2),
        pod(pin="void"),
        pod(gpus=1, annotations={MODEL: "A100", EXCLUDE: A, HAMI_NOUSE_UUID: B, ONE_OF: ""}),
        pod(containers=[container(gpus=1, envFrom=ENV_FROM)]),
        pod(gpus=1, annotations={"cdi.k8s.io/nic": "example.com/nic=0"}),
    ],
)
def test_requests_and_the_other_selectors_still_work(manifest):
    assert admitted(manifest, **DENY) == admitted(manifest)


def test_the_refusal_says_what_to_write():
    assert refusal(pod(pin=f"{A},{B}"), **DENY) == (
        f'container "main" pins {A}, but namespace team may not pin '
        "(it is not labelled gpupin.io/pins=allow).\n"
        "Remove NVIDIA_VISIBLE_DEVICES, and write resources: {limits: {nvidia.com/gpu: 2}}. "
        'To choose a kind of GPU, add an annotation such as gpupin.io/model: "A100".'
    )
    assert "{nvidia.com/mig-3g.40gb: 1}" in refusal(pod(pin=MIG.uuids[0]), **DENY)


def test_in_warn_mode_a_denied_pin_is_reported_and_still_locked():
    found = verdict(pod(pin=A), mode=Mode.WARN, **DENY)
    assert "may not pin" in found.waived[0]
    assert keys.LOCK_LABEL + A in found.patched["metadata"]["labels"]


def test_an_envfrom_cannot_set_the_variable():
    manifest = pod(containers=[container("imports", envFrom=ENV_FROM), container("plain")])
    assert [variable(admitted(manifest, **DENY), at) for at in (0, 1)] == ["void", None]
    assert admitted(manifest) == admitted(manifest, mode=Mode.WARN, **DENY) == manifest


def test_a_pod_from_before_the_denial_can_be_changed_and_debugged_but_name_nothing_new():
    team, settings = Namespace("team"), AdmissionSettings(**DENY)

    def annotating(old, annotations):
        new = copy.deepcopy(old)
        new["metadata"]["annotations"] |= annotations
        return decide_update(new, old, team, settings).refusals

    old = admitted(pod(gpus=1, annotations={ONE_OF: f"{A},{B}"}))
    assert annotating(old, {MODEL: "A100"}) == []
    for annotations in ({ONE_OF: A}, {HAMI_USE_UUID: A}, {"cdi.k8s.io/x": "nvidia.com/gpu=0"}):
        assert "may not pin" in annotating(old, annotations)[0]

    def debugging(pin):
        old = admitted(pod(pin=A))
        new = old | {"spec": old["spec"] | {"ephemeralContainers": [container("debug", pin=pin)]}}
        return decide_ephemeral(new, old, team, INDEX, settings).refusals

    assert [bool(debugging(pin)) for pin in (A, B, "all", "0")] == [False, True, True, True]


def under_quota(manifest, amount, resource=GPU, **settings):
    namespace = Namespace("team", quotas=(Quota("team", "gpus", {resource: amount}),))
    return decide(manifest, namespace, INDEX, AdmissionSettings(**settings)).refusals


def test_a_pod_whose_pins_alone_exceed_the_quota_is_refused():
    assert under_quota(pod(pin=f"{A},{B}"), 1) == [
        "the pod pins 2 nvidia.com/gpu, but ResourceQuota gpus allows namespace team only 1.\n"
        "Use fewer devices, or ask an admin to raise the quota."
    ]


@pytest.mark.parametrize(
    ("manifest", "needs", "settings"),
    [
        (pod(pin=A, annotations=SHARED), 1, {}),
        (pod(pin=A, schedulerName="volcano"), 1, {}),
        (pod(pin=A), 1, {"routing": Routing.NONE}),
        (pod(pin=f"{A},{B}", gpus=1), 2, {}),
        (pod(containers=[container("a", pin=A), container("b", pin=A)]), 1, {}),
        (
            pod(containers=[container("a", pin=A), container("b", gpus=2)]),
            3,
            {"mixing": Mixing.ALLOW},
        ),
        (pod(pin=DRA.uuids[0]), 1, {"injection": Injection.DRA}),
        (pod(gpus=2, annotations={MODEL: "A100"}), 2, {"injection": Injection.DRA}),
    ],
)
def test_a_pod_is_admitted_just_if_it_could_ever_start(manifest, needs, settings):
    assert under_quota(manifest, needs, **settings) == []
    assert "ResourceQuota gpus" in under_quota(manifest, needs - 1, **settings)[0]


def test_a_slice_counts_under_its_own_resource_and_a_request_is_left_to_kubernetes():
    assert under_quota(pod(pin=MIG.uuids[0]), 0) == under_quota(pod(gpus=1), 0) == []
    assert under_quota(pod(pin=MIG.uuids[0]), 0, "nvidia.com/mig-3g.40gb")


def queued(kind, template, **settings):
    metadata = {"labels": {QUEUE_LABEL: "research"}}
    spec = {"template": template, "strategy": {"type": "Recreate"}}
    workload = {"kind": kind, "metadata": metadata, "spec": spec}
    if kind == "CronJob":
        workload = {"kind": kind, "spec": {"jobTemplate": workload}}
    found = decide_workload(workload, Namespace("team"), admit.INDEX, AdmissionSettings(**settings))
    return found.warnings


@pytest.mark.parametrize("kind", ["Job", "CronJob", "Deployment"])
def test_a_queued_pin_without_a_limit_is_told_what_to_write(kind):
    assert queued(kind, pod(pin=f"{A},{B}")) == [
        'Kueue will not charge the pin of container "main", which has no limit; '
        "add resources: {limits: {nvidia.com/gpu: 2}}"
    ]
    assert queued(kind, pod(pin=f"{A},{B}", gpus=2)) == queued(kind, pod(gpus=2)) == []


def test_it_is_not_told_to_add_a_limit_that_would_be_refused():
    assert "in place of the pin" in queued("Job", pod(pin=A), injection=Injection.CDI)[0]


def test_kueue_sees_the_limit_of_mode_exact_only_where_it_reads_the_pod(monkeypatch):
    bare = pod(pin=A, labels={QUEUE_LABEL: "research"})
    assert "Kueue" in verdict(bare).warnings[0]
    exact = node_of(gpus("one"), **with_relay(gpus("one"), "exact"))
    monkeypatch.setattr(admit, "INDEX", DeviceIndex([exact]))
    assert verdict(bare).warnings == queued("Deployment", pod(pin=A)) == []
    assert "add resources" in queued("Job", pod(pin=A), injection=Injection.CDI)[0]
