"""List-and-watch: keeps a table in memory equal to a collection in the API."""

import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

import msgspec

from gpupin.background import paced, spawn
from gpupin.errors import ApiError, GpupinError
from gpupin.sources.kube import Kube, Query
from gpupin.sources.meta import Object

log = logging.getLogger(__name__)

# The server ends each watch after WATCH_SECONDS, so a longer silence is a dead connection.
WATCH_SECONDS = 30
SILENCE_MARGIN_SECONDS = 10
MIN_WATCH_SECONDS = 0.2  # a server that is shutting down ends each watch at once
MAX_BACKOFF_SECONDS = 5


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


T = TypeVar("T", bound=Keyed)


@dataclass
class Table(Generic[T]):
    """A collection, and where its objects go."""

    path: str
    kind: type[T]
    put: Callable[[T], object]
    drop: Callable[[str], object]
    keys: Callable[[], Iterable[str]]
    query: Query = field(default_factory=dict)

    @classmethod
    def of_dict(
        cls, path: str, kind: type[T], rows: dict[str, T], query: Query | None = None
    ) -> "Table[T]":
        def put(row: T) -> None:
            rows[row.key] = row

        return cls(path, kind, put, lambda key: rows.pop(key, None), rows.keys, query or {})

    def load(self, kube: Kube) -> str:
        """Replace the contents in place, a page at a time. Gives the version to watch from."""
        missing = set(self.keys())
        version = ""
        for page in kube.pages(self.path, self.query):
            version = page.metadata.resource_version
            for raw in paced(page.items or ()):
                if item := self.decode(raw):
                    missing.discard(item.key)
                    self.put(item)
        for key in paced(missing):
            self.drop(key)
        return version

    def try_load(self, kube: Kube) -> bool:
        """False if the user may not list it, or the cluster has no such API."""
        try:
            self.load(kube)
        except ApiError as error:
            if not error.forbidden_or_absent:
                raise
            return False
        return True

    def decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return msgspec.json.decode(raw, type=self.kind)
        except msgspec.DecodeError as error:
            log.warning("skipped an unreadable object in %s: %s", self.path, error)
            return None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Watch(Generic[T]):
    def __init__(
        self,
        kube: Kube,
        table: Table[T],
        *,
        optional: bool = False,
        seconds: int = WATCH_SECONDS,
        on_event: Callable[[], object] = lambda: None,
    ) -> None:
        """An `optional` collection may be unknown to the cluster, and is then empty."""
        self._kube, self._table, self._on_event = kube, table, on_event
        self._optional, self._seconds = optional, seconds
        self._version = ""
        self._stopped = False
        self._lost_at: float | None = float("-inf")
        self.error = f"{table.path} is not loaded yet"
        self.absent = False

    def start(self) -> "Watch[T]":
        spawn(self._run)
        return self

    def stop(self) -> None:
        self._stopped = True

    def problem(self, grace_seconds: float = 0) -> str | None:
        """Why the table cannot be trusted, once the watch has been lost for that long."""
        if self._lost_at is None or time.monotonic() - self._lost_at < grace_seconds:
            return None
        return self.error

    def _run(self) -> None:
        failures = 0
        while not self._stopped:
            try:
                if not self._version:
                    self._version = self._table.load(self._kube)
                    self._on_event()
                earliest_next = time.monotonic() + MIN_WATCH_SECONDS
                self._follow()
                failures = 0
                time.sleep(max(0, earliest_next - time.monotonic()))
            except Exception as error:
                self._note(error)
                backoff = min(0.1 * 2 ** min(failures, 10), MAX_BACKOFF_SECONDS)
                time.sleep(self._seconds if self.absent else backoff * random.uniform(0.5, 1))
                failures += 1

    def _note(self, error: Exception) -> None:
        status = error.status if isinstance(error, ApiError) else None
        if status != 0:  # only a broken connection can be taken up where it stopped
            self._version = ""
        self.absent = self._optional and status == 404
        if self.absent:
            self._lost_at = None
            return
        complaint = f"cannot watch {self._table.path}: {error}"
        if complaint != self.error and not self._stopped:
            log.warning("%s", complaint, exc_info=not isinstance(error, GpupinError))
        self.error = complaint
        if self._lost_at is None:
            self._lost_at = time.monotonic()

    def _follow(self) -> None:
        query = {
            **self._table.query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": self._seconds,
        }
        silence = self._seconds + min(self._seconds, SILENCE_MARGIN_SECONDS)
        chunks = self._kube.stream(self._table.path, query, silence)
        self._lost_at, self.absent = None, False
        for line in paced(_lines(chunks)):
            if self._stopped:
                return
            self._apply(msgspec.json.decode(line, type=_Event))

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":  # most often 410: the version is too old to go on from
            status = msgspec.json.decode(event.object, type=_Status)
            raise ApiError(status.code or 500, status.message)
        if event.type != "BOOKMARK" and (item := self._table.decode(event.object)):
            if event.type == "DELETED":
                self._table.drop(item.key)
            else:
                self._table.put(item)
            self._on_event()
        self._version = msgspec.json.decode(event.object, type=Object).metadata.resource_version


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)
