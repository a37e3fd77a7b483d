"""The dashboard's routes."""

import gzip
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gevent
import msgspec
from flask import Flask, Response, request
from prometheus_client import CollectorRegistry

from dashboard import reports
from dashboard.access import Access, Viewer
from dashboard.sharing import SharedRows
from dashboard.state import DashboardState
from dashboard.usage import usage_for
from gpupin.background import paced
from gpupin.explain.refused import as_seen
from gpupin.model.reports.alerts import alerts
from gpupin.model.reports.availability import availability
from gpupin.model.reports.nodes import NodeRow, node_rows
from gpupin.model.reports.view import View
from gpupin.web import base_app, json_response

MAX_NAMED = 5  # namespaces that one request may ask to have reviewed
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
}


def create_app(state: DashboardState, access: Access) -> Flask:
    app = base_app(__name__, CollectorRegistry(), state.feed.loading)

    shared = state.answers.get

    def viewer() -> Viewer:
        credentials = request.authorization
        token = credentials.token if credentials and credentials.type == "bearer" else None
        found = access.of(token)
        if token:
            in_use = shared("namespaces", state.namespaces_in_use)
            found.review(in_use, request.args.getlist("namespace")[:MAX_NAMED])
        return found

    def viewers_notes(seen_by: Viewer) -> list[str]:
        return [*state.notes(), *filter(None, [seen_by.note()])]

    def rows(make: Callable[[View], SharedRows[Any]], seen_by: Viewer) -> msgspec.Raw:
        found = shared(make, lambda: make(state.view()))
        return found.for_reader(seen_by.may_see, sees_all=seen_by.sees_all)

    def respond(seen_by: Viewer | None, make: Callable[[], dict[str, object]]) -> Response:
        """All who have no token get the same bytes, and so do all who see all names."""
        wants_gzip = bool(request.accept_encodings["gzip"])

        def body() -> bytes:
            text = msgspec.json.encode(make())
            return _compressed(text) if wants_gzip else text

        is_personal = seen_by and (seen_by.note() or (seen_by.name and not seen_by.sees_all))
        key = request.path, wants_gzip, bool(seen_by and seen_by.sees_all)
        headers = {"Cache-Control": "no-store"} | (
            {"Content-Encoding": "gzip"} if wants_gzip else {}
        )
        data = body() if is_personal else shared(key, body)
        return Response(data, headers=headers, content_type="application/json")

    def all_node_rows() -> list[NodeRow]:
        return shared("nodes", lambda: list(paced(node_rows(state.view()))))

    def waiting_rows(view: View) -> SharedRows[Any]:
        return reports.waiting(view, state.cluster)

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/api/v1/status")
    def status() -> Response:
        view, who = state.view(), viewer()
        response = json_response(
            {
                "now": view.now,
                "clusterAt": state.cluster_at,
                "clusterStale": state.is_behind,
                "readingsAt": state.readings_at,
                "readingsStale": view.now - (state.readings_at or 0)
                > view.ledger.settings.stale_seconds,
                "user": who.name,
                "publicNames": access.public_names,
                "notes": viewers_notes(who),
            }
        )
        response.headers["Cache-Control"] = "no-store"
        return response

    @app.get("/api/v1/availability")
    def free() -> Response:
        def report() -> dict[str, object]:
            resources = availability(all_node_rows(), state.view().prometheus_problem)
            return {"resources": resources, "notes": state.notes()}

        return respond(None, report)

    @app.get("/api/v1/nodes")
    def nodes() -> Response:
        def report() -> dict[str, object]:
            problems = list(alerts(state.view().ledger))
            return {"nodes": all_node_rows(), "alerts": problems, "notes": state.notes()}

        return respond(None, report)

    @app.get("/api/v1/gpus")
    def gpus() -> Response:
        who = viewer()
        return respond(who, lambda: {"gpus": rows(reports.gpus, who), "notes": viewers_notes(who)})

    @app.get("/api/v1/jobs")
    def jobs() -> Response:
        def report() -> dict[str, object]:
            return {
                "jobs": rows(reports.jobs, who),
                "outsideUse": rows(reports.outside_use, who),
                "idleKnown": state.knows_idle_jobs,
                "notes": viewers_notes(who) or list(filter(None, [state.waste.problem])),
            }

        return respond(who := viewer(), report)

    @app.get("/api/v1/waiting")
    def waiting() -> Response:
        def report() -> dict[str, object]:
            view = replace(state.view(), may_see=who.may_see)
            return {
                "waiting": rows(waiting_rows, who),
                "refused": [as_seen(view, row) for row in state.refused],
                "notes": viewers_notes(who),
            }

        return respond(who := viewer(), report)

    @app.get("/api/v1/reservations")
    def reservations() -> Response:
        def report() -> dict[str, object]:
            return {"reservations": rows(reports.reservations, who), "notes": viewers_notes(who)}

        return respond(who := viewer(), report)

    @app.get("/api/v1/usage")
    def last_weeks_usage() -> Response:
        return respond(who := viewer(), lambda: usage_for(state, who))

    @app.get("/api/v1/queues")
    def queues() -> Response:
        notes = list(filter(None, [state.queues_note]))
        return respond(None, lambda: {"queues": state.queues, "notes": notes})

    @app.after_request
    def secure(response: Response) -> Response:
        response.headers.update(SECURITY_HEADERS)
        return response

    return app


def _compressed(text: bytes) -> bytes:
    """On a real thread, since a large report would hold up every other reader meanwhile."""
    data: bytes = gevent.get_hub().threadpool.apply(gzip.compress, (text,), {"compresslevel": 1})
    return data
