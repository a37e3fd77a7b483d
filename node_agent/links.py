"""Reads where each GPU sits, through NVML: its NUMA node, and its links to the other GPUs.

An error leaves out what it concerns and no more, since a GPU is of use without its links.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pynvml
from msgspec.structs import replace

from gpupin.model.formats.inventory import Gpu

_PCIE_PATHS = {
    pynvml.NVML_TOPOLOGY_INTERNAL: "BOARD",
    pynvml.NVML_TOPOLOGY_SINGLE: "PIX",
    pynvml.NVML_TOPOLOGY_MULTIPLE: "PXB",
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: "PHB",
    pynvml.NVML_TOPOLOGY_NODE: "NODE",
}
_SWITCH = "NVSwitch"  # the far end of a link, in place of a PCI address


def with_links(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Call it within an NVML session."""
    handles = {gpu.uuid: _optional(pynvml.nvmlDeviceGetHandleByIndex, gpu.index) for gpu in gpus}
    readable = [gpu for gpu in gpus if handles[gpu.uuid] is not None]
    ends = {gpu.uuid: _nvlink_ends(handles[gpu.uuid]) for gpu in readable}

    def nvlinks(gpu: Gpu, peer: Gpu) -> int:
        through_switch = min(ends[gpu.uuid][_SWITCH], ends[peer.uuid][_SWITCH])
        return ends[gpu.uuid][peer.pci_address or ""] + through_switch

    def pcie_path(gpu: Gpu, peer: Gpu) -> str | None:
        pair = handles[gpu.uuid], handles[peer.uuid]
        return _PCIE_PATHS.get(_optional(pynvml.nvmlDeviceGetTopologyCommonAncestor, *pair))

    def located(gpu: Gpu) -> Gpu:
        peers = [peer for peer in readable if peer is not gpu]
        return replace(
            gpu,
            numa_node=_numa_node(handles[gpu.uuid]),
            nvlinks={peer.uuid: count for peer in peers if (count := nvlinks(gpu, peer))},
            pcie_paths={peer.uuid: path for peer in peers if (path := pcie_path(gpu, peer))},
        )

    return [located(gpu) if gpu.uuid in ends else gpu for gpu in gpus]


def _numa_node(handle: object) -> int | None:
    # Not nvmlDeviceGetNumaNodeId, which is for the few GPUs whose own memory is a NUMA node.
    scope = pynvml.NVML_AFFINITY_SCOPE_NODE
    (mask,) = _optional(pynvml.nvmlDeviceGetMemoryAffinity, handle, 1, scope) or [0]
    return mask.bit_length() - 1 if mask.bit_count() == 1 else None


def _nvlink_ends(handle: object) -> Counter[str]:
    """How many of the GPU's active links lead to each PCI address, or to a switch."""
    ends = Counter[str]()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if not _optional(pynvml.nvmlDeviceGetNvLinkState, handle, link):
            continue
        kind = _optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link)
        if kind == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            ends[_SWITCH] += 1
        elif remote := _optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
            ends[remote.busId] += 1
    return ends


def _optional(call: Callable[..., Any], *arguments: object) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None
