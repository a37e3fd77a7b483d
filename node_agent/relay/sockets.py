"""Keeps the plugin behind the relay, and the relay registered, while any of the three restarts."""

import logging
import re
import time

import grpc
from prometheus_client import Counter

from gpupin.model.formats import keys
from node_agent.relay import api
from node_agent.relay.endpoints import Marker, Relayed
from node_agent.relay.kubelet import Kubelet
from node_agent.relay.plugin import RESTART_SECONDS, Plugin
from node_agent.relay.shared import SharedFence

log = logging.getLogger(__name__)

PING_SECONDS = 3
_RESOURCE = re.compile(r"[a-z0-9.-]+/[\w.-]+", re.ASCII)


class Sockets:
    def __init__(self, shared: SharedFence, kubelet: Kubelet, refusals: Counter) -> None:
        self._shared, self._kubelet, self._refusals = shared, kubelet, refusals
        self._socket = kubelet.plugins / keys.RELAY_SOCKET
        self._server: grpc.Server | None = None
        self._kubelet_instance: object = None
        self._marker = Marker(shared, kubelet, lambda: self.ready_for_pods)
        self._relayed: dict[str, Relayed] = {}

    @property
    def in_path(self) -> bool:
        """Whether the kubelet gets the plugin's devices from the relay, or will after a restart."""
        relayed = list(self._relayed.values())
        if self._shared.read(lambda fence: fence.has_too_many_replicas):
            return False
        return any(each.watched for each in relayed) and not any(each.bypassed for each in relayed)

    @property
    def ready_for_pods(self) -> bool:
        relayed = list(self._relayed.values())
        return self.in_path and all(each.watched and each.plugin.connected for each in relayed)

    def maintain(self, status_is_published: bool) -> None:
        """Call it only once the fence knows the node's holders."""
        instance = self._kubelet.instance()
        if instance != self._kubelet_instance or not self._socket.exists():
            self.close()  # a starting kubelet deletes every socket
            self._listen()
            self._kubelet_instance = instance
        for relayed in list(self._relayed.values()):
            self._maintain(relayed)
        with self._shared.edit():
            self._marker.healthy = self.in_path and status_is_published
        if self._marker.healthy and not self._marker.watched:
            self._marker.open()

    def close(self) -> None:
        self._stop_listening()
        self._marker.close()
        for relayed in list(self._relayed.values()):
            self._withdraw(relayed)

    def ping(self) -> str | None:
        """Why the relay would keep the kubelet waiting. It has no time-out for these calls."""
        if self._server is None or not self._socket.exists():
            return None
        try:
            api.call(self._socket, api.REGISTRATION, "Ping", timeout=PING_SECONDS)
        except grpc.RpcError as error:
            return f"the relay does not answer on {self._socket}: {error.code().name}"
        return None

    def _listen(self) -> None:
        """The plugin registers again whenever this socket is created."""
        self._stop_listening()
        methods = {"Register": self._register, "Ping": self._answer_ping}
        self._server = api.serve(self._socket, api.REGISTRATION, methods)

    def _stop_listening(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop(grace=None).wait()

    def _answer_ping(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        return self._shared.read(lambda fence: b"")

    def _register(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        asked = api.RegisterRequest.FromString(request)
        resource, socket = asked.resource_name, self._kubelet.plugins / asked.endpoint
        if asked.version != api.VERSION:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"gpupin relays only {api.VERSION}")
        if socket.name != asked.endpoint or not _RESOURCE.fullmatch(resource):
            message = "the endpoint should be a file name, and the resource DOMAIN/NAME"
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)
        with self._shared.edit():
            new = Relayed(
                Plugin(resource, self._shared), self._shared, self._kubelet, self._refusals
            )
            self._relayed.setdefault(resource, new).plugin.connect(socket)
        log.info("the device plugin has registered %s", resource)
        return b""

    def _maintain(self, relayed: Relayed) -> None:
        plugin, now = relayed.plugin, time.monotonic()
        if plugin.connected:
            if relayed.bypassed or not relayed.watched or relayed.is_ignored(now):
                relayed.open()
                relayed.bypassed = False
        elif plugin.runs_without_relay(now):
            # The stream stays open: at its end the kubelet would drop the plugin's devices too.
            if not relayed.bypassed:
                relayed.bypassed = True
                log.warning("the device plugin bypasses the relay. Run: gpupin relay enable")
                self._listen()  # in case it has only lost its connection to the relay
        elif now - plugin.last_seen > RESTART_SECONDS:
            log.warning("withdrawing %s: the device plugin has not come back", relayed.resource)
            self._withdraw(relayed)

    def _withdraw(self, relayed: Relayed) -> None:
        with self._shared.edit() as fence:
            del self._relayed[relayed.resource]
            fence.withdraw(relayed.resource)
        relayed.plugin.disconnect()
        relayed.close()
