"""The way out that a refusal offers."""

from collections.abc import Sequence

from gpupin.model.allocate.refusals import LIST_DEVICES
from gpupin.text import printable
from webhook.admission import Admission


def did_you_mean(admission: Admission, attempts: Sequence[str]) -> str:
    # Each guess takes a millisecond or two, in which no other pod is admitted.
    if len(attempts) > admission.hints_left:
        return LIST_DEVICES
    admission.hints_left -= len(attempts)
    meant = list(dict.fromkeys(filter(None, map(admission.devices.nearest, attempts))))
    if not meant:
        return LIST_DEVICES
    place = ""
    if len(meant) == 1 and (nodes := admission.nodes_with(meant[0])):
        model = nodes[0].devices[meant[0]].model or nodes[0].product
        place = f" ({printable(model)}, on {nodes[0].name})" if model else f" (on {nodes[0].name})"
    return f"Did you mean {','.join(meant)}{place}? {LIST_DEVICES}"
