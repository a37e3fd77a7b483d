"""The agent through the real nvidia-ml-py binding, over a stand-in for the C library."""

import dataclasses
import re

import msgspec
import pynvml
import pytest
from msgspec.structs import replace

from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from gpupin.model.formats.inventory import Gpu, Profile, Slice
from gpupin.settings import LedgerSettings
from gpupin.sources.objects.nodes import WireNode
from node_agent import memory
from node_agent.nvml import readings, scan
from node_agent.publish import metadata_patch
from sandbox.hardware import A100, H100, Card, Machine
from sandbox.nvml import Hardware, Library
from tests.builders import gpus, real_file

A30 = Card("NVIDIA A30", 24576, (Profile(name="1g.6gb+me", memory_mib=5952, instances=1),))
GEFORCE = Card("NVIDIA TITAN X (Pascal)", 12288)
SPLIT = Machine("n").add(H100, slices=["3g.40gb", "1g.10gb"])


class Host:
    """A machine and its node."""

    def __init__(self):
        self.hardware = Hardware([])
        self.needed = set()  # the UUIDs whose labels its pods require
        self.now = 1000
        self.metadata = {"name": "n", "labels": {"theirs": "x"}, "annotations": {"theirs": "x"}}

    @property
    def node(self):
        return msgspec.convert({"metadata": self.metadata}, WireNode)

    def sync(self, cards, more=None, **errors):
        self.hardware = Hardware(cards, errors, **(more or {}))
        self.now += 30
        found = dataclasses.replace(scan(), at=self.now)
        patch = metadata_patch(found, self.node, self.needed.intersection)
        for part, changes in patch.items():
            merged = self.metadata[part] | changes
            self.metadata[part] = {key: value for key, value in merged.items() if value}
        return patch


@pytest.fixture
def host(monkeypatch):
    host = Host()
    monkeypatch.setattr(pynvml, "nvmlLib", Library(lambda: host.hardware))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return host


@pytest.mark.parametrize(
    "machine",
    [
        gpus("n", 8),
        Machine("n").add(GEFORCE),
        Machine("n").add(A30, slices=["1g.6gb+me"]).add(A30),
        Machine("n").add(A100, slices=["3g.20gb", "2g.10gb", "1g.5gb"]),
        SPLIT,
    ],
    ids=["A100s", "GeForce", "A30", "A100 MIG", "H100 MIG"],
)
def test_every_card_is_published_as_the_driver_names_it_and_only_once(host, machine):
    host.sync(machine.gpus)
    assert list(host.node.inventory().gpus) == machine.gpus
    assert set(host.node.labelled_uuids()) == {*machine.uuids, *(gpu.uuid for gpu in machine.gpus)}
    assert host.metadata["labels"]["theirs"] == host.metadata["annotations"]["theirs"] == "x"
    assert host.sync(machine.gpus) == {}


@pytest.mark.parametrize(
    ("name", "profiles"),
    [
        ("L-nvidia-docs-mig-mixed-nvidia-smi.txt", "3g.40gb 2g.20gb 1g.10gb 1g.10gb"),
        ("L-h200-mig-590.48.01.excerpt.txt", "1c.3g.71gb 2c.3g.71gb 2g.35gb 1g.18gb 1g.18gb"),
    ],
)
def test_real_layouts(host, name, profiles):
    text = real_file(f"nvidia-smi/{name}").read_text()
    model, uuid = re.match(r"GPU 0: (.+) \(UUID: (.+)\)", text).groups()
    found = re.findall(r"MIG (\S+) .*UUID: (.+)\)", text)
    slices = tuple(Slice(uuid=u, profile=p, gpu_instance=at) for at, (p, u) in enumerate(found))
    host.sync([Gpu(uuid=uuid, model=model, mig_mode="enabled", slices=slices)])
    devices = list(host.node.to_model().devices.values())
    assert [device.profile for device in devices] == [None, *profiles.split()]
    assert all(device.labelled and device.model == model for device in devices)


def test_a_lost_gpu_keeps_its_label_and_is_marked_until_it_is_back(host):
    cards = gpus("n").gpus
    host.sync(cards)
    assert "labels" not in host.sync([cards[0], replace(cards[1], lost=True), *cards[2:]])
    assert [gpu.lost for gpu in host.node.inventory().gpus] == [False, True, False, False]
    host.sync(cards)
    assert not any(gpu.lost for gpu in host.node.inventory().gpus)


def test_a_gpu_that_is_lost_at_the_first_scan_does_not_hide_the_others(host):
    cards = gpus("n").gpus
    host.sync([replace(cards[0], lost=True), *cards[1:]])
    assert host.node.labelled_uuids() == [gpu.uuid for gpu in cards[1:]]


@pytest.mark.parametrize(
    "errors",
    [
        {"DeviceGetMigDeviceHandleByIndex": pynvml.NVML_ERROR_NO_PERMISSION},
        {"DeviceGetHandleByIndex": pynvml.NVML_ERROR_TIMEOUT},
        {f"DeviceGetUUID {SPLIT.uuids[0]}": pynvml.NVML_ERROR_NOT_FOUND},
    ],
)
def test_an_incomplete_scan_changes_nothing(host, errors):
    host.sync(SPLIT.gpus)
    assert host.sync(SPLIT.gpus, **errors) == {}


def test_a_failed_start_of_nvml_says_what_it_needs(host):
    with pytest.raises(GpupinError, match=r"Driver Not Loaded.*NVIDIA's runtime"):
        host.sync([], InitWithFlags=pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


@pytest.mark.parametrize(
    "after",
    [
        gpus("replaced"),
        Machine("n").add(H100, slices=["2g.20gb"]),
        Machine("n", [replace(SPLIT.gpus[0], slices=())]),
    ],
    ids=["new cards", "new slices", "MIG on with no slices"],
)
def test_a_complete_scan_removes_what_is_gone(host, after):
    host.sync(SPLIT.gpus)
    host.sync(after.gpus)
    assert set(host.node.labelled_uuids()) == {*after.uuids, *(gpu.uuid for gpu in after.gpus)}


def test_uuids_are_published_when_the_parents_memory_is_not_ours_to_see(host):
    parent = SPLIT.gpus[0].uuid
    host.sync(SPLIT.gpus, **{f"DeviceGetMemoryInfo {parent}": pynvml.NVML_ERROR_NO_PERMISSION})
    assert host.node.labelled_uuids() == [parent, *SPLIT.uuids]
    assert host.node.inventory().gpus[0].memory_mib is None


def test_an_unreadable_inventory_is_replaced(host):
    host.metadata["annotations"][keys.INVENTORY] = "{"
    host.sync(SPLIT.gpus)
    assert list(host.node.inventory().gpus) == SPLIT.gpus


def busy(host, machine, load, **errors):
    host.hardware = Hardware(machine.gpus, errors, load)
    return [uuid for uuid, reading in readings().items() if reading.is_busy(LedgerSettings())]


@pytest.mark.parametrize("machine", [gpus("n"), SPLIT], ids=["whole", "MIG"])
def test_only_a_device_with_load_is_busy_whatever_the_driver_reserves(host, machine):
    assert busy(host, machine, {}) == []
    assert busy(host, machine, {machine.uuids[1]: 20}) == [machine.uuids[1]]


def test_a_driver_without_the_newer_memory_call_is_judged_by_use_alone(host):
    machine = gpus("n")
    errors = {"DeviceGetMemoryInfo": pynvml.NVML_ERROR_FUNCTION_NOT_FOUND}
    assert busy(host, machine, {machine.uuids[2]: 20}, **errors) == [machine.uuids[2]]


def test_a_gpu_that_cannot_be_read_does_not_hide_the_load_on_the_others(host):
    machine = gpus("n")
    errors = {f"DeviceGetMigMode {machine.uuids[0]}": pynvml.NVML_ERROR_GPU_IS_LOST}
    assert busy(host, machine, dict.fromkeys(machine.uuids, 20), **errors) == machine.uuids[1:]


@pytest.mark.parametrize("video", [(59, 0), (0, 59)], ids=["encoder", "decoder"])
def test_a_video_job_is_use(host, video):
    machine = gpus("n", 1)
    host.hardware = Hardware(machine.gpus, video={machine.uuids[0]: video})
    assert readings()[machine.uuids[0]].percent == 59


@pytest.mark.parametrize(
    ("empty_mib", "load", "has_process", "sees_all", "is_busy"),
    [
        (300, 0, False, True, False),
        (300, 0.2, True, True, True),
        (300, 0, False, False, True),
        (30_000, 0, False, True, True),
        (4, 0.05, True, True, False),
    ],
    ids=["empty", "a small job", "hidden processes", "a leak", "Xorg"],
)
def test_memory_is_a_load_if_processes_have_it_or_the_driver_cannot(
    host, monkeypatch, empty_mib, load, has_process, sees_all, is_busy
):
    monkeypatch.setattr(memory, "sees_all_processes", lambda: sees_all)
    machine = gpus("n", 1)
    (uuid,) = machine.uuids
    processes = {uuid: {7: "python"} if has_process else {}}
    host.hardware = Hardware(machine.gpus, {}, {uuid: load}, processes, empty_mib={uuid: empty_mib})
    assert readings()[uuid].is_busy(LedgerSettings()) is is_busy


def test_a_card_without_a_memory_figure_is_busy_by_its_processes(host):
    machine = gpus("n", 2)
    uuid, errors = machine.uuids[0], {"DeviceGetMemoryInfo": pynvml.NVML_ERROR_NOT_SUPPORTED}
    host.hardware = Hardware(machine.gpus, errors, {uuid: 1}, {uuid: {7: "python"}})
    assert [each.is_busy(LedgerSettings()) for each in readings().values()] == [True, False]


def test_the_memory_of_an_empty_device_is_published_and_stands_while_a_job_runs(host, monkeypatch):
    monkeypatch.setattr(memory, "sees_all_processes", lambda: True)
    uuid, series = SPLIT.uuids[0], f"{SPLIT.gpus[0].uuid}/1"
    host.sync(SPLIT.gpus, {"empty_mib": {uuid: 128}})
    assert host.node.to_model().empty_mib == {series: 128}
    job = {"load": {uuid: 0.2}, "processes": {uuid: {7: "python"}}}
    assert host.sync(SPLIT.gpus, {"empty_mib": {uuid: 128}} | job) == {}
    assert host.sync(SPLIT.gpus, {"empty_mib": {uuid: 130}}) == {}
    host.sync(SPLIT.gpus, {"empty_mib": {uuid: 200}})
    assert host.node.to_model().empty_mib == {series: 200}
