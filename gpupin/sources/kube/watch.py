"""List-and-watch: keeps a table in memory equal to a collection in the API."""

import logging
import random
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from gpupin.background import paced, spawn
from gpupin.errors import ApiError, GpupinError
from gpupin.skipped import report_skipped, skipping
from gpupin.sources.kube.client import TIMEOUT_SECONDS, Kube, Query, Status
from gpupin.sources.kube.meta import Metadata, Object, Wire
from gpupin.sources.kube.nesting import decode

log = logging.getLogger(__name__)

# The server ends each watch after WATCH_SECONDS, so a longer silence is a dead connection.
WATCH_SECONDS = 30
SILENCE_MARGIN_SECONDS = 10
MIN_WATCH_SECONDS = 0.2  # a server that is shutting down ends each watch at once
MAX_BACKOFF_SECONDS = 5


T = TypeVar("T", bound=Object)


class _Identity(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Place(Wire):
    node_name: Any = None


class Outline(Wire):
    """The little that can be read of any object, however odd the rest of it is."""

    metadata: _Identity = msgspec.field(default_factory=_Identity)
    spec: _Place | None = None

    @property
    def ref(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}".removeprefix("/")

    @property
    def node(self) -> str | None:
        name = self.spec and self.spec.node_name
        return name if isinstance(name, str) else None


@dataclass
class Table(Generic[T]):
    """A collection, and where its objects go.

    An object that cannot be read costs only itself. It is reported, and never dropped for it:
    what was last known of it stands, so that the devices that it holds do not look free.
    """

    path: str
    kind: type[T]
    put: Callable[[T], object]
    drop: Callable[[str], object]
    keys: Callable[[], Iterable[str]]
    query: Query = field(default_factory=dict)
    put_unreadable: Callable[[Outline], object] = lambda outline: None
    unreadable: set[str] = field(default_factory=set)  # the keys of those objects

    @classmethod
    def of_dict(
        cls, path: str, kind: type[T], rows: dict[str, T], query: Query | None = None
    ) -> "Table[T]":
        def put(row: T) -> None:
            rows[row.key] = row

        return cls(path, kind, put, lambda key: rows.pop(key, None), rows.keys, query or {})

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def problem(self) -> str | None:
        """Names no object, so that anyone may read it."""
        number = len(self.unreadable)
        return f"{number} of the {self.name} cannot be read, and are skipped" if number else None

    def load(self, kube: Kube, timeout: float = TIMEOUT_SECONDS) -> str:
        """Replace the contents in place, a page at a time. Gives the version to watch from."""
        missing = dict.fromkeys([*self.keys(), *self.unreadable])  # a set takes twice the memory
        version = ""
        for page in kube.pages(self.path, self.query, timeout):
            version = page.metadata.resource_version
            for raw in paced(page.items or ()):
                missing.pop(self.update(raw), None)
        for key in paced(missing):
            self.remove(key)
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

    def update(self, raw: msgspec.Raw) -> str:
        """Take in an object that is new or has changed. Gives its key."""
        try:
            item = decode(raw, self.kind)
            self.put(item)
        except Exception as error:
            return self._skip(decode(raw, Outline), error)
        self.unreadable.discard(item.key)
        return item.key

    def remove(self, key: str) -> None:
        self.unreadable.discard(key)
        with skipping(self.name, f"the deletion of {key}"):
            self.drop(key)

    def key_of(self, outline: Outline) -> str:
        return self.kind(Metadata(name=outline.metadata.name, uid=outline.metadata.uid)).key

    def _skip(self, outline: Outline, error: Exception) -> str:
        report_skipped(self.name, outline.ref, repr(error))
        self.unreadable.add(key := self.key_of(outline))
        with skipping(self.name, outline.ref):
            self.put_unreadable(outline)
        return key


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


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

    def unreadable(self) -> str | None:
        return self._table.problem

    def _run(self) -> None:
        failures = 0
        while not self._stopped:
            earliest_next = time.monotonic() + MIN_WATCH_SECONDS
            try:
                if not self._version:
                    self._version = self._table.load(self._kube)
                    self._on_event()
                self._follow()
                failures = 0
            except Exception as error:
                # An open watch whose connection breaks, as proxies make them, is no sign of a
                # server in trouble. And the extender schedules nothing during the pause.
                if self._lost_at is None and isinstance(error, ApiError) and error.status == 0:
                    failures = 0
                self._record_failure(error)
                backoff = min(0.1 * 2 ** min(failures, 10), MAX_BACKOFF_SECONDS)
                pause = self._seconds if self.absent else backoff * random.uniform(0.5, 1)
                time.sleep(max(pause, error.retry_after if isinstance(error, ApiError) else 0))
                failures += 1
            time.sleep(max(0, earliest_next - time.monotonic()))

    def _record_failure(self, error: Exception) -> None:
        status = error.status if isinstance(error, ApiError) else None
        # After a broken connection or a 429 the watch goes on where it stopped. A new list would
        # only add to the load of a server that has just asked for less.
        if status not in (0, 429):
            self._version = ""
        self.absent = self._optional and status == 404
        if self.absent:
            self._lost_at = None
            return
        message = f"cannot watch {self._table.path}: {error}"
        if message != self.error and not self._stopped:
            log.warning("%s", message, exc_info=not isinstance(error, GpupinError))
        self.error = message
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
            self._apply(decode(line, _Event))

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":  # most often 410: the version is too old to go on from
            raise decode(event.object, Status).error()
        outline = decode(event.object, Outline)
        if event.type == "DELETED":
            self._table.remove(self._table.key_of(outline))
        elif event.type != "BOOKMARK":
            self._table.update(event.object)
        self._version = outline.metadata.resource_version
        if event.type != "BOOKMARK":
            self._on_event()


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from filter(None, lines)
