"""A faulty network between a client and the real API server."""

import json
import socket
import threading
import time

from sandbox.processes import Process, fetch, free_port
from sandbox.proxy import Proxy

# As API Priority and Fairness words it.
TOO_MANY_REQUESTS = (
    b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nConnection: close\r\n"
    b"Content-Length: 43\r\n\r\nToo many requests, please try again later.\n"
)


class FaultyWire(Proxy):
    """`kubectl proxy` does the TLS and the login, so that this one can read the requests."""

    def __init__(self, cluster, kubeconfig):
        directory, port = cluster.sandbox.directory, free_port()
        credentials = directory / f"behind-{port}.kubeconfig"
        credentials.write_text(kubeconfig.read_text())
        command = [
            cluster.sandbox.programs / "kubectl",
            "--kubeconfig",
            credentials,
            "proxy",
            f"--port={port}",
        ]
        self.front = Process(command, directory / f"proxy-{port}.log")
        self.front.wait_until("kubectl proxy", lambda: fetch(f"http://127.0.0.1:{port}/version"))
        self.down = self.lose_binding_replies = self.cut_at_next_binding = False
        self.watches_flow, self.bindings_flow = threading.Event(), threading.Event()
        self.watches_flow.set()
        self.bindings_flow.set()
        self.bindings = 0
        self.binding_bodies = []
        self.throttled = None  # requests with these bytes in their first line get a 429
        self.seen = []  # the time and the first line of each request
        self.requests = {}  # the last request line, by the socket to the API
        super().__init__(("127.0.0.1", 0), lambda: [] if self.down else [("127.0.0.1", port)])

        rewired = json.loads(kubeconfig.read_text())
        rewired["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{self.port}"}
        self.kubeconfig = directory / f"wire-{port}.kubeconfig"
        self.kubeconfig.write_text(json.dumps(rewired))
        cluster.cleanup.callback(self.stop)

    def stop(self):
        self.watches_flow.set()
        self.bindings_flow.set()
        super().stop()
        self.front.stop()

    def cut(self):
        self.down = True
        for connection in list(self.requests):
            if connection.fileno() != -1:
                connection.shutdown(socket.SHUT_RDWR)

    def count(self, part):
        return sum(part in line for _, line in self.seen)

    def relay(self, source, target, *, is_reply):
        while data := source.recv(2**16):
            request = self.requests.get(source, b"")
            if is_reply and b"/binding" in request and self.lose_binding_replies:
                return
            if is_reply and b"watch=true" in request:
                if data.startswith(b"HTTP/"):  # the first events may come in the same packet
                    headers, end, data = data.partition(b"\r\n\r\n")
                    target.sendall(headers + end)
                self.watches_flow.wait()
            if not is_reply and b" HTTP/1.1\r\n" in data:
                self.requests[target] = data.partition(b"\r\n")[0]
                self.seen.append((time.monotonic(), self.requests[target]))
                if self.throttled and self.throttled in self.requests[target]:
                    source.sendall(TOO_MANY_REQUESTS)
                    return
                if b"/binding" in self.requests[target]:
                    self.bindings += 1
                    if self.cut_at_next_binding:
                        self.cut_at_next_binding = False
                        self.cut()
                        return
            if not is_reply and b"/binding" in self.requests.get(target, b"") and b"{" in data:
                self.binding_bodies.append(data[data.index(b"{") :])
                self.bindings_flow.wait()
            target.sendall(data)
