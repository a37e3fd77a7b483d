"""The parent process that ends a frozen relay."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, signal, sys, time
from node_agent.relay import watchdog
watchdog.MAX_MISSED_BEATS = {missed}
beat = watchdog.fork_under_watchdog()
beat()
{then}
"""
SERVE = """
signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
os.kill(os.getppid(), signal.{})
while True:
    beat()
    time.sleep(0.05)
"""


@pytest.mark.parametrize(
    ("then", "missed", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGSTOP)", 1, 137),
        ("sys.exit(3)", 60, 3),
        (SERVE.format("SIGTERM"), 60, 7),
        (SERVE.format("SIGKILL"), 60, -9),
    ],
    ids=["frozen", "exits", "told to stop", "watchdog killed"],
)
def test_both_processes_end_together(then, missed, status):
    """`run` returns only when both have closed their output."""
    program = PROGRAM.format(then=then, missed=missed)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert result.returncode == status
    assert (b"killing the relay" in result.stderr) == (status == 137)
