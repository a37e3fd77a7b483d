"""The webhook's routes."""

import time
from collections.abc import Callable
from functools import cache, partial

import msgspec
from flask import Flask, Response
from prometheus_client import CollectorRegistry, Counter, Histogram
from werkzeug.exceptions import BadRequest

from gpupin.errors import GpupinError
from gpupin.settings import AdmissionSettings
from gpupin.sources.kube.client import Json
from gpupin.sources.objects.manifests import pod_of
from gpupin.sources.objects.pods import WirePod
from gpupin.sources.objects.reservations import WireReservation
from gpupin.web import LATENCY_BUCKETS, base_app, json_response, read_body
from webhook.admission import Devices, Mode, Namespace
from webhook.cluster import Cluster
from webhook.decide import decide
from webhook.device_plugin import point_at_relay
from webhook.logs import log_verdict
from webhook.reapply import decide_reapply
from webhook.reservations import decide_reservation
from webhook.result import AdmissionResult
from webhook.review import Request, Review, reply
from webhook.updates import decide_ephemeral, decide_update
from webhook.workloads import decide_workload

# The API server takes 3 MiB, an update holds the pod twice, and JSON escapes add to that.
MAX_BODY_MIB = 16


def create_app(
    cluster: Cluster,
    settings: AdmissionSettings,
    registry: CollectorRegistry,
    tls_problem: Callable[[], str | None] = lambda: None,
) -> Flask:
    app = base_app(__name__, registry, lambda: cluster.problem() or tls_problem(), MAX_BODY_MIB)
    verdicts = Counter(
        "gpupin_admissions", "Admission verdicts", ["route", "verdict"], registry=registry
    )
    seconds = Histogram(
        "gpupin_admission_seconds", "Time per admission", buckets=LATENCY_BUCKETS, registry=registry
    )

    counter_of = cache(verdicts.labels)

    @app.post("/<any(mutate, validate):route>")
    def admit(route: str) -> Response:
        started = time.perf_counter()
        request = read_body(Review, "an AdmissionReview").request
        # Our own fault must not refuse the pod. A 503 leaves that to the failure policy.
        if problem := cluster.problem():
            raise GpupinError(f"gpupin is not ready: {problem}")
        try:
            result = _judge(request, cluster, settings, final=route == "validate")
        except msgspec.ValidationError as error:
            raise BadRequest(f"request.object is no {request.kind.kind}: {error}") from error
        log_verdict(request, result, final=route == "validate")
        outcome = "refused" if result.refusals else "waived" if result.waived else "allowed"
        counter_of(route, outcome).inc()
        seconds.observe(time.perf_counter() - started)
        return json_response(reply(request, result))

    # A route of its own, which a replica of an earlier release answers with a 404.
    @app.post("/device-plugin")
    def device_plugin() -> Response:
        request = read_body(Review, "an AdmissionReview").request
        if problem := cluster.problem():
            raise GpupinError(f"gpupin is not ready: {problem}")
        try:
            result = point_at_relay(request.object or {}, cluster.index.directory.nodes)
        except (LookupError, TypeError, AttributeError) as error:
            raise BadRequest(f"request.object is no Pod: {error!r}") from error
        return json_response(reply(request, result))

    @app.post("/reservation")
    def reservation() -> Response:
        request = read_body(Review, "an AdmissionReview").request
        if problem := cluster.problem():
            raise GpupinError(f"gpupin is not ready: {problem}")
        try:
            new = msgspec.convert(request.object, WireReservation).to_model()
            old = msgspec.convert(request.old_object, WireReservation | None)
        except msgspec.ValidationError as error:
            raise BadRequest(f"request.object is no GPUReservation: {error}") from error
        others, directory = cluster.list_reservations(), cluster.index.directory
        result = decide_reservation(
            new, old.to_model() if old else None, others, directory, settings, time.time()
        )
        return json_response(reply(request, result))

    return app


def _judge(
    request: Request, cluster: Cluster, settings: AdmissionSettings, final: bool
) -> AdmissionResult:
    if request.operation not in ("CREATE", "UPDATE"):
        return AdmissionResult()
    if request.object is None:
        raise BadRequest("request.object is missing")
    namespace = cluster.namespace(request.namespace or "default")
    new, old = request.object, request.old_object or {}
    if namespace.mode is Mode.OFF:
        return AdmissionResult()
    if request.kind.kind != "Pod":
        workload = new | {"kind": request.kind.kind}
        return _with_fresh_facts(decide_workload, workload, namespace, cluster, settings)

    if request.operation == "CREATE":
        result = _with_fresh_facts(partial(decide, final=final), new, namespace, cluster, settings)
    elif request.sub_resource == "ephemeralcontainers":
        result = decide_ephemeral(new, old, namespace, cluster.index, settings)
    elif not final:
        result = decide_reapply(new, old, namespace, cluster.index, settings)
    else:
        result = decide_update(new, old, namespace, settings)
    return result.on_final_object(namespace.mode) if final else result


def _with_fresh_facts(
    decision: Callable[[Json, Namespace, Devices, AdmissionSettings], AdmissionResult],
    manifest: Json,
    namespace: Namespace,
    cluster: Cluster,
    settings: AdmissionSettings,
) -> AdmissionResult:
    """Decide from memory, but ask the API before saying no: a watch is a moment behind."""
    result = decision(manifest, namespace, cluster.index, settings)
    if result.refusals or result.waived:
        pins = msgspec.convert(pod_of(manifest) or manifest, WirePod).demand().pins
        namespace = cluster.refreshed_namespace(namespace, settings.pins)
        return decision(manifest, namespace, cluster.refreshed(pins), settings)
    return result
