"""Labels and annotations that look like gpupin's but have no effect, and what was meant."""

from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice

from gpupin.model.cluster import selector_annotations
from gpupin.model.formats import keys
from gpupin.model.formats.reclaim import (
    EVICT,
    HOW_TO_WRITE_A_LIMIT,
    LIMIT_LABELS,
    REPORT,
    parse_limit,
)
from gpupin.text import quoted

PREFIX = "gpupin.io/"
POD_ANNOTATIONS = (keys.SHARE, keys.STRATEGY, keys.BORROW, *selector_annotations.OWN)
NAMESPACE_LABELS = {
    keys.MODE: ("enforce", "warn", "off"),
    keys.ISOLATE: ("true", "false"),
    keys.PINS_LABEL: ("allow", "deny"),
    keys.BORROW: ("true", "false"),
    keys.RECLAIM: (REPORT, EVICT),
    **dict.fromkeys(LIMIT_LABELS, ()),  # they take a duration
}
MIN_SIMILARITY = (
    0.75  # `shared` scores 0.91 against `share`, and `memory` 0.75 against `min-memory`
)
MAX_KEYS = 32  # each guess takes a moment, in which no other pod is admitted


def pod_typos(labels: Mapping[str, str], annotations: Mapping[str, str]) -> Iterator[str]:
    for key in _like_ours(annotations):
        if key in (keys.MODE, keys.ISOLATE, keys.RECLAIM, *LIMIT_LABELS):
            yield f"annotation {key} has no effect; it is a label for namespaces"
        elif key not in (*POD_ANNOTATIONS, keys.BORROWED) and (
            meant := _nearest(key, POD_ANNOTATIONS)
        ):
            yield f"annotation {quoted(key)} has no effect; did you mean {meant}?"
    for key in _like_ours(labels):
        if key in NAMESPACE_LABELS.keys() - POD_ANNOTATIONS:
            yield f"label {key} has no effect on a pod; it is for namespaces"
        elif meant := _nearest(key, POD_ANNOTATIONS):
            yield f"label {quoted(key)} has no effect; did you mean the annotation {meant}?"


def misplaced(own: Mapping[str, str], of_template: Mapping[str, str]) -> Iterator[str]:
    """Takes the annotations of a workload, and of its pod template."""
    for key in dict.fromkeys((*POD_ANNOTATIONS, *selector_annotations.KEYS)):
        if key in own and key not in of_template:
            yield f"annotation {key} has no effect on a workload; it belongs in its pod template"


def namespace_typos(labels: Mapping[str, str]) -> Iterator[str]:
    for key in _like_ours(labels):
        value = labels[key]
        if key not in NAMESPACE_LABELS:
            if meant := _nearest(key, NAMESPACE_LABELS):
                yield f"label {quoted(key)} has no effect; did you mean {meant}?"
        elif key in LIMIT_LABELS:
            if parse_limit(value) is None:
                yield f"label {key}={quoted(value)} reclaims nothing; {HOW_TO_WRITE_A_LIMIT}"
        elif value not in NAMESPACE_LABELS[key]:
            yield f"label {key} cannot be {quoted(value)}; did you mean {_valid_label(key, value)}?"


def _valid_label(key: str, value: str) -> str:
    """The same key with a similar value, or else the key that takes this value."""
    allowed = NAMESPACE_LABELS[key]
    if close := get_close_matches(value.lower(), allowed, 1):
        return f"{key}={close[0]}"
    others = (f"{other}={value}" for other, values in NAMESPACE_LABELS.items() if value in values)
    is_a_switch = value in NAMESPACE_LABELS[keys.ISOLATE]  # which says nothing of the key
    return (not is_a_switch and next(others, None)) or f"{key}={' or '.join(allowed)}"


def _like_ours(found: Mapping[str, str]) -> Iterator[str]:
    return islice((key for key in found if key.startswith(("gpupin", "gpu-pin"))), MAX_KEYS)


def _nearest(key: str, known: Collection[str]) -> str | None:
    """Compares the names alone, since the common prefix would make all keys look alike."""
    names = [each.removeprefix(PREFIX) for each in known]
    close = get_close_matches(key.rpartition("/")[2][:63].lower(), names, 1, MIN_SIMILARITY)
    return PREFIX + close[0] if close else None
