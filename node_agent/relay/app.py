"""The relay as a process, with its HTTP routes."""

import logging
import signal
import threading
from collections.abc import Callable

from flask import Flask, Response
from werkzeug.serving import make_server

from gpupin.background import repeat, spawn
from gpupin.web import base_app
from node_agent.relay.relay import Relay
from node_agent.relay.watchdog import BEAT_SECONDS, STOP_SIGNALS

log = logging.getLogger(__name__)


def create_app(relay: Relay) -> Flask:
    app = base_app(__name__, relay.registry, relay.problem)

    def healthz() -> Response:
        problem = relay.sockets.ping()
        return Response(f"{problem or 'ok'}\n", 503 if problem else 200, mimetype="text/plain")

    app.view_functions["healthz"] = healthz
    return app


def run(relay: Relay, listen: str, beat: Callable[[], None]) -> None:
    """On plain threads, not under gunicorn: grpcio hangs under gevent."""

    def beat_if_well() -> None:
        if relay.sockets.ping() is None:
            beat()

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    stop = threading.Event()
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: stop.set())
    host, _, port = listen.rpartition(":")
    spawn(make_server(host.strip("[]"), int(port), create_app(relay), threaded=True).serve_forever)
    spawn(relay.start)
    repeat(beat_if_well, BEAT_SECONDS)
    log.info("listening on %s", listen)
    stop.wait()
    relay.stop()
