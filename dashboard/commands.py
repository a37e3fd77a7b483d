"""The routes for the `gpupin` command, which name no pod and no namespace to anyone."""

from collections.abc import Callable

import msgspec
from flask import Flask, Response

from dashboard.state import BEHIND, DashboardState
from gpupin.background import paced
from gpupin.model.reports import redacted_snapshot


def add_routes(app: Flask, state: DashboardState) -> None:
    def respond(make: Callable[[], object]) -> Response:
        body = state.answers.get(make, lambda: msgspec.json.encode(make()))
        return Response(body, content_type="application/json")

    def readings() -> redacted_snapshot.Readings:
        view = state.view()
        return redacted_snapshot.Readings(
            now=view.now,
            nodes=list(paced(redacted_snapshot.readings_of(view.ledger))),
            problem=view.prometheus_problem,
            warnings=state.feed.telemetry.warnings,
            idle_seconds=view.idle.idle_seconds,
            averages=dict(view.averages),
            since=view.since,
            retention_seconds=state.retention_seconds,
        )

    def objects() -> redacted_snapshot.Objects:
        view = state.view()
        directory = view.ledger.directory
        has_reservations = directory.reserved_nodes or directory.reservations.by_name
        known = state.aliases() if has_reservations else {}
        found = redacted_snapshot.objects_of(view.ledger, known, view.now)
        found.problem = BEHIND if state.is_behind else None
        return found

    app.add_url_rule("/internal/readings", "readings", lambda: respond(readings))
    app.add_url_rule("/internal/objects", "objects", lambda: respond(objects))
