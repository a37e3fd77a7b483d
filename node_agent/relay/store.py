"""The relay's state on the node's disk, outside the plugin folder that the kubelet wipes."""

import fcntl
import logging
import os
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpupin.errors import GpupinError
from node_agent.relay.fence import Memory

log = logging.getLogger(__name__)

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
LOCK = "relay.lock"


class _File(msgspec.Struct):
    boot_id: str
    memory: Memory


def relay_is_running(directory: Path) -> bool:
    with (directory / LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class Store:
    def __init__(self, directory: Path, boot_id: str) -> None:
        self._path, self._boot_id = directory / "relay.json", boot_id
        self._saved: Memory | None = None
        try:
            directory.mkdir(exist_ok=True)
            self._lock = os.open(directory / LOCK, os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            cause = f"cannot keep the relay's state in {directory}: {error.strerror}"
            raise GpupinError(f"{cause}. The relay must run as root.") from error

    def wait_for_lock(self) -> None:
        """One relay to a node. In an upgrade the new one waits here until the old one exits."""
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def load(self) -> Memory:
        try:
            file = msgspec.json.decode(self._path.read_bytes(), type=_File)
        except FileNotFoundError:
            return Memory()
        except (msgspec.DecodeError, OSError) as error:
            log.warning("starting afresh, since %s is unreadable: %s", self._path, error)
            return Memory()
        if file.boot_id != self._boot_id:  # a reboot resets the GPUs
            return replace(file.memory, faulty=frozenset(), outside_use=frozenset())
        return file.memory

    def save(self, memory: Memory) -> None:
        if memory == self._saved:
            return
        self._saved, draft = memory, self._path.with_suffix(".new")
        try:
            with draft.open("wb") as file:
                file.write(msgspec.json.encode(_File(self._boot_id, memory)))
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._path)
        except OSError as error:  # a full disk is no reason to stop pods
            log.warning("cannot write %s: %s", self._path, error)
