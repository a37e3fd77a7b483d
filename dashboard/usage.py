"""Usage for the page, and the route behind `gpupin usage`."""

import threading
import time

import msgspec
from flask import Flask, Response, request
from werkzeug.exceptions import BadRequest

from dashboard.access import Access, Viewer
from dashboard.state import DashboardState
from gpupin.errors import GpupinError
from gpupin.model.formats.period import parse_period
from gpupin.model.reports.usage import (
    UsageAnswer,
    UsageReport,
    labels_for,
    regrouped,
    renamed,
    visible_to,
)
from gpupin.sources.feed import NO_PROMETHEUS
from gpupin.sources.kube.dashboard import TOKEN_HEADER
from gpupin.sources.prometheus.usage import read_usage
from gpupin.web import json_response

QUEUE_SECONDS = 60


def usage_for(state: DashboardState, viewer: Viewer) -> dict[str, object]:
    """The last week by namespace, and the same hours by user and by model."""
    if state.usage is None:
        return {"usage": [], "known": False, "notes": [state.usage_note]}
    report = visible_to(state.usage, viewer.may_see)
    by_user = [row for row in regrouped(report, "namespace,user").usage if row.user]
    by_namespace: dict[str, object] = msgspec.to_builtins(regrouped(report, "namespace"))
    more = {"byUser": by_user, "byModel": regrouped(report, "model").usage}
    return by_namespace | more | {"known": report.has_record}


def add_usage_route(app: Flask, state: DashboardState, access: Access) -> None:
    # A report is work for Prometheus, so however many ask, it gets one at a time.
    turn = threading.Lock()

    def read(since: str, until: str | None, by: str) -> UsageReport:
        period, dcgm = parse_period(since, until, time.time()), state.feed.telemetry.dcgm
        if dcgm is None:
            raise GpupinError(NO_PROMETHEUS)
        if not turn.acquire(timeout=QUEUE_SECONDS):
            raise GpupinError("the dashboard is busy with other reports; try again in a minute")
        try:
            return read_usage(dcgm, period, by)
        finally:
            turn.release()

    def with_aliases(report: UsageReport) -> UsageReport:
        """A user goes by one of their pods, which tells the name to those who may read that."""
        pods = sorted(state.feed.ledger.pods(), key=lambda pod: pod.uid)
        uids = {(pod.namespace, pod.user): pod.uid for pod in pods}
        return renamed(report, state.aliases().get, lambda *user: uids.get(user))

    def answer() -> UsageAnswer:
        asked = request.args.get("since", "7d"), request.args.get("until")
        try:
            labels = labels_for(by := request.args.get("by", "namespace"))
        except GpupinError as error:
            raise BadRequest(str(error)) from None
        report = state.usage_answers.get((*asked, by), lambda: read(*asked, by))
        if access.is_admins_proof(request.headers.get(TOKEN_HEADER)):
            return UsageAnswer(report=report, has_names=True)
        has_names = "namespace" in labels or "user" in labels
        return UsageAnswer(report=with_aliases(report) if has_names else report)

    @app.get("/internal/usage")
    def usage() -> Response:
        try:
            return json_response(answer())
        except GpupinError as error:
            return json_response(UsageAnswer(problem=str(error)))
