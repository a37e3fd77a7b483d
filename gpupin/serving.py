"""Runs a service on gunicorn: one gevent worker, which holds all of its state.

Import nothing heavy here. The service is built in the worker, after gevent has patched it.
"""

import gc
import logging
import os
import socket
import ssl
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol
from wsgiref.types import WSGIApplication

from gunicorn.app.base import BaseApplication
from gunicorn.arbiter import Arbiter

from gpupin.errors import GpupinError

log = logging.getLogger("gpupin")

# Go's clients close an idle connection after 90 s. The side that sends should close first.
KEEP_ALIVE_SECONDS = 120
GRACE_SECONDS = 3


class Tls(Protocol):
    def wrap_socket(self, sock: socket.socket, **options: Any) -> ssl.SSLSocket: ...


@dataclass
class Service:
    app: WSGIApplication
    tls: Tls | None = None


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(self, build: Callable[[], Service], listen: str, tls: bool) -> None:
        self._build = build
        self._options: dict[str, object] = {
            "bind": listen,
            "worker_class": "gevent",
            "workers": 1,
            "worker_connections": 10_000,
            "keepalive": KEEP_ALIVE_SECONDS,
            "graceful_timeout": GRACE_SECONDS,
            "timeout": 120,
            "control_socket_disable": True,
            "loglevel": "warning",
        }
        if tls:  # a certificate file is gunicorn's only switch for TLS; the hook replaces it
            self._options |= {"certfile": os.devnull, "ssl_context": self._tls_hook()}
        super().__init__()

    def _tls_hook(self) -> Callable[[object, object], Tls | None]:
        return lambda config, default_factory: self._service.tls

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> WSGIApplication:
        try:
            self._service = self._build()
        except GpupinError as error:
            log.error("%s", error)
            sys.exit(Arbiter.WORKER_BOOT_ERROR)
        _silence_failed_handshakes()
        _collect_garbage_less()
        log.info("listening on %s", self._options["bind"])
        return self._service.app


def _silence_failed_handshakes() -> None:
    """gevent would log a traceback for each client that hangs up or distrusts our certificate."""
    import gevent

    hub = gevent.get_hub()
    hub.NOT_ERROR = (*hub.NOT_ERROR, ssl.SSLError, ConnectionError)


def _collect_garbage_less() -> None:
    """A full collection stalls every request."""
    gc.freeze()  # the imported modules are never looked at again
    # More than the objects in one answer from Prometheus, which are then freed without a
    # collection. At Python's 700, each poll of 40,000 GPUs causes two full ones.
    gc.set_threshold(20_000)


def serve(build: Callable[[], Service], listen: str, *, tls: bool = False) -> None:
    _Server(build, checked_address(listen), tls).run()


def checked_address(listen: str) -> str:
    """The HOST:PORT to bind. With no host, that is every address, of IPv4 and IPv6.

    gunicorn would try a bad address for five seconds, and then not say which flag it was.
    """
    host, colon, port = listen.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise GpupinError(
            f"--listen should be HOST:PORT or :PORT, such as 127.0.0.1:8080, not {listen!r}"
        )
    # On Linux, [::] takes IPv4 too. Some clusters boot their kernels without IPv6.
    host = host or ("[::]" if socket.has_dualstack_ipv6() else "0.0.0.0")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        socket.create_server(
            (host.strip("[]"), int(port)), family=family, dualstack_ipv6=host == "[::]"
        ).close()
    except OSError as error:
        raise GpupinError(f"cannot listen on {listen}: {error}; change --listen") from error
    return f"{host}:{port}"
