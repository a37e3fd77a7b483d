"""Reads from NVML which processes have each device open, and writes that on the agent's own pod."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import pynvml

from gpupin.model.formats.processes import (
    ANNOTATION,
    MAX_NAME_CHARACTERS,
    MAX_PER_DEVICE,
    Process,
    Processes,
)
from gpupin.sources.kube.client import Json, Kube
from gpupin.sources.objects.pods import pods_in
from node_agent.memory import processes_on
from node_agent.nvml import devices_of, session, uuid_of

PROC = Path("/proc")


def read_processes() -> Processes:
    """A device that has none, or cannot be read, is left out."""
    found: dict[str, list[Process]] = {}
    with session() as indexes:
        for index in indexes:
            with suppress(pynvml.NVMLError):
                gpu = pynvml.nvmlDeviceGetHandleByIndex(index)
                for device in devices_of(gpu):
                    # The lowest, so that the list stays the same while they run.
                    if pids := sorted(processes_on(device) or ())[:MAX_PER_DEVICE]:
                        found[uuid_of(device)] = [
                            Process(pid, _name(pid), _user(pid)) for pid in pids
                        ]
    return found


def _name(pid: int) -> str | None:
    """The end of a long path is what names the program."""
    try:
        return str(pynvml.nvmlSystemGetProcessName(pid))[-MAX_NAME_CHARACTERS:] or None
    except (pynvml.NVMLError, UnicodeError):
        return None


def _user(pid: int) -> str | None:
    """By the node's own passwd file, which has no names that come from LDAP or the like."""
    try:
        status = (PROC / str(pid) / "status").read_text(errors="replace")
    except OSError:
        return None
    uid = status.partition("\nUid:")[2].split()[0]
    with suppress(OSError):
        for line in (PROC / "1/root/etc/passwd").read_text(errors="replace").splitlines():
            if line.split(":")[2:3] == [uid]:
                return line.partition(":")[0][:MAX_NAME_CHARACTERS]
    return uid


class ProcessReporter:
    def __init__(self, kube: Kube, pod_name: str, read: Callable[[], Processes]) -> None:
        self._kube, self._read = kube, read
        self._path = f"{pods_in(kube.namespace)}/{pod_name}"
        self._pod: Json | None = None

    def sync(self) -> None:
        """Writes only on change."""
        pod = self._pod = self._pod or self._kube.get(self._path)
        # NVML gives the node's PIDs, which in the pod's own namespace are other processes or none.
        if not pod["spec"].get("hostPID"):
            return
        found = self._read()
        text = msgspec.json.encode(found).decode() if found else None
        if text != pod["metadata"].get("annotations", {}).get(ANNOTATION):
            patch = {"metadata": {"annotations": {ANNOTATION: text}}}
            self._pod = self._kube.patch(self._path, patch)
