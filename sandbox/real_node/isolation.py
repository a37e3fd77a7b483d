"""The namespaces that keep a real kubelet from changing the host.

As root, a kubelet sets sysctls and deletes whatever a runtime names as a log path. So it runs as
an unprivileged user, who is root only inside a user namespace, with a network of its own and
empty folders over those that it writes to.
"""

import contextlib
import fcntl
import os
import pwd
import random
import shutil
import socket
import stat
import struct
import subprocess
import sys
import sysconfig
import uuid
from collections.abc import Sequence
from pathlib import Path

from gpupin.errors import GpupinError
from sandbox.processes import Process
from sandbox.programs import KUBERNETES

UNSHARE = (
    *("unshare", "--user", "--map-root-user", "--mount", "--net", "--pid", "--ipc", "--uts"),
    *("--fork", "--kill-child", "--mount-proc"),
)
EMPTIED = ("/var/lib", "/var/log", "/run")
TEMPORARY_UIDS = range(61184, 65520)  # what systemd keeps for short-lived users
NUMA_NODES = 2
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
SOURCE = Path(__file__).parents[2]
NOT_NEEDED = shutil.ignore_patterns(".*", "site-packages", "test", "tests")
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


class NamespacesForbidden(GpupinError):
    """The host does not let an unprivileged user create the namespaces."""


class Isolation:
    """Starts Python inside the namespaces. `directory` must be new, and reachable by any user."""

    def __init__(self, directory: Path) -> None:
        self.home = directory / "home"
        self._staged = directory / "staged"
        self._uid = _unused_uid_if_root()
        check_host()
        self.home.mkdir(mode=0o700)
        self._staged.mkdir()
        if self._uid:
            os.chown(self.home, self._uid, self._uid)
            directory.chmod(0o711)
            self._staged.chmod(0o711)

    def start(self, arguments: Sequence[object], log: Path) -> Process:
        prefix = Path(sys.base_prefix).resolve()
        staged_prefix = self.reachable(prefix)
        python = staged_prefix / Path(sys.executable).resolve().relative_to(prefix)
        imports = map(self.reachable, (SOURCE, Path(sysconfig.get_path("purelib"))))
        env = {
            "GPUPIN_SANDBOX_KUBERNETES": KUBERNETES,
            "HOME": str(self.home),
            "TMPDIR": str(self.home),
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "PYTHONPATH": os.pathsep.join(map(str, imports)),
            "LD_LIBRARY_PATH": str(staged_prefix / "lib"),  # for libpython
        }
        return Process([*_launcher(self._uid), python, *arguments], log, env)

    def reachable(self, folder: Path) -> Path:
        """The folder itself, or a twin of it if it is private (as root's home is) or emptied."""
        folder = folder.resolve()
        modes = (each.stat().st_mode for each in (folder, *folder.parents))
        is_private = not all(mode & stat.S_IXOTH for mode in modes)
        if not ((self._uid and is_private) or any(map(folder.is_relative_to, EMPTIED))):
            return folder
        twin = self._staged / str(len(list(self._staged.iterdir())))
        shutil.copytree(folder, twin, symlinks=True, ignore=NOT_NEEDED, copy_function=_link_or_copy)
        for parent, _, _ in os.walk(twin):
            Path(parent).chmod(0o755)
        return twin


def check_host() -> None:
    command = [*_launcher(_unused_uid_if_root()), "mount", "-t", "tmpfs", "tmpfs", "/run"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30, cwd="/")
    if result.returncode:
        raise NamespacesForbidden(
            "a real kubelet runs only in an unprivileged user namespace, which this host "
            f"forbids: {result.stderr.strip()}"
        )


def _unused_uid_if_root() -> int | None:
    if os.geteuid() != 0:
        return None
    used = {user.pw_uid for user in pwd.getpwall()}
    return random.choice([uid for uid in TEMPORARY_UIDS if uid not in used])


def _launcher(uid: int | None) -> list[str]:
    if uid is None:
        return [*UNSHARE]
    user = (f"--reuid={uid}", f"--regid={uid}", "--clear-groups")
    return ["setpriv", *user, "--no-new-privs", *UNSHARE]


def _link_or_copy(source: str, target: str) -> None:
    """A hard link shares its permissions with the original, so only a copy's are changed."""
    if Path(source).stat().st_mode & stat.S_IROTH:
        with contextlib.suppress(OSError):  # another file system, or another user's file
            return os.link(source, target)
    return Path(shutil.copy2(source, target)).chmod(0o755)


def require_isolation() -> None:
    """Refuse to go on anywhere but in the first process of the namespaces."""
    inside, outside, count = map(int, Path("/proc/self/uid_map").read_text().split()[:3])
    if (inside, count) != (0, 1) or outside == 0 or os.getpid() != 1:
        raise GpupinError("a real kubelet would change this host; start it with real_cluster()")


def prepare_namespaces(directory: Path) -> None:
    """Run once inside, before anything else."""
    require_isolation()
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    for folder in EMPTIED:
        _mount("-t", "tmpfs", "tmpfs", folder)
    _mount("--bind", "/proc/sys", "/proc/sys")
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    cgroups = [target for _, target, kind, *_ in mounts if kind.startswith("cgroup")]
    for target in ("/proc/sys", *cgroups):
        _mount("-o", "remount,bind,ro", target)
    _mount("--bind", _numa_layout(directory / "numa"), "/sys/devices/system/node")
    (directory / "boot_id").write_text(f"{uuid.uuid4()}\n")
    _mount("--bind", directory / "boot_id", BOOT_ID)


def new_boot_id() -> None:
    """Inside, this is a plain file, so that a reboot can be told from a restart."""
    BOOT_ID.write_text(f"{uuid.uuid4()}\n")


def _numa_layout(folder: Path) -> Path:
    """The host's CPUs, dealt out to NUMA nodes, as the Topology Manager reads them from sysfs."""
    cpus = sorted(Path("/sys/devices/system/cpu").glob("cpu[0-9]*"))
    for number in range(NUMA_NODES):
        node = folder / f"node{number}"
        node.mkdir(parents=True)
        (node / "meminfo").write_text(f"Node {number} MemTotal: {2**22} kB\n")
        distances = ("10" if other == number else "20" for other in range(NUMA_NODES))
        (node / "distance").write_text(" ".join(distances))
        for cpu in cpus[number::NUMA_NODES]:
            (node / cpu.name).symlink_to(cpu)
    return folder


def _mount(*arguments: object) -> None:
    subprocess.run(["mount", *map(str, arguments)], check=True, timeout=30)
