"""A namespace's limits on how long its pods may keep GPUs that others wait for."""

from collections.abc import Mapping
from typing import NamedTuple

from gpupin.model.formats import keys
from gpupin.model.formats.period import DAY, MAX_DAYS, parse_duration

REPORT, EVICT = "report", "evict"
LIMIT_LABELS = (keys.RECLAIM_UNUSED_AFTER, keys.RECLAIM_AFTER)
HOW_TO_WRITE_A_LIMIT = f"write a duration of up to {MAX_DAYS} days, such as 90m, 2h or 3d"


class Limits(NamedTuple):
    """In seconds. None is no limit."""

    unused_after: float | None = None
    after: float | None = None
    evicts: bool = False


def limits_of(labels: Mapping[str, str]) -> Limits:
    """What cannot be read reclaims nothing."""
    unused_after, after = (parse_limit(labels.get(key, "")) for key in LIMIT_LABELS)
    return Limits(unused_after, after, evicts=labels.get(keys.RECLAIM) == EVICT)


def parse_limit(text: str) -> float | None:
    """Zero is no limit either, since people write it to mean "off"."""
    seconds = parse_duration(text)
    return seconds if seconds and seconds <= MAX_DAYS * DAY else None
