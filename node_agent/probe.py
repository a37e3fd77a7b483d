"""What runs in a pod of `gpupin verify`."""

import msgspec
import pynvml

from gpupin.errors import GpupinError
from gpupin.model.cluster.probe import ANNOTATION, Probe
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.pods import pods_in
from node_agent import nvml
from node_agent.cuda import GpuMemory
from node_agent.signals import LACKING, unless


def look(allocate_mib: int) -> Probe:
    try:
        devices = nvml.readings()
        with nvml.session():
            driver = unless(LACKING, pynvml.nvmlSystemGetDriverVersion)
    except GpupinError as error:  # a container that was given no GPU has no NVML either
        return Probe(problem=str(error.__cause__ or error))
    try:
        if allocate_mib and devices:
            GpuMemory(allocate_mib).fill()
    except GpupinError as error:
        return Probe(devices, driver, str(error))
    return Probe(devices, driver)


def publish(kube: Kube, pod_name: str, probe: Probe) -> None:
    """Not in its log, which can be read only where the API server reaches the kubelet."""
    patch = {"metadata": {"annotations": {ANNOTATION: msgspec.json.encode(probe).decode()}}}
    kube.patch(f"{pods_in(kube.namespace)}/{pod_name}", patch)
