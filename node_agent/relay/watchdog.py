"""Ends a relay that has frozen.

The liveness probe is not enough. The kubelet waits for the relay, with no time-out, in the same
loop that acts on probes, so once a GPU pod is being admitted nothing on the node starts or stops.
"""

import logging
import os
import select
import signal
import sys
from collections.abc import Callable

log = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
BEAT_SECONDS = 1
# Counted, not timed, so that a pause of the whole machine is not held against the relay.
MAX_MISSED_BEATS = 10
MAX_MISSED_AT_START = 120


def fork_under_watchdog() -> Callable[[], None]:
    """Returns only in the child, with the function that it must call every BEAT_SECONDS.

    The watchdog is the parent, since a container's first process cannot be killed from inside.
    Call this before importing grpcio, which does not survive a fork.
    """
    reader, writer = os.pipe()
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until they can be passed on
    if child := os.fork():
        os.close(writer)
        sys.exit(_watch(child, reader))
    os.close(reader)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def beat() -> None:
        try:
            os.write(writer, b".")
        except BrokenPipeError:  # the watchdog was killed
            os._exit(1)

    return beat


def _watch(child: int, beats: int) -> int:
    """Gives the exit status for both."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, frame: os.kill(child, received))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    patience = MAX_MISSED_AT_START
    while patience:
        if not select.select([beats], [], [], BEAT_SECONDS)[0]:
            patience -= 1
        elif os.read(beats, 1024):
            patience = MAX_MISSED_BEATS
        else:  # it has exited
            break
    else:
        log.error("killing the relay: it does not answer, and so blocks every pod on this node")
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code
