"""A small HTTPS server, for what stands beside gpupin: a gateway, or someone else's webhook."""

import contextlib
import ssl
import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler

from certs.files import write_mutual_tls
from sandbox.telemetry import QuietServer


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def https_server(handler, directory):
    """Gives its URL. Its CA is `ca.crt` in the directory."""
    write_mutual_tls(directory, ["127.0.0.1"], timedelta(days=1))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "tls.crt", directory / "tls.key")
    with QuietServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
