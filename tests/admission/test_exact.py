"""Selectors at `kubectl apply`, and pins on a node in mode `exact`."""

import jsonpatch
import pytest

from gpupin.model.formats import keys
from gpupin.model.formats.stored_assignment import ANNOTATION as ASSIGNED
from gpupin.settings import Injection, Routing
from sandbox.hardware import A100, H100, L4, Machine
from sandbox.pods import container, pod
from tests.admission import admit
from tests.admission.admit import admitted, refusal, variable, verdict
from tests.builders import GPU, SHARED, gpus, node_of, with_relay
from webhook.nearest import DeviceIndex

EXACT = Machine("exact").add(A100, 4).add(L4).add(H100, slices=["3g.40gb"])
SLICED, PLAIN = gpus("sliced", 1, replicas=2), gpus("plain")
A, B, C, RESERVED, SMALL, SLICE = EXACT.uuids
MARKER = {keys.RELAY_RESOURCE: "1"}


@pytest.fixture(autouse=True)
def nodes(monkeypatch):
    reserved = {keys.RESERVED: f'{{"{RESERVED}": ["team"]}}'}
    index = DeviceIndex(
        [
            node_of(EXACT, **with_relay(EXACT, "exact", annotations=reserved)),
            node_of(SLICED, **with_relay(SLICED, "exact")),
            node_of(PLAIN),
        ]
    )
    monkeypatch.setattr(admit, "INDEX", index)


def limits(manifest):
    containers = manifest["spec"].get("initContainers", []) + manifest["spec"]["containers"]
    return [each.get("resources", {}).get("limits", {}) for each in containers]


@pytest.mark.parametrize("injection", Injection)
@pytest.mark.parametrize("own_limit", [None, 2])
def test_a_pin_becomes_a_request_whatever_the_injection(injection, own_limit):
    manifest = pod(pin=f"{A},{B}", gpus=own_limit)
    stored = admitted(manifest, injection=injection)
    assert (limits(stored), variable(stored)) == ([{GPU: "2"} | MARKER], f"{A},{B}")
    assert "runtimeClassName" not in stored["spec"]
    assert verdict(manifest, injection=injection).warnings == []


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"pin": SLICE}, [{"nvidia.com/mig-3g.40gb": "1"} | MARKER]),
        (
            {"containers": [container("a", pin=A), container("b", gpus=2)]},
            [{GPU: "1"} | MARKER, {GPU: "2"}],
        ),
        ({"pin": A, "initContainers": [container("i", pin=A)]}, [{GPU: "1"} | MARKER, {GPU: "1"}]),
        (
            {"pin": A, "initContainers": [container("s", pin=B, restartPolicy="Always")]},
            [{GPU: "1"} | MARKER, {GPU: "1"}],
        ),
    ],
    ids=["a slice", "beside a request", "the same in an init container", "a sidecar"],
)
def test_other_pins_that_the_plugin_can_deliver(fields, expected):
    assert limits(admitted(pod(**fields))) == expected


@pytest.mark.parametrize(
    ("fields", "settings"),
    [
        ({"pin": A, "annotations": SHARED}, {}),
        ({"pin": RESERVED}, {}),
        ({"pin": SLICED.uuids[0]}, {}),
        ({"pin": PLAIN.uuids[0]}, {}),
        ({"pin": f"{A},{SLICE}"}, {}),
        ({"pin": A, "gpus": 2}, {}),
        ({"containers": [container("a", pin=A), container("b", pin=A)]}, {}),
        ({"pin": A, "initContainers": [container("i", pin=f"{A},{B}")]}, {}),
        ({"pin": A, "schedulerName": "volcano"}, {}),
        ({"pin": A}, {"routing": Routing.NONE}),
    ],
)
def test_all_other_pins_go_by_variable(fields, settings):
    assert limits(admitted(pod(**fields), **settings)) == limits(pod(**fields))


@pytest.mark.parametrize(("own_limit", "left"), [(None, {}), (1, {GPU: "1"})])
def test_a_copied_pod_loses_its_assignment_and_what_the_webhook_added(own_limit, left):
    copy = admitted(pod(pin=A, gpus=own_limit))
    copy["metadata"].setdefault("annotations", {})[ASSIGNED] = "{}"
    copy["spec"]["containers"][0]["env"][0]["value"] = PLAIN.uuids[0]
    stored = admitted(copy)
    assert (limits(stored), list(stored["metadata"]["annotations"])) == (
        [left],
        [keys.SCALE_UP_DELAY],
    )


def test_a_copy_that_pins_more_gets_a_larger_limit():
    copy = admitted(pod(pin=A))
    copy["spec"]["containers"][0]["env"][0]["value"] = f"{B},{C}"
    assert limits(admitted(copy)) == [{GPU: "2"} | MARKER]


def test_a_selector_adds_no_limit():
    manifest = pod(gpus=1, annotations={"gpupin.io/model": "L4"})
    found = verdict(manifest)
    assert (limits(jsonpatch.apply_patch(manifest, found.patch)), found.warnings) == (
        [{GPU: "1"}],
        [],
    )


@pytest.mark.parametrize(
    ("annotations", "fields", "settings", "words"),
    [
        ({"gpupin.io/min-memory": "40"}, {"gpus": 1}, {}, 'Write it as "40GB"'),
        ({"gpupin.io/exclude": "L4"}, {"pin": SMALL}, {}, 'do not match gpupin.io/exclude "L4"'),
        ({"gpupin.io/nvlink": "required"}, {"pin": f"{A},{B}"}, {}, "match gpupin.io/nvlink"),
        ({"gpupin.io/model": "L4"}, {"gpus": 1, "schedulerName": "volcano"}, {}, "would ignore"),
        ({"nvidia.com/nouse-gpuuuid": A}, {"gpus": 1}, {"routing": Routing.NONE}, "routing: none"),
    ],
)
def test_a_selector_that_cannot_be_met_is_refused(annotations, fields, settings, words):
    assert words in refusal(pod(annotations=annotations, **fields), **settings)


@pytest.mark.parametrize(
    ("annotations", "amount", "words"),
    [
        ({"gpupin.io/model": "V100"}, 1, f"There are: {A100.model}, {H100.model}, {L4.model}"),
        ({"gpupin.io/min-memory": "80Gi"}, 1, "The largest has 40960Mi"),
        ({"gpupin.io/model": "L4", "gpupin.io/min-memory": "30G"}, 1, "The largest has 23034Mi"),
        ({"gpupin.io/model": "L4", "gpupin.io/exclude": SMALL}, 1, "no GPU matches"),
        ({"gpupin.io/one-of": gpus("gone").uuids[0]}, 1, "List them with: gpupin gpus"),
        ({"gpupin.io/nvlink": "required"}, 2, "no node is known to have NVLink"),
        ({"gpupin.io/model": "L4"}, None, "has no effect"),
    ],
)
def test_a_selector_that_matches_nothing_is_a_warning(annotations, amount, words):
    found = verdict(pod(gpus=amount, annotations=annotations))
    assert (found.refusals, len(found.warnings), words in found.warnings[0]) == ([], 1, True)


def test_what_only_hami_can_do_is_a_warning_and_its_own_pods_are_left_alone():
    fraction = container(resources={"limits": {GPU: "1", "nvidia.com/gpumem": "3000"}})
    fields = {"containers": [fraction], "annotations": {"nvidia.com/use-gputype": "V100"}}
    assert "cannot honour nvidia.com/gpumem" in verdict(pod(**fields)).warnings[1]
    theirs = verdict(pod(schedulerName="hami-scheduler", **fields))
    assert (theirs.refusals, theirs.patch) == ([], [])
    assert not any("gpumem" in warning or "V100" in warning for warning in theirs.warnings)
