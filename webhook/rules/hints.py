"""The way out that a refusal offers."""

from collections.abc import Iterable

from gpupin.model.text import printable
from webhook.case import Case

LIST_THEM = "List them with: gpupin gpus"


def did_you_mean(case: Case, attempts: Iterable[str]) -> str:
    meant = list(dict.fromkeys(filter(None, map(case.devices.nearest, attempts))))
    if not meant:
        return LIST_THEM
    place = ""
    if len(meant) == 1 and (homes := case.homes(meant[0])):
        model = homes[0].devices[meant[0]].model or homes[0].product
        place = f" ({printable(model)}, on {homes[0].name})" if model else f" (on {homes[0].name})"
    return f"Did you mean {','.join(meant)}{place}? {LIST_THEM}"
