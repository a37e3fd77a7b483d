"""Input that cannot be read is skipped, so that it costs no more than itself, and reported here."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from prometheus_client import Counter

log = logging.getLogger(__name__)

MAX_CHARACTERS = 300

SKIPPED = Counter(
    "gpupin_skipped", "Objects and series that could not be read", ["source"], registry=None
)


def report_skipped(source: str, what: str, cause: object) -> None:
    """`source` is a label of the metric: a collection, such as `pods`, or `prometheus`."""
    SKIPPED.labels(source).inc()
    _log_once(f"{source}: skipped {what[:MAX_CHARACTERS]}: {str(cause)[:MAX_CHARACTERS]}")


@contextmanager
def skipping(source: str, what: str) -> Iterator[None]:
    """Whatever the block raises is reported, and the loop around it goes on."""
    try:
        yield
    except Exception as error:
        report_skipped(source, what, repr(error))


@lru_cache(maxsize=1000)
def _log_once(message: str) -> None:
    """The same input comes back with every poll and every change to its object."""
    log.warning("%s", message)
