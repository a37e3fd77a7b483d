"""The route behind `gpupin usage`. It answers anyone, so namespaces go by their aliases."""

import threading
import time

from flask import Flask, Response, request
from werkzeug.exceptions import BadRequest

from gpupin.errors import GpupinError
from gpupin.model.formats.period import parse_period
from gpupin.model.reports.usage import By, UsageAnswer, UsageReport, renamed
from gpupin.sources.feed import NO_PROMETHEUS
from gpupin.sources.kube.aliases import aliases
from gpupin.sources.kube.client import Kube
from gpupin.sources.prometheus.dcgm import Dcgm
from gpupin.sources.prometheus.usage import read_usage
from gpupin.web import json_response

QUEUE_SECONDS = 60


def add_usage_route(app: Flask, kube: Kube, dcgm: Dcgm | None) -> None:
    # A report is work for Prometheus, so however many ask, it gets one at a time.
    turn = threading.Lock()

    def report() -> UsageReport:
        try:
            by = By(request.args.get("by", By.NAMESPACE))
        except ValueError:
            raise BadRequest(f"`by` must be one of: {', '.join(By)}") from None
        since, until = request.args.get("since", "7d"), request.args.get("until")
        period = parse_period(since, until, time.time())
        if dcgm is None:
            raise GpupinError(NO_PROMETHEUS)
        if not turn.acquire(timeout=QUEUE_SECONDS):
            raise GpupinError("the dashboard is busy with other reports; try again in a minute")
        try:
            found = read_usage(dcgm, period, by)
        finally:
            turn.release()
        return renamed(found, aliases(kube).get) if by is By.NAMESPACE else found

    @app.get("/internal/usage")
    def usage() -> Response:
        try:
            return json_response(UsageAnswer(report=report()))
        except GpupinError as error:
            return json_response(UsageAnswer(problem=str(error)))
