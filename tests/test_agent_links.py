"""The NUMA nodes and links that the agent reads, through the real nvidia-ml-py binding."""

import pynvml
import pytest
from msgspec.structs import replace

from gpupin.model.cluster.topology import topology_of
from node_agent.nvml import scan
from sandbox.hardware import A100, H100, L4, Machine
from sandbox.nvml import Hardware, Library

BRIDGED = Machine("n").add(A100, 4, nvlink=True).add(L4).gpus


@pytest.fixture
def read(monkeypatch):
    def read(gpus, errors=None, **options):
        hardware = Hardware(gpus, errors or {}, **options)
        monkeypatch.setattr(pynvml, "nvmlLib", Library(lambda: hardware))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        return scan()

    return read


def test_bridges_join_pairs_and_leave_other_cards_out(read):
    gpus = read(BRIDGED).gpus
    a, b, c, d, _ = (gpu.uuid for gpu in gpus)
    assert [gpu.nvlinks for gpu in gpus] == [{b: 12}, {a: 12}, {d: 12}, {c: 12}, {}]


def test_a_switch_joins_all_of_its_gpus_with_the_links_of_the_weaker(read):
    *cards, other = Machine("n").add(H100, 8).add(L4).gpus
    wired = [replace(gpu, nvlinks={"switch": 18 if gpu.index else 16}) for gpu in cards]
    gpus = read([*wired, other], nvswitch=True).gpus
    assert gpus[1].nvlinks == {cards[0].uuid: 16} | {gpu.uuid: 18 for gpu in cards[2:]}
    assert topology_of(gpus).all_nvlinked(range(8))
    assert gpus[8].nvlinks == {}


@pytest.mark.parametrize("path", ["BOARD", "PIX", "PXB", "PHB", "NODE"])
def test_numa_nodes_and_pcie_paths_are_read(read, path):
    a, b, far = Machine("n").add(L4, 3).gpus
    gpus = [
        replace(a, numa_node=0, pcie_paths={b.uuid: path}),
        replace(b, numa_node=0, pcie_paths={a.uuid: path}),
        replace(far, numa_node=3),
    ]
    assert read(gpus).gpus == gpus


@pytest.mark.parametrize("code", [pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_UNKNOWN])
@pytest.mark.parametrize(
    ("call", "keeps_nvlinks"),
    [
        ("MemoryAffinity", True),
        ("TopologyCommonAncestor", True),
        ("NvLinkRemoteDeviceType", True),
        ("NvLinkState", False),
        ("NvLinkRemotePciInfo", False),
    ],
)
def test_a_call_that_fails_costs_only_its_own_answer(read, call, keeps_nvlinks, code):
    found = read(BRIDGED, {f"DeviceGet{call}": code})
    assert found.faults == []
    assert found.gpus == [gpu if keeps_nvlinks else replace(gpu, nvlinks={}) for gpu in BRIDGED]


def test_no_link_leads_to_a_lost_gpu(read):
    gpus = read([replace(BRIDGED[0], lost=True), *BRIDGED[1:]]).gpus
    assert gpus == [replace(BRIDGED[1], nvlinks={}), *BRIDGED[2:]]
