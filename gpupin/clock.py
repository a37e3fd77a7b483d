"""The clock as an argument, for code that reads the time or waits in between its calls."""

from typing import Protocol


class Clock(Protocol):
    """The module `time` is one. Tests pass a simulated clock instead."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...
