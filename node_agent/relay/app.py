"""The relay as a process, with its HTTP routes.

Without gunicorn, since grpcio hangs under gevent, and without Flask, which costs 5 MB a node.
"""

import logging
import signal
import socket
import threading
from collections.abc import Iterable
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import ProcessCollector, make_wsgi_app

from gpupin.background import repeat, spawn
from gpupin.errors import GpupinError
from node_agent.relay.relay import Relay
from node_agent.relay.watchdog import Watchdog

log = logging.getLogger(__name__)

SELF_CHECK_SECONDS = 1
FROZEN_SECONDS = 10


class _Handler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """Probes and scrapes are not worth a line each."""


def create_app(relay: Relay) -> WSGIApplication:
    ProcessCollector(registry=relay.registry)
    metrics: WSGIApplication = make_wsgi_app(relay.registry)
    checks = {"/healthz": relay.sockets.ping, "/readyz": relay.problem}

    def app(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return metrics(environ, respond)
        if path not in checks:
            status, text = "404 Not Found", "the routes are /healthz, /readyz and /metrics"
        elif problem := checks[path]():
            status, text = "503 Service Unavailable", problem
        else:
            status, text = "200 OK", "ok"
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    return app


def run(relay: Relay, listen: str) -> None:
    host, _, port = listen.rpartition(":")
    stop, watchdog = threading.Event(), Watchdog()

    class Server(ThreadingMixIn, WSGIServer):
        address_family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
        daemon_threads = True

    def check_self() -> None:
        if problem := relay.sockets.ping():
            raise GpupinError(f"{problem}. It is killed if that lasts {FROZEN_SECONDS} s.")
        watchdog.kill_in(FROZEN_SECONDS)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    server = make_server(host.strip("[]"), int(port), create_app(relay), Server, _Handler)
    spawn(server.serve_forever)
    spawn(relay.start)
    repeat(check_self, SELF_CHECK_SECONDS)
    log.info("listening on %s", listen)
    stop.wait()
    relay.stop()
