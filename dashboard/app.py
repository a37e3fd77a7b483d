"""The dashboard's routes."""

import gzip
from dataclasses import replace

from flask import Flask, Response, request
from msgspec import to_builtins
from prometheus_client import CollectorRegistry

from dashboard.access import ALL_NAMESPACES, Access, Viewer
from dashboard.state import DashboardState
from gpupin.background import paced
from gpupin.model.reports.alerts import alerts
from gpupin.model.reports.availability import availability
from gpupin.model.reports.gpus import gpu_rows
from gpupin.model.reports.jobs import gpu_pods, job_rows
from gpupin.model.reports.nodes import node_rows
from gpupin.model.reports.outside_use import outside_use_rows
from gpupin.model.reports.reservations import reservation_rows
from gpupin.model.reports.usage import visible_to
from gpupin.model.reports.view import View
from gpupin.model.reports.waiting import waiting_rows
from gpupin.web import base_app, json_response

SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def create_app(state: DashboardState, access: Access) -> Flask:
    app = base_app(__name__, CollectorRegistry(), state.feed.loading)

    def viewer() -> Viewer:
        credentials = request.authorization
        token = credentials.token if credentials and credentials.type == "bearer" else None
        return access.of(token)

    def viewers_view() -> View:
        return replace(state.view(), may_see=viewer().may_see)

    def viewers_notes() -> list[str]:
        return [*state.notes(), *filter(None, [viewer().problem])]

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/v1/status")
    def status() -> Response:
        view = state.view()
        return _report(
            now=view.now,
            clusterAt=state.cluster_at,
            clusterStale=state.is_behind,
            readingsAt=state.readings_at,
            readingsStale=view.now - (state.readings_at or 0) > view.ledger.settings.stale_seconds,
            user=viewer().name,
            publicNames=access.public_names,
            notes=viewers_notes(),
        )

    @app.get("/api/v1/availability")
    def free() -> Response:
        view = state.view()
        resources = availability(paced(node_rows(view)), view.prometheus_problem)
        return _report(resources=resources, notes=state.notes())

    @app.get("/api/v1/nodes")
    def nodes() -> Response:
        view = state.view()
        rows = list(paced(node_rows(view)))
        return _report(nodes=rows, alerts=list(alerts(view.ledger)), notes=state.notes())

    @app.get("/api/v1/gpus")
    def gpus() -> Response:
        return _report(gpus=list(paced(gpu_rows(viewers_view()))), notes=viewers_notes())

    @app.get("/api/v1/jobs")
    def jobs() -> Response:
        view = viewers_view()
        if view.may_see(ALL_NAMESPACES):  # the right that it takes to list a node's pods
            view.processes = state.processes
        return _report(
            jobs=list(paced(job_rows(view, gpu_pods(view)))),
            outsideUse=list(paced(outside_use_rows(view))),
            notes=viewers_notes() or list(filter(None, [state.waste.problem])),
        )

    @app.get("/api/v1/waiting")
    def waiting() -> Response:
        return _report(waiting=list(paced(waiting_rows(viewers_view()))), notes=viewers_notes())

    @app.get("/api/v1/reservations")
    def reservations() -> Response:
        rows = list(paced(reservation_rows(viewers_view())))
        return _report(reservations=rows, notes=viewers_notes())

    @app.get("/api/v1/usage")
    def last_weeks_usage() -> Response:
        if state.usage is None:
            return _report(usage=[], notes=[state.usage_note])
        report = visible_to(state.usage, viewer().may_see)
        return _report(**to_builtins(report))

    @app.get("/api/v1/queues")
    def queues() -> Response:
        return _report(queues=state.queues, notes=list(filter(None, [state.queues_note])))

    @app.after_request
    def secure(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response

    return app


def _report(**body: object) -> Response:
    response = json_response(body)
    response.headers["Cache-Control"] = "no-store"
    if request.accept_encodings["gzip"]:
        response.set_data(gzip.compress(response.get_data(), compresslevel=1))
        response.headers["Content-Encoding"] = "gzip"
    return response
