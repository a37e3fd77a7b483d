"""Runs a command under a host name of its own, as in a pod.

kube-scheduler signs its Lease with its host name, by which an extender tells whether it leads.
"""

import shutil
import subprocess
import sys
from functools import cache

UNSHARE = ("unshare", "--user", "--map-root-user", "--uts")
SET_AND_RUN = (
    "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"
)


def with_hostname(name: str, command: list[object]) -> list[object]:
    """Where user namespaces are forbidden, all pods have this machine's name. One replica of the
    scheduler works all the same, but of two, both extenders take themselves for the leader."""
    return _wrapped(name, command) if _is_possible() else command


def _wrapped(name: str, command: list[object]) -> list[object]:
    return [*UNSHARE, sys.executable, "-c", SET_AND_RUN, name, *command]


@cache
def _is_possible() -> bool:
    trial = [str(word) for word in _wrapped("trial", [sys.executable, "-c", ""])]
    has_unshare = shutil.which("unshare") is not None
    return has_unshare and subprocess.run(trial, capture_output=True, timeout=60).returncode == 0
