"""The last hop of the API server's service proxy, which it does not make to a pod on loopback.

Every request goes to the real API server first, so that decides who may call which Service. Only
where it has agreed, and then found no Endpoints, is the request passed to the dashboard.
"""

import ssl
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from gpupin.background import spawn

DASHBOARD = "/services/gpupin-dashboard:http/proxy"


class ServiceProxy(ThreadingHTTPServer):
    def __init__(self, plane, dashboard_address):
        super().__init__(("127.0.0.1", 0), _Handler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(plane.directory / "api.crt", plane.directory / "api.key")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.pool = urllib3.PoolManager(ca_certs=str(plane.directory / "ca.crt"), timeout=30)
        self.api, self.dashboard = f"https://127.0.0.1:{plane.port}", f"http://{dashboard_address}"
        spawn(lambda: self.serve_forever(0.05))

    def stop(self):
        self.shutdown()
        self.server_close()
        self.pool.clear()


class _Handler(BaseHTTPRequestHandler):
    def forward(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        reply = server.pool.request(
            self.command, server.api + self.path, body=body, headers=dict(self.headers)
        )
        if reply.status == 404 and DASHBOARD in self.path:
            route = self.path.partition(DASHBOARD)[2]
            dropped = ("Authorization", "Accept-Encoding")
            passed_on = {k: v for k, v in self.headers.items() if k not in dropped}
            reply = server.pool.request(self.command, server.dashboard + route, headers=passed_on)
        self.send_response(reply.status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply.data)))
        self.end_headers()
        self.wfile.write(reply.data)

    do_GET = do_POST = forward

    def log_message(self, *arguments):
        pass
