"""Containers that may see GPUs which they neither pinned nor counted."""

from collections.abc import Iterator

from gpupin.model import keys
from gpupin.model.pods import Ask
from gpupin.model.selection import Kind
from webhook.case import Case, Objection, container, refuse, warn
from webhook.rules.well_formed import lists_of


def sees_only_its_own(case: Case) -> Iterator[Objection]:
    isolated = f"namespace {case.namespace.name} is isolated"
    for ask in case.asks:
        for cause, effect in _leaks(ask):
            if case.namespace.isolated:
                yield refuse(
                    f"{container(ask)}: {cause}, and {isolated}.\n"
                    f"Remove it, and pin by UUID or ask for {keys.GPU_RESOURCE}."
                )
            else:
                yield warn(f"{container(ask)}: {cause}, {effect}")
        # `void` cannot shield this one: it would also hide the devices that the kubelet picks.
        counts = ask.limits and not ask.pins and ask.variable.kind is Kind.UNSET
        if case.namespace.isolated and counts and ask.imports_variable:
            yield refuse(
                f"{container(ask)} has an envFrom that could set {keys.VISIBLE_DEVICES}, and "
                f"{isolated}.\nGive envFrom a prefix, or list the variables under env."
            )


def _leaks(ask: Ask) -> Iterator[tuple[str, str]]:
    for name, selection in lists_of(ask):
        if selection.kind is Kind.ALL:
            yield f'{name} is "all"', "so it may see every GPU of its node"
        elif selection.kind is Kind.UNCHECKED:
            yield f"{name} {selection.cause}", "so it is not a checked pin"
