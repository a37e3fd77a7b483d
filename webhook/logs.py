"""Logs each refusal, and each pin that is admitted."""

import logging

from gpupin.logs import about
from gpupin.model.formats import keys
from webhook.result import AdmissionResult
from webhook.review import Request

log = logging.getLogger(__name__)

MAX_CHARACTERS = 1000


def log_verdict(request: Request, result: AdmissionResult, *, final: bool) -> None:
    """The API server calls twice for a pod that is admitted, and once for one that is not."""
    if request.dry_run or not (result.refusals or final):
        return
    metadata = (request.object or {}).get("metadata") or {}
    ref = f"{request.namespace}/{metadata.get('name') or metadata.get('generateName')}"
    what = f"{request.kind.kind.lower()} {ref}"
    labels = metadata.get("labels") or {}
    pins = [key.removeprefix(keys.LOCK_LABEL) for key in labels if key.startswith(keys.LOCK_LABEL)]
    if reasons := " ".join(result.refusals or result.waived)[:MAX_CHARACTERS]:
        verdict = "refused" if result.refusals else "would have refused"
        log.info("%s %s: %s", verdict, what, reasons, extra=about(ref))
    elif pins and request.operation == "CREATE":
        log.info("admitted %s, which pins %s", what, ", ".join(pins), extra=about(ref, None, pins))
