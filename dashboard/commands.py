"""The routes for the `gpupin` command, which name no pod and no namespace to anyone."""

from flask import Flask, Response

from dashboard.state import BEHIND, DashboardState
from gpupin.background import paced
from gpupin.model.reports import redacted_snapshot
from gpupin.sources.kube.aliases import aliases
from gpupin.sources.kube.client import Kube
from gpupin.web import json_response


def add_routes(app: Flask, kube: Kube, state: DashboardState) -> None:
    @app.get("/internal/readings")
    def readings() -> Response:
        view = state.view()
        found = redacted_snapshot.Readings(
            now=view.now,
            nodes=list(paced(redacted_snapshot.readings_of(view.ledger))),
            problem=view.prometheus_problem,
            warnings=state.feed.telemetry.warnings,
            idle_seconds=view.idle.idle_seconds,
            averages=dict(view.averages),
            since=view.since,
        )
        return json_response(found)

    @app.get("/internal/objects")
    def objects() -> Response:
        view = state.view()
        directory = view.ledger.directory
        has_reservations = directory.reserved_nodes or directory.reservations.by_name
        known = aliases(kube) if has_reservations else {}
        found = redacted_snapshot.objects_of(view.ledger, known, view.now)
        found.problem = BEHIND if state.is_behind else None
        return json_response(found)
