"""What every gpupin server has: health, readiness, metrics, and errors as JSON."""

import logging
from collections.abc import Callable
from typing import TypeVar

import msgspec
from flask import Flask, Response, request
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector
from prometheus_client.exposition import generate_latest
from werkzeug.exceptions import BadRequest, HTTPException, RequestEntityTooLarge

from gpupin.errors import GpupinError
from gpupin.skipped import SKIPPED

log = logging.getLogger(__name__)
T = TypeVar("T")

LATENCY_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5)


def base_app(
    name: str,
    registry: CollectorRegistry,
    not_ready: Callable[[], str | None],
    max_body_mib: int = 1,
) -> Flask:
    app = Flask(name)
    app.config["MAX_CONTENT_LENGTH"] = max_body_mib * 2**20
    ProcessCollector(registry=registry)
    registry.register(SKIPPED)

    @app.get("/healthz")
    def healthz() -> Response:
        return Response("ok\n", mimetype="text/plain")

    @app.get("/readyz")
    def readyz() -> Response:
        reason = not_ready()
        return Response(f"{reason or 'ok'}\n", 503 if reason else 200, mimetype="text/plain")

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)

    @app.errorhandler(RequestEntityTooLarge)
    def too_large(error: RequestEntityTooLarge) -> Response:
        return json_response({"error": f"the body is over the limit of {max_body_mib} MiB"}, 413)

    @app.errorhandler(HTTPException)
    def bad_call(error: HTTPException) -> Response:
        return json_response({"error": error.description}, error.code or 500)

    @app.errorhandler(GpupinError)
    def unavailable(error: GpupinError) -> Response:
        log.warning("%s: %s", request.path, error)
        return json_response({"error": str(error)}, 503)

    return app


def json_response(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, content_type="application/json")


def read_body(kind: type[T], what: str) -> T:
    body = request.get_data(cache=False)
    if request.content_length is None and len(body) == request.max_content_length:
        raise RequestEntityTooLarge  # werkzeug cuts a chunked body short in silence
    return read_json(body, kind, what)


def read_json(data: bytes | msgspec.Raw, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequest(f"expected {what}: {error}") from error
