"""AdmissionReview on the wire."""

import base64
from typing import Annotated

import msgspec
from msgspec import Meta

from gpupin.model.text import printable
from gpupin.sources.kube import Json
from gpupin.sources.meta import Wire
from webhook.verdict import Verdict

MAX_MESSAGES = 10


class Kind(Wire):
    kind: str = "Pod"


class Request(Wire):
    uid: str
    object: Json | None = None
    old_object: Json | None = None
    kind: Kind = msgspec.field(default_factory=Kind)
    operation: str = "CREATE"
    sub_resource: str | None = None
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9-]{0,63}\Z")] = ""


class Review(Wire):
    request: Request


def reply(request: Request, verdict: Verdict) -> Json:
    response: Json = {"uid": request.uid, "allowed": not verdict.refusals}
    if verdict.refusals:
        response["status"] = {"code": 403, "message": "\n".join(verdict.refusals[:MAX_MESSAGES])}
    elif verdict.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = base64.b64encode(msgspec.json.encode(verdict.patch)).decode()

    lead = "would be refused" if request.kind.kind == "Pod" else "a pod of it has a bad pin"
    waived = [_one_line(message) for message in verdict.waived[:MAX_MESSAGES]]
    warnings = [f"{lead}: {message}" for message in waived]
    warnings += map(_one_line, verdict.warnings[:MAX_MESSAGES])
    if warnings:
        response["warnings"] = [f"gpupin: {warning}" for warning in warnings]
    if waived:
        response["auditAnnotations"] = {"would-refuse": " ".join(waived)}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _one_line(message: str) -> str:
    """The API server drops a warning that has a control character."""
    return printable(message.replace("\n", " "))
