"""The clock as an argument, for code that reads the time or waits in between its calls."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol


class Clock(Protocol):
    """The module `time` is one. Tests pass a simulated clock instead."""

    def time(self) -> float: ...

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


# `background.paced`, for code that has no clock: it lets other work run during a long loop.
Pace = Callable[[Iterable[Any]], Iterable[Any]]
