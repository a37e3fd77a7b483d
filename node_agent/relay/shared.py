"""The fence as the relay's threads share it: behind one lock, and on the real clock."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from node_agent.relay.fence import Fence

T = TypeVar("T")


class SharedFence:
    def __init__(self) -> None:
        self._fence = Fence()
        self._changed = threading.Condition()

    @contextmanager
    def edit(self) -> Iterator[Fence]:
        with self._changed:
            yield self._fence
            self._fence.decide(time.monotonic())
            self._changed.notify_all()

    def read(self, question: Callable[[Fence], T]) -> T:
        with self._changed:
            return question(self._fence)

    def wait_for(self, question: Callable[[Fence], T], seconds: float) -> T:
        """The first answer that is true, or else the last."""
        with self._changed:
            return self._changed.wait_for(lambda: question(self._fence), seconds)
