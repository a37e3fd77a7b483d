"""The extender's routes."""

from collections.abc import Callable
from functools import wraps

import msgspec
from flask import Flask, Response, request
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from werkzeug.exceptions import BadRequest, Forbidden

from gpupin.errors import GpupinError
from gpupin.web import LATENCY_BUCKETS, base_app, json_response, read_body
from scheduler_ext import protocol
from scheduler_ext.extender import Extender
from scheduler_ext.wakeup.waiting import WaitingMetrics

MAX_BODY_MIB = 128  # 5,000 whole nodes, from a scheduler that is not `nodeCacheCapable`


def create_app(extender: Extender, registry: CollectorRegistry, *, mutual_tls: bool) -> Flask:
    app = base_app(__name__, registry, extender.feed.not_current, MAX_BODY_MIB)
    registry.register(extender.audit)
    seconds = Histogram(
        "gpupin_extender_seconds",
        "Time per call",
        ["verb"],
        buckets=LATENCY_BUCKETS,
        registry=registry,
    )
    errors = Counter("gpupin_extender_errors", "Calls that failed", ["verb"], registry=registry)
    text = "1 while this extender is ready, and its scheduler leads"
    Gauge("gpupin_extender_leading", text, registry=registry).set_function(extender.is_leading)
    registry.register(WaitingMetrics(extender.waiting))
    registry.register(extender.preemptor.record)
    for collector in (extender.reservations, extender.line, extender.reclaimer):
        registry.register(collector)

    def verb(*, has_error_field: bool) -> Callable[[Callable[[], object]], object]:
        def register(answer: Callable[[], object]) -> object:
            name = answer.__name__
            timer = seconds.labels(name)

            @wraps(answer)
            def view() -> Response:
                _require_the_scheduler(mutual_tls)
                try:
                    with timer.time():
                        return json_response(answer())
                except (GpupinError, BadRequest, msgspec.DecodeError) as error:
                    errors.labels(name).inc()
                    message = error.description if isinstance(error, BadRequest) else str(error)
                    # The scheduler drops the body of anything but a 200, so use `Error` if any.
                    status = 503 if isinstance(error, GpupinError) else 400
                    return json_response({"Error": message}, 200 if has_error_field else status)

            return app.post(f"/{name}")(view)

        return register

    @verb(has_error_field=True)
    def filter() -> object:
        return extender.filter(read_body(protocol.FilterArgs, "ExtenderArgs"))

    @verb(has_error_field=False)
    def prioritize() -> object:
        return extender.prioritize(read_body(protocol.FilterArgs, "ExtenderArgs"))

    @verb(has_error_field=False)
    def preempt() -> object:
        args = read_body(protocol.PreemptArgs, "ExtenderPreemptionArgs")
        return {"NodeNameToMetaVictims": extender.preempt(args)}

    @verb(has_error_field=True)
    def bind() -> object:
        extender.bind(read_body(protocol.BindArgs, "ExtenderBindingArgs"))
        return {"Error": ""}

    return app


def _require_the_scheduler(mutual_tls: bool) -> None:
    """Bind can place any pod anywhere, and filter can keep a node for a pod that is made up."""
    if mutual_tls:
        if not request.environ["gunicorn.socket"].getpeercert():
            raise Forbidden("this route needs a client certificate from the CA in --client-ca")
    # Not all of 127/8: a service mesh forwards outside calls from 127.0.0.6.
    elif request.remote_addr not in ("127.0.0.1", "::1", "::ffff:127.0.0.1"):
        raise Forbidden("off loopback, this route is served only with mutual TLS (--client-ca)")
