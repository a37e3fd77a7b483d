"""GPUs under other resource names, and a device plugin's own pod."""

import pytest

from gpupin.model.cluster.resource_names import ResourceNames
from gpupin.model.formats import keys
from gpupin.settings import AdmissionSettings
from sandbox.pods import pod
from tests.admission.admit import INDEX, A, B, verdict
from tests.builders import gpus, node_of, plugin_pod
from webhook.admission import Namespace
from webhook.decide import decide
from webhook.nearest import DeviceIndex
from webhook.workloads import decide_workload


@pytest.mark.parametrize(
    ("name", "is_gpu"),
    [("nvidia.com/a100", True), ("example.com/gpu", True), ("nvidia.com/hostdev", False)],
)
def test_in_an_isolated_namespace_a_request_under_another_name_keeps_its_gpu(name, is_gpu):
    node = node_of(gpus("n"), offers={"nvidia.com/a100": 4, "nvidia.com/hostdev": 2})
    index = DeviceIndex([node], ResourceNames(["example.com/gpu"]))
    isolated = Namespace("team", isolated=True)
    patch = decide(pod(gpus=1, resource=name), isolated, index, AdmissionSettings()).patch
    void = [{"name": keys.VISIBLE_DEVICES, "value": "void"}]
    assert [change["value"] for change in patch] == [keys.SCHEDULER_NAME if is_gpu else void]


def test_a_device_plugins_list_of_cards_is_left_alone():
    manifest = plugin_pod([A, B])
    assert (verdict(manifest).objections, verdict(manifest).patch) == ([], [])
    daemon_set = {"kind": "DaemonSet", "spec": {"template": {"spec": manifest["spec"]}}}
    assert not decide_workload(daemon_set, Namespace("team"), INDEX, AdmissionSettings()).objections
