"""Serves the resource `gpupin.io/relay` on a node whose relay has gone, for the pods that have it.

Five minutes after a resource's plugin has gone, the kubelet refuses to start any container with a
limit on that resource, also one that merely restarts. This offers no unit to new pods. It needs
neither the API server nor anything else of gpupin's, so it outlives an uninstall.
"""

import logging
import time
from pathlib import Path

from gpupin.errors import GpupinError
from gpupin.model.formats import keys
from node_agent.relay.endpoints import Marker
from node_agent.relay.kubelet import Kubelet
from node_agent.relay.shared import SharedFence
from node_agent.relay.store import relay_is_running

log = logging.getLogger(__name__)

POLL_SECONDS = 1


def keep_limit(kubelet: Kubelet, state_directory: Path, own_pod: str) -> None:
    """Returns once no pod has the resource, or a relay is back to serve it."""
    marker = Marker(SharedFence(), kubelet, is_ready=lambda: False)
    try:
        while not relay_is_running(state_directory):
            try:
                if not _is_needed(kubelet, own_pod):
                    return
                if not marker.watched:  # also after the kubelet has restarted
                    marker.open()
            except GpupinError as error:
                log.warning("%s", error)
            time.sleep(POLL_SECONDS)
    finally:
        marker.close()


def _is_needed(kubelet: Kubelet, own_pod: str) -> bool:
    """A kubelet that has just started adds its pods oldest first, so this one comes last."""
    pods = kubelet.pods()
    devices = (each for pod in pods for container in pod.containers for each in container.devices)
    has_loaded = any(pod.name == own_pod for pod in pods)
    return not has_loaded or any(each.resource_name == keys.RELAY_RESOURCE for each in devices)
