"""Replaces the agent's pod if it was started before NVIDIA's container toolkit was in place.

The toolkit puts NVML into a container only as that is created, so waiting never helps. Nor does a
restart of the container: containerd keeps the runtime with which the pod's sandbox was made.
"""

import logging
from collections.abc import Mapping
from pathlib import Path

from gpupin.model.formats import keys
from gpupin.sources.kube.client import Kube
from gpupin.sources.objects.pods import pods_in

log = logging.getLogger(__name__)

# The kernel shows this to every container, while NVIDIA's driver is loaded.
DRIVER = Path("/proc/driver/nvidia/version")
# The toolkit comes after the driver. Where it never does, this also spaces out the new pods.
FAILURES_BEFORE_REPLACING = 4


class OwnPod:
    def __init__(self, kube: Kube, name: str | None) -> None:
        self._kube, self._name = kube, name
        self._failures = 0

    def nvml_started(self) -> None:
        self._failures = 0

    def nvml_did_not_start(self, node_labels: Mapping[str, str]) -> None:
        """Where a new pod would fare no better, the agent stays up, and not ready."""
        is_for_vms = keys.is_for_vms(node_labels)
        self._failures = self._failures + 1 if DRIVER.exists() and not is_for_vms else 0
        if self._name and self._failures >= FAILURES_BEFORE_REPLACING:
            log.warning("NVIDIA's driver is loaded, but this pod has no NVML for it: deleting it")
            self._kube.delete(f"{pods_in(self._kube.namespace)}/{self._name}")
