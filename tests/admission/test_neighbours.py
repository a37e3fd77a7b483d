"""Pins beside Cluster Autoscaler, and on nodes that use MPS."""

import pytest

from gpupin.settings import AdmissionSettings
from sandbox.pods import pod
from tests.admission.admit import INDEX, A, admitted
from tests.builders import gpus, node_of
from webhook.admission import Mode, Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex

DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"


def delay_of(manifest):
    return admitted(manifest)["metadata"].get("annotations", {}).get(DELAY)


@pytest.mark.parametrize(
    ("manifest", "delay"),
    [
        (pod(pin=A), "876000h"),
        (pod(gpus=1, annotations={"gpupin.io/one-of": A}), "876000h"),
        (pod(pin=A, annotations={DELAY: "10m"}), "10m"),
        (pod(gpus=1), None),
        (pod(gpus=1, annotations={"gpupin.io/exclude": A}), None),
        (pod(gpus=1, annotations={"gpupin.io/model": "A100"}), None),
        (pod(gpus=1, annotations={DELAY: "10m"}), "10m"),
    ],
)
def test_only_a_pod_that_a_new_node_could_serve_may_buy_one(manifest, delay):
    assert delay_of(manifest) == delay


def test_a_copy_of_a_pinned_pod_may_buy_a_node_once_it_has_no_pin():
    assert delay_of(pod(gpus=1, annotations={DELAY: delay_of(pod(pin=A))})) is None


def test_a_pin_that_a_released_replica_has_changed_passes_the_final_check():
    stored = admitted(pod(pin=A))
    del stored["metadata"]["annotations"]
    final = decide(stored, Namespace("team"), INDEX, AdmissionSettings(), final=True)
    assert final.on_final_object(Mode.ENFORCE).refusals == []


@pytest.mark.parametrize(
    ("strategy", "limit", "warns"),
    [("mps", None, True), ("mps", 1, False), ("time-slicing", None, False)],
)
def test_a_pin_without_a_limit_is_told_that_mps_will_refuse_it(strategy, limit, warns):
    machine = gpus("shared", replicas=2, labels={"nvidia.com/gpu.sharing-strategy": strategy})
    devices, manifest = DeviceIndex([node_of(machine)]), pod(pin=machine.uuids[0], gpus=limit)
    verdict = decide(manifest, Namespace("team"), devices, AdmissionSettings())
    assert (verdict.refusals, any("MPS" in each for each in verdict.warnings)) == ([], warns)
