"""Why a pod failed at its node, before any of its containers had started."""

import re

import msgspec

from gpupin.model.reports.view import Row
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.pods import WirePod

_RELAY_SAID = re.compile(r"gpupin: (.*?)(?:\. (?:Create|See)|, which is unexpected|$)")
_NO_PLUGIN = ("no healthy devices", "unregistered device", "no longer healthy", "rpc error")


class Failure(Row):
    cause: str
    remedy: str
    kubelet_says: str


def failure_at_node(manifest: Json) -> Failure | None:
    status = manifest.get("status") or {}
    reason, message = status.get("reason") or "", status.get("message") or ""
    if not (reason == "UnexpectedAdmissionError" or re.fullmatch("OutOf.*/.*", reason)):
        return None
    wire = msgspec.convert(manifest, WirePod)
    if said := _RELAY_SAID.search(message):
        cause = f"the relay refused it, since {said[1]}"
    elif any(words in message for words in _NO_PLUGIN):
        cause = "the device plugin or the relay was away, as after a reboot or in a restart"
    else:
        cause = "the node had fewer free GPUs than it was still advertising"
    remedy = "The kubelet does not try again. " + (
        "Its controller replaces it." if wire.to_model().owner else "Delete it and create it again."
    )
    if not wire.reaches_extender:
        remedy += " It did not come through gpupin's extender, which would have had it wait."
    remedy += f" If it happens again, see: gpupin relay status {wire.spec.node_name}"
    return Failure(cause=cause, remedy=remedy, kubelet_says=message)
