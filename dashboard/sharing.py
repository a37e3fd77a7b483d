"""Works each answer out once, however many readers ask for it."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import msgspec

from gpupin.background import paced
from gpupin.model.reports.view import View

T = TypeVar("T")

# An answer is used again for this many times as long as it took, which bounds the share of the CPU
# that it can take. So a small cluster's answers are always fresh.
REUSE_PER_SECOND_OF_WORK = 10
MAX_REUSE_SECONDS = 15
MAX_ANSWERS = 64


@dataclass
class _Answer:
    lock: threading.Lock = field(default_factory=threading.Lock)
    value: Any = None
    until: float = float("-inf")


class Answers:
    def __init__(self, reuse: float = REUSE_PER_SECOND_OF_WORK) -> None:
        self._reuse = reuse
        self._by_key: dict[Hashable, _Answer] = {}

    def get(self, key: Hashable, work: Callable[[], T]) -> T:
        """Those who ask while the work is under way wait for it, and share its result."""
        answer = self._by_key[key] = self._by_key.pop(key, _Answer())
        if len(self._by_key) > MAX_ANSWERS:
            self._by_key.pop(next(iter(self._by_key)), None)
        asked_at = time.monotonic()
        with answer.lock:
            if asked_at >= answer.until:
                began = time.monotonic()
                answer.value = work()
                ended = time.monotonic()
                answer.until = ended + min((ended - began) * self._reuse, MAX_REUSE_SECONDS)
            value: T = answer.value
            return value


class SharedRows(Generic[T]):
    """A report's rows as anyone may see them, in parts such as one node's.

    It notes about which namespaces each part has asked `may_see`. For a reader who may see some of
    those, that part alone is worked out again.
    """

    def __init__(
        self, view: View, parts: Iterable[T], rows_of: Callable[[View, T], Iterable[object]]
    ) -> None:
        self._view, self._rows_of = view, rows_of
        self._parts: list[tuple[T, set[str], bytes]] = []
        self._with_all_names = Answers(reuse=float("inf"))
        for part in paced(parts):
            asked: set[str] = set()
            self._parts.append((part, asked, self._encoded(part, _noting_in(asked))))

    def for_reader(self, may_see: Callable[[str], bool], *, sees_all: bool) -> msgspec.Raw:
        if sees_all:
            return self._with_all_names.get(None, lambda: self._joined(may_see))
        return self._joined(may_see)

    def _joined(self, may_see: Callable[[str], bool]) -> msgspec.Raw:
        texts = (
            self._encoded(part, may_see) if any(map(may_see, asked)) else text
            for part, asked, text in paced(self._parts)
        )
        return msgspec.Raw(b"[%b]" % b",".join(filter(None, texts)))

    def _encoded(self, part: T, may_see: Callable[[str], bool]) -> bytes:
        """The rows as JSON, without the brackets around them."""
        rows = self._rows_of(replace(self._view, may_see=may_see), part)
        return msgspec.json.encode(list(rows))[1:-1]


def _noting_in(asked: set[str]) -> Callable[[str], bool]:
    def may_see(namespace: str) -> bool:
        asked.add(namespace)
        return False

    return may_see
