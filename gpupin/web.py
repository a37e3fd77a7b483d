"""What every gpupin server has: health, readiness, metrics, and errors as JSON."""

import logging
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from itertools import islice
from typing import TypeVar

import msgspec
from flask import Flask, Response, request
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, ProcessCollector
from prometheus_client.exposition import generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector
from werkzeug.exceptions import BadRequest, HTTPException, RequestEntityTooLarge

from gpupin.background import paced
from gpupin.errors import GpupinError
from gpupin.skipped import SKIPPED

log = logging.getLogger(__name__)
T = TypeVar("T")

LATENCY_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5)
SAMPLES_AT_ONCE = 100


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
    ready = Gauge("gpupin_ready", "1 while /readyz answers ok", registry=registry)
    ready.set_function(lambda: not not_ready())

    @app.get("/healthz")
    def healthz() -> Response:
        return Response("ok\n", mimetype="text/plain")

    @app.get("/readyz")
    def readyz() -> Response:
        reason = not_ready()
        return Response(f"{reason or 'ok'}\n", 503 if reason else 200, mimetype="text/plain")

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(paced(_exposition(registry.collect())), content_type=CONTENT_TYPE_LATEST)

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


class _OneFamily(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> list[Metric]:
        return [self._family]


def _exposition(families: Iterable[Metric]) -> Iterator[bytes]:
    """The text of a scrape, in pieces: made at once, that of 40,000 GPUs would take 45 MB."""
    for family in families:
        samples, piece = iter(family.samples), copy(family)
        # Only a gauge is sure to have one header.
        piece.samples = list(islice(samples, SAMPLES_AT_ONCE if family.type == "gauge" else None))
        yield generate_latest(_OneFamily(piece))
        while more := list(islice(samples, SAMPLES_AT_ONCE)):
            piece.samples = more
            yield generate_latest(_OneFamily(piece)).split(b"\n", 2)[2]  # without HELP and TYPE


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
