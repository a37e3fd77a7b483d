"""The agent's report of processes, through the real nvidia-ml-py over a stand-in library."""

import os

import pynvml
import pytest

from gpupin.model.formats import keys
from gpupin.model.formats.processes import ANNOTATION, MAX_PER_DEVICE, Process
from gpupin.sources.objects.processes import read_processes as read_reports
from node_agent import processes
from node_agent.processes import ProcessReporter, read_processes
from sandbox.hardware import H100
from sandbox.nvml import Hardware, Library
from sandbox.pods import pod
from tests.builders import World, gpus
from tests.commands.canned import CannedCluster

MACHINE = gpus("a", 2).add(H100, slices=["3g.40gb", "1g.10gb"])
FIRST, SECOND, SLICE, _ = MACHINE.uuids


@pytest.fixture
def hardware(monkeypatch, tmp_path):
    monkeypatch.setattr(processes, "PROC", tmp_path)
    hardware = Hardware(MACHINE.gpus)
    monkeypatch.setattr(pynvml, "nvmlLib", Library(lambda: hardware))
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    return hardware


def test_each_device_has_its_own_processes_whatever_their_names(hardware):
    names = {9: "/" + "long/" * 100 + "train", 7: "", 8: os.fsdecode(b"\xff")}
    hardware.processes = {FIRST: names, SLICE: dict.fromkeys(range(100, 200), "python")}
    found = read_processes()
    assert found[FIRST][:2] == [Process(7), Process(8)]
    assert found[FIRST][2].name.endswith("long/train")
    assert (list(found), len(found[SLICE])) == ([FIRST, SLICE], MAX_PER_DEVICE)


def test_a_gpu_that_fails_does_not_hide_the_processes_of_the_others(hardware):
    hardware.processes = {FIRST: {1: "one"}, SECOND: {2: "two"}}
    hardware.errors = {f"DeviceGetComputeRunningProcesses {FIRST}": pynvml.NVML_ERROR_GPU_IS_LOST}
    assert read_processes() == {SECOND: [Process(2, "two")]}


def test_a_process_has_its_users_name_on_the_node_or_else_the_number(hardware, tmp_path):
    for pid, uid in ((7, 1000), (8, 100)):
        (tmp_path / str(pid)).mkdir()
        (tmp_path / f"{pid}/status").write_text(f"Name:\tx\nUid:\t{uid}\t0\t0\t0\nGid:\t5\n")
    (tmp_path / "1/root/etc").mkdir(parents=True)
    (tmp_path / "1/root/etc/passwd").write_text("# users\nada:x:1000:100::/home/ada:/bin/sh\n")
    hardware.processes = {FIRST: dict.fromkeys((7, 8, 9), "python")}
    assert [each.user for each in read_processes()[FIRST]] == ["ada", "100", None]


class Api(CannedCluster):
    def __init__(self, **spec):
        super().__init__()
        self.written = []
        self.agent = self.add(pod("agent", labels=keys.component_labels("agent"), **spec))

    def patch(self, path, body):
        self.written.append(text := body["metadata"]["annotations"][ANNOTATION])
        self.agent["metadata"]["annotations"] = {ANNOTATION: text} if text else {}
        return self.agent


@pytest.mark.parametrize(
    ("host_pid", "written"),
    [(True, [f'{{"{FIRST}":[{{"pid":1,"name":"x","user":null}}]}}', None]), (False, [])],
)
def test_it_writes_on_change_alone_and_only_if_it_sees_the_nodes_pids(hardware, host_pid, written):
    api = Api(hostPID=host_pid)
    reporter = ProcessReporter(api, "agent", read_processes)
    for hardware.processes in ({}, {FIRST: {1: "x"}}, {FIRST: {1: "x"}}, {}):
        reporter.sync()
    assert api.written == written


@pytest.mark.parametrize(
    ("node", "text", "found"),
    [
        ("a", f'{{"{FIRST}":[{{"pid":1}}],"{SECOND}":[{{"pid":2}}]}}', {FIRST: [Process(1)]}),
        ("elsewhere", f'{{"{FIRST}":[{{"pid":1}}]}}', {}),
        ("a", "{", {}),
    ],
)
def test_a_report_counts_only_for_outside_use_on_the_agents_own_node(node, text, found):
    world, api = World(MACHINE), Api(nodeName=node)
    api.agent["metadata"]["annotations"] = {ANNOTATION: text}
    world.read("a", busy=[0])
    assert read_reports(api, "team", world.ledger) == found
