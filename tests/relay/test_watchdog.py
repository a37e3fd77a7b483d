"""The timer that ends a frozen relay."""

import signal
import subprocess
import sys


def status_after(statements):
    start = "import os, signal, time; from node_agent.relay.watchdog import Watchdog"
    program = f"{start}; watchdog = Watchdog(); {statements}"
    return subprocess.run([sys.executable, "-c", program], timeout=60).returncode


def test_even_a_stopped_process_is_killed():
    stopped = "watchdog.kill_in(1); os.kill(os.getpid(), signal.SIGSTOP)"
    assert status_after(stopped) == -signal.SIGKILL


def test_a_process_that_checks_in_lives_on():
    assert status_after("watchdog.kill_in(2); watchdog.kill_in(60); time.sleep(2.5)") == 0
