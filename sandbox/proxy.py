"""A TCP proxy. It stands in for a Service, since the API server refuses loopback endpoints."""

import contextlib
import random
import socket
from collections.abc import Callable, Sequence

from gpupin.background import spawn

Address = tuple[str, int]


class Proxy:
    def __init__(self, address: Address, backends: Callable[[], Sequence[Address]]) -> None:
        self._listener = socket.create_server(address)
        self._backends = backends
        self.port: int = self._listener.getsockname()[1]
        spawn(self._accept)

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def relay(self, source: socket.socket, target: socket.socket, *, is_reply: bool) -> None:
        while data := source.recv(2**16):
            target.sendall(data)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._serve_in_background(self._listener.accept()[0])

    def _serve_in_background(self, client: socket.socket) -> None:
        spawn(lambda: self._serve(client))

    def _serve(self, client: socket.socket) -> None:
        with (
            client,
            contextlib.suppress(OSError, IndexError),
            socket.create_connection(random.choice(self._backends()), timeout=5) as backend,
        ):
            backend.settimeout(None)
            for end in (client, backend):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            spawn(lambda: self._pump(client, backend, is_reply=False))
            self._pump(backend, client, is_reply=True)

    def _pump(self, source: socket.socket, target: socket.socket, *, is_reply: bool) -> None:
        with contextlib.suppress(OSError):
            self.relay(source, target, is_reply=is_reply)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
