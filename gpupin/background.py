"""Background work that shares one gevent loop with request handlers.

Inside a server these threads are greenlets, which switch only at I/O or a sleep. So a long
computation must pause by itself, or no request is served until it ends.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from gpupin.errors import GpupinError

log = logging.getLogger(__name__)
T = TypeVar("T")

SLICE_SECONDS = 0.002
# Above zero, because gevent's sleep(0) runs other greenlets without polling the sockets.
PAUSE_SECONDS = 0.0001


def paced(items: Iterable[T]) -> Iterator[T]:
    """Iterate, and let waiting requests run every couple of milliseconds."""
    pause_at = time.monotonic() + SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() > pause_at:
            time.sleep(PAUSE_SECONDS)
            pause_at = time.monotonic() + SLICE_SECONDS


def spawn(work: Callable[[], object]) -> None:
    threading.Thread(target=work, daemon=True).start()


def repeat(work: Callable[[], object], seconds: float | Callable[[], float]) -> threading.Event:
    """Run `work` now and every `seconds`, whatever it raises. Set the event to run it early."""
    due = threading.Event()

    def loop() -> None:
        last_error = None
        while True:
            due.clear()
            try:
                work()
                last_error = None
            except GpupinError as error:
                if str(error) != last_error:
                    log.warning("%s", error)
                last_error = str(error)
            except Exception:
                log.exception("background work failed")
            due.wait(seconds() if callable(seconds) else seconds)

    spawn(loop)
    return due
