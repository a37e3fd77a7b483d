"""The relay's connection to the device plugin, for one of the plugin's resources."""

import logging
import time
from pathlib import Path

import grpc

from gpupin.background import spawn
from node_agent.relay import api
from node_agent.relay.shared import SharedFence

log = logging.getLogger(__name__)

# The kubelet admits no other pod while a call waits, so this is as long as a restart may take.
RESTART_SECONDS = 15
RETRY_SECONDS = 0.05
PROBE_SECONDS = 1
# A plugin starts to serve a moment before it registers. After this long, it is not going to.
REGISTER_SECONDS = 2


class Plugin:
    """One object for all of the plugin's restarts, each of which ends in a new `connect`."""

    def __init__(self, resource: str, shared: SharedFence) -> None:
        self.resource = resource
        self.options: api.Message = api.Options()
        self.devices: list[api.Message] = []
        self.connected = False  # it has registered with the relay, and sent its devices
        self.last_seen = time.monotonic()
        self._unregistered_since: float | None = None
        self._shared = shared
        self._socket = Path()
        self._channel: grpc.Channel | None = None

    def connect(self, socket: Path) -> None:
        self.disconnect()
        channel = api.connect(socket)
        with self._shared.edit():
            self._socket, self._channel, self._unregistered_since = socket, channel, None
        spawn(lambda: self._follow(channel))

    def disconnect(self, only: grpc.Channel | None = None) -> None:
        with self._shared.edit() as fence:
            channel = self._channel
            if channel is None or only not in (None, channel):
                return
            self._channel, self.connected, self.last_seen = None, False, time.monotonic()
            fence.faults.plugin_stopped(self.resource)
        channel.close()

    def runs_without_relay(self, now: float) -> bool:
        """Whether it serves, although it has not registered here."""
        if self._channel is not None:
            return False
        try:
            self._get_options(PROBE_SECONDS)
        except grpc.RpcError:
            self._unregistered_since = None
            return False
        self.last_seen, self._unregistered_since = now, self._unregistered_since or now
        return self._channel is None and now - self._unregistered_since > REGISTER_SECONDS

    def call(self, method: str, request: bytes) -> bytes:
        """Raises the plugin's own error, or UNAVAILABLE if it stays away."""
        deadline = time.monotonic() + RESTART_SECONDS
        while True:
            try:
                return api.call(
                    self._socket, api.DEVICE_PLUGIN, method, request, timeout=RESTART_SECONDS
                )
            except grpc.RpcError as error:
                if error.code() is not grpc.StatusCode.UNAVAILABLE or time.monotonic() > deadline:
                    raise
            time.sleep(RETRY_SECONDS)

    def _get_options(self, timeout: float) -> api.Message:
        answer = api.call(
            self._socket, api.DEVICE_PLUGIN, "GetDevicePluginOptions", timeout=timeout
        )
        return api.Options.FromString(answer)

    def _follow(self, channel: grpc.Channel) -> None:
        """The only ListAndWatch call: a second one would take health events from this one."""
        try:
            self.options = self._get_options(RESTART_SECONDS)
            for devices in api.watch_devices(channel):
                with self._shared.edit() as fence:
                    if channel is not self._channel:
                        return
                    self.devices, self.connected = devices, True
                    fence.offer(self.resource, {d.id: d.health == api.HEALTHY for d in devices})
        except (grpc.RpcError, ValueError):  # the latter: `disconnect` has closed the channel
            log.info("the device plugin has stopped serving %s", self.resource)
        finally:
            self.disconnect(only=channel)
