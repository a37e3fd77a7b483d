"""A device list must mean to the runtime what its author meant by it."""

from collections.abc import Iterator

from gpupin.model import keys
from gpupin.model.pods import Ask
from gpupin.model.selection import Kind, Selection
from gpupin.model.text import quoted
from gpupin.sources.pods import STRATEGIES
from webhook.case import Case, Objection, container, refuse, warn
from webhook.rules.hints import did_you_mean

MAX_PINS = 128  # sixteen GPUs of seven slices each fit


def lists_of(ask: Ask) -> Iterator[tuple[str, Selection]]:
    yield keys.VISIBLE_DEVICES, ask.variable
    if ask.annotation_key:
        yield f"annotation {ask.annotation_key}", ask.annotation


def lists_parse(case: Case) -> Iterator[Objection]:
    if len(case.demand.pins) > MAX_PINS:
        yield refuse(f"the pod pins over {MAX_PINS} devices, more than one node has.")
    for ask in case.asks:
        for name, selection in lists_of(ask):
            if selection.kind is Kind.INVALID:
                hint = did_you_mean(case, selection.attempts[:MAX_PINS])
                yield refuse(f"{container(ask)}: {name} {selection.cause}.\n{hint}")
        variable, annotation = set(ask.variable.uuids), set(ask.annotation.uuids)
        if variable and annotation and variable != annotation:
            yield refuse(
                f"{container(ask)} pins different devices in {keys.VISIBLE_DEVICES} and in "
                f"annotation {ask.annotation_key}.\nRemove one of the two."
            )


def annotations_parse(case: Case) -> Iterator[Objection]:
    for key, allowed in ((keys.SHARE, ("true", "false")), (keys.STRATEGY, tuple(STRATEGIES))):
        value = case.pod.annotations.get(key)
        if value is not None and value not in allowed:
            choices = " or ".join(map(quoted, allowed))
            yield warn(f"annotation {key} is {quoted(value)} and has no effect; use {choices}")
