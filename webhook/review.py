"""AdmissionReview on the wire."""

import base64
from typing import Annotated

import msgspec
from msgspec import Meta

from gpupin.sources.kube.client import Json
from gpupin.sources.kube.meta import Wire
from gpupin.text import printable
from webhook.result import AdmissionResult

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
    dry_run: bool | None = None
    namespace: Annotated[str, Meta(pattern=r"^[a-z0-9-]{0,63}\Z")] = ""


class Review(Wire):
    request: Request


def reply(request: Request, result: AdmissionResult) -> Json:
    response: Json = {"uid": request.uid, "allowed": not result.refusals}
    if result.refusals:
        response["status"] = {"code": 403, "message": "\n".join(result.refusals[:MAX_MESSAGES])}
    elif result.patch:
        response["patchType"] = "JSONPatch"
        response["patch"] = base64.b64encode(msgspec.json.encode(result.patch)).decode()

    lead = "would be refused" if request.kind.kind == "Pod" else "a pod of it has a bad pin"
    waived = [_one_line(message) for message in result.waived[:MAX_MESSAGES]]
    warnings = [f"{lead}: {message}" for message in waived]
    warnings += map(_one_line, result.warnings[:MAX_MESSAGES])
    if warnings:
        response["warnings"] = [f"gpupin: {warning}" for warning in warnings]
    if waived:
        response["auditAnnotations"] = {"would-refuse": " ".join(waived)}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def _one_line(message: str) -> str:
    """The API server drops a warning that has a control character."""
    return printable(message.replace("\n", " "))
