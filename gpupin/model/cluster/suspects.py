"""Pods that see GPUs without a pin or a request for them, and so may cause outside use."""

from collections.abc import Iterable
from typing import NamedTuple

from gpupin.model.cluster.pods import Pod
from gpupin.model.cluster.requests import ContainerGpus
from gpupin.model.formats.device_list import Kind

MAX_LIST_CHARACTERS = 60


class Suspect(NamedTuple):
    pod: Pod
    sees: str  # its device list, such as `all` or `0,1`


def unaccounted_list(containers: Iterable[ContainerGpus]) -> str | None:
    """The first device list that selects GPUs by anything but their UUIDs."""
    lists = (each for gpus in containers for each in (gpus.variable, gpus.annotation))
    # A list with no text is only known at run time, and HAMi and others hand over requests so.
    named = (each.text for each in lists if each.kind in (Kind.ALL, Kind.UNCHECKED) and each.text)
    return next((text.strip()[:MAX_LIST_CHARACTERS] for text in named), None)


def is_node_tooling(pod: Pod) -> bool:
    """A DaemonSet's pod is no suspect. It is taken for a tool, such as gpupin's agent."""
    return (pod.owner or "").startswith("DaemonSet/")
